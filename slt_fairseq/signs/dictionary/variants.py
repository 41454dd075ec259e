"""Makes variants of dictionary signs, each of which counts as a performance by a corpus signer.

A dictionary has few examples of a sign, which a model would memorise, and its signer has none of
the corpus's other signs, which `--draw one_signer` needs.
"""

from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from slt_fairseq.features.store import FeatureStore
from slt_fairseq.signs.dictionary.adaptation import AdaptedEntry
from slt_fairseq.signs.dictionary.corpus_signs import CorpusSigns, resample_frames

MAX_VARIANTS_PER_GLOSS, MIN_VARIANTS_PER_GLOSS = 2000, 8
VARIANT_BUDGET, RGB_VARIANT_BUDGET = 20_000, 1000  # shared by all glosses; bounds the store's size
MAX_CROP_FRACTION = 0.35  # of a sign, at each end
LOG_LENGTH_STD = 0.3
DEVIATION_WEIGHT_RANGE = 0.5, 1.5


class Variant(NamedTuple):
    """Frames `start` to `end` of the entry of `source`, resampled to `length` frames."""

    id: str
    source: AdaptedEntry
    signer: str
    start: int
    end: int
    length: int
    deviation_weight: float = 0.0

    def get_rows(self, store: FeatureStore) -> np.ndarray:
        """Return the (length,) rows of the entries' `store` that it shows."""
        rows = store.offsets[self.source.store_index] + np.arange(self.start, self.end)
        return resample_frames(rows, self.length)


def plan_variants(
    entries: Sequence[AdaptedEntry], corpus: CorpusSigns, is_rgb: bool, rng: np.random.Generator
) -> Iterator[Variant]:
    """Yield each entry unchanged, and then random variants of it.

    A gloss that the bank holds gets variants only for the signers who lack it, so that they do not
    outnumber its real performances.
    """
    by_gloss: dict[str, list[AdaptedEntry]] = {}
    for each in entries:
        by_gloss.setdefault(each.entry.gloss, []).append(each)
    budget = (RGB_VARIANT_BUDGET if is_rgb else VARIANT_BUDGET) // len(by_gloss)
    max_count = min(max(budget, MIN_VARIANTS_PER_GLOSS), MAX_VARIANTS_PER_GLOSS)
    for gloss, sources in by_gloss.items():
        performers = {sign.signer for sign in corpus.by_gloss.get(gloss, ())}
        signers = [signer for signer in corpus.signers if signer not in performers]
        count = max(len(sources), min(len(signers), max_count) if performers else max_count)
        for number, signer in enumerate(islice(cycle(signers or corpus.signers), count)):
            is_original = number < len(sources)
            source = sources[number if is_original else rng.integers(len(sources))]
            variant_id = f"{source.entry.id}.{number + 1}"
            variant = Variant(variant_id, source, signer, source.start, source.end, source.length)
            yield variant if is_original else _randomize_variant(variant, rng)


def _randomize_variant(variant: Variant, rng: np.random.Generator) -> Variant:
    crops = rng.uniform(0, MAX_CROP_FRACTION, 2) * (variant.end - variant.start)
    return variant._replace(
        start=variant.start + int(crops[0]),
        end=variant.end - int(crops[1]),
        length=max(1, round(variant.length * rng.lognormal(0, LOG_LENGTH_STD))),
        deviation_weight=rng.uniform(*DEVIATION_WEIGHT_RANGE),
    )


def compute_variant_features(
    variant: Variant, store: FeatureStore, corpus: CorpusSigns, rng: np.random.Generator
) -> np.ndarray:
    """Return (length, dim) features, which deviate from the entry as the signer's own signs do."""
    frames = store.read_rows(variant.get_rows(store)).astype(np.float32) * variant.source.scale
    deviation = corpus.sample_deviation(variant.signer, variant.length, rng)
    return frames + variant.deviation_weight * deviation * corpus.find_coordinates(frames)
