"""Trims dictionary entries, and brings their duration and scale to the corpus's."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.signs.dictionary.corpus_signs import CorpusSigns, compute_log_size
from slt_fairseq.signs.dictionary.trimming import find_sign_span

SIZE_TOLERANCE = 2.0  # standard errors within which a size is explained by the choice of signs


class AdaptedEntry(NamedTuple):
    """The sign is in frames `start` to `end` of the clip at `store_index` in the entries' store."""

    entry: Clip
    store_index: int
    start: int
    end: int
    length: int  # its frame count at the corpus's speed
    scale: float  # the factor that brings its features to the corpus's scale


def adapt_entries(
    entries: Sequence[Clip], store: FeatureStore, corpus: CorpusSigns, fps: float
) -> list[AdaptedEntry]:
    """Adapt `entries`, the clips of `store`. A signer's entries share one speed and scale.

    Only imported features are scaled: extraction normalises poses and crops RGB frames.
    """
    kind = store.settings["kind"]
    by_signer: defaultdict[str, list[tuple[AdaptedEntry, float]]] = defaultdict(list)
    for index, entry in enumerate(entries):
        frames = store.read_spans(np.array([[index, 0, store.n_frames[index]]]))
        start, end = find_sign_span(frames, kind, fps, corpus.min_length)
        log_size = compute_log_size(frames[start:end]) if kind == "imported" else 0.0
        trimmed = AdaptedEntry(entry, index, start, end, end - start, 1.0)
        by_signer[entry.signer].append((trimmed, log_size))

    adapted = []
    for group in by_signer.values():
        stretch = np.median([corpus.get_typical_length(e.entry.gloss) / e.length for e, _ in group])
        scale = 1.0
        if kind == "imported":
            gloss_count = len({each.entry.gloss for each, _ in group})
            scale = _estimate_scale([size for _, size in group], gloss_count, corpus.log_sizes)
        for each, _ in group:
            length = min(max(round(each.length * stretch), corpus.min_length), corpus.max_length)
            adapted.append(each._replace(length=length, scale=scale))
    return sorted(adapted, key=lambda each: each.store_index)


def _estimate_scale(
    log_sizes: Sequence[float], gloss_count: int, corpus_log_sizes: np.ndarray
) -> float:
    """Return the factor from `log_sizes` to the corpus's mean, shrunk to 1 if it may be chance."""
    difference = np.median(corpus_log_sizes) - np.median(log_sizes)
    tolerance = SIZE_TOLERANCE * corpus_log_sizes.std() / np.sqrt(gloss_count)
    if abs(difference) <= tolerance:
        return 1.0
    return float(np.exp(difference - tolerance**2 / difference))
