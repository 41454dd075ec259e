"""Fits a model's confidence and unfamiliar-input flag on dev, and evaluates them on test."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched, chain
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.files import hash_lines
from slt_fairseq.inference.confidence import (
    Signals,
    compute_signals,
    estimate_quality,
    fit_regression,
)
from slt_fairseq.inference.state_clusters import StateClusters, select_threshold
from slt_fairseq.metrics.groups import assign_groups
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.models.settings import ConfidenceEvaluation, ConfidenceSettings

if TYPE_CHECKING:
    from slt_fairseq.inference.networks import PackedNetworks

MIN_CLIP_COUNT = 20  # in train and in dev; it bounds the false alarm rate by 1 / 21
MAX_CLIP_COUNT, BATCH_SIZE = 256, 32  # per split
MAX_RGB_CLIP_COUNT, RGB_BATCH_SIZE = 50, 1  # an image backbone is far slower


class SplitSample:
    """A fixed pseudo-random sample of a split's clips, independent of their order.

    It has no clip without a signer, and no held-out clip that overlaps a training clip.
    """

    def __init__(self, data: DataDirectory, split: str) -> None:
        self._store = store = FeatureStore(data.get_store_path(split))
        is_rgb = store.settings["kind"] == "rgb"
        self._batch_size = RGB_BATCH_SIZE if is_rgb else BATCH_SIZE
        excluded = store.no_signer | data.read_copies()
        clips = [clip for clip in data.read_clips(split) if clip.id not in excluded]
        clips.sort(key=lambda clip: hash_lines([clip.id]))
        del clips[MAX_RGB_CLIP_COUNT if is_rgb else MAX_CLIP_COUNT :]
        indices = store.get_clip_indices([clip.id for clip in clips], data.get_manifest_path(split))
        order = np.argsort(store.n_frames[indices], kind="stable")  # for less padding
        self._indices, self.references = indices[order], [clips[index].text for index in order]

    def iterate_batches(self) -> Iterator[list[np.ndarray]]:
        """Yield lists of (T, ...) features, in the order of `references`."""
        offsets = self._store.offsets
        for indices in batched(self._indices, self._batch_size, strict=False):
            yield [self._store.read_rows(np.arange(*offsets[i : i + 2])) for i in indices]


class ScoredSample(NamedTuple):
    signals: list[Signals]
    chrf: np.ndarray  # (clips,), from 0 to 1
    groups: list[int]  # equal for clips of the same sentence


def calibrate_confidence(
    model: PackedModel, data: DataDirectory
) -> tuple[ConfidenceSettings, StateClusters]:
    """Raise `SltError` with the cause if `data` does not allow a calibration."""
    train, dev, test = (SplitSample(data, split) for split in ("train", "dev", "test"))
    for split, sample in (("train", train), ("dev", dev)):
        if (count := len(sample.references)) < MIN_CLIP_COUNT:
            raise SltError(f"{split} has {count} usable clips, and it needs {MIN_CLIP_COUNT}")
    from slt_fairseq.inference.networks import PackedNetworks  # loads fairseq

    networks = PackedNetworks(model, cpu=True)
    clusters = StateClusters.fit(
        [states for batch in train.iterate_batches() for states in networks.encode_clips(batch)]
    )
    scored_dev = score_clips(dev.iterate_batches(), dev.references, networks, clusters, data)
    threshold, false_alarm_rate = select_threshold([s["distance"] for s in scored_dev.signals])
    settings = ConfidenceSettings(
        regression=fit_regression(*scored_dev),
        max_distance=threshold,
        false_alarm_rate=false_alarm_rate,
        dev_clips=len(scored_dev.chrf),
        dev_sentences=len(set(scored_dev.groups)),
        dev_chrf=float(scored_dev.chrf.mean()),
    )
    if test.references:
        scored_test = score_clips(test.iterate_batches(), test.references, networks, clusters, data)
        settings = settings.model_copy(update={"test": evaluate_confidence(settings, scored_test)})
    return settings, clusters


def evaluate_confidence(
    settings: ConfidenceSettings, sample: ScoredSample
) -> dict[str, ConfidenceEvaluation]:
    """Compare the reported confidence with chrF, on "all" clips and on any "unflagged" ones."""
    estimates = [estimate_quality(settings, signals) for signals in sample.signals]
    confidences = np.array([estimate.confidence for estimate in estimates])
    is_flagged = np.array([estimate.unfamiliar for estimate in estimates])
    masks = {"all": np.ones_like(is_flagged), "unflagged": ~is_flagged}
    return {
        name: _compute_errors(confidences[mask], sample.chrf[mask], settings.dev_chrf)
        for name, mask in masks.items()
        if mask.any()
    }


def _compute_errors(
    confidences: np.ndarray, chrf: np.ndarray, constant: float
) -> ConfidenceEvaluation:
    has_variance = min(np.ptp(confidences), np.ptp(chrf)) > 0
    return ConfidenceEvaluation(
        clips=len(chrf),
        mean_confidence=float(confidences.mean()),
        mean_chrf=float(chrf.mean()),
        correlation=float(np.corrcoef(confidences, chrf)[0, 1]) if has_variance else None,
        mae=float(np.abs(confidences - chrf).mean()),
        constant_mae=float(np.abs(constant - chrf).mean()),
        rmse=float(np.sqrt(((confidences - chrf) ** 2).mean())),
        constant_rmse=float(np.sqrt(((constant - chrf) ** 2).mean())),
    )


def score_clips(
    batches: Iterable[Sequence[np.ndarray]],
    references: list[str],
    networks: PackedNetworks,
    clusters: StateClusters,
    data: DataDirectory,
) -> ScoredSample:
    """Decode `batches` of (T, ...) features, and score each text under the corpus's conventions."""
    hypotheses, signals = [], []
    for clip in chain.from_iterable(map(networks.decode_clips, batches)):
        hypotheses.append(clip.candidates[0].text)
        signals.append(compute_signals(clip, clusters))
    scorer = Scorer.from_data(data, references)
    sentences = scorer.compute_statistics(hypotheses, references)
    chrf = np.array([scorer.aggregate_statistics([each])["chrf"] for each in sentences]) / 100
    return ScoredSample(signals, chrf, assign_groups([each.reference_keys for each in sentences]))
