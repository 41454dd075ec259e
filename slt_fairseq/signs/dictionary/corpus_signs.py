"""The durations, sizes and variation of a bank's signs, to which dictionary signs are adapted."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np

from slt_fairseq.features.store import FeatureStore
from slt_fairseq.signs.bank import SignInstance

LENGTH_PERCENTILES = (5, 50, 95)
SIZE_SAMPLE_COUNT = 1000  # signs whose size is measured
MEAN_SAMPLE_COUNT, MEAN_LENGTH = 50, 16  # the signs and the frames of a gloss's mean
MIN_MEAN_SAMPLE_COUNT = 3


class CorpusSigns:
    def __init__(self, signs: Sequence[SignInstance], store: FeatureStore) -> None:
        self._signs, self._store = signs, store
        ids = list(dict.fromkeys(sign.id for sign in signs))
        self._clip_indices = dict(zip(ids, store.get_clip_indices(ids, "the bank"), strict=True))
        self.by_gloss: dict[str, list[SignInstance]] = {}
        by_signer = defaultdict(list)
        for sign in signs:
            self.by_gloss.setdefault(sign.gloss, []).append(sign)
            by_signer[sign.signer].append(sign)
        self.signers = sorted(by_signer, key=lambda signer: -len(by_signer[signer]))
        self._frequent_signs_by_signer = {
            signer: [s for s in own if len(self.by_gloss[s.gloss]) >= MIN_MEAN_SAMPLE_COUNT]
            for signer, own in by_signer.items()
        }
        lengths = np.percentile([sign.end - sign.start for sign in signs], LENGTH_PERCENTILES)
        self.min_length, self.median_length, self.max_length = map(round, lengths.tolist())
        self._get_gloss_mean = lru_cache(1000)(self._compute_gloss_mean)

    def get_typical_length(self, gloss: str) -> float:
        """Return the median frame count of `gloss`, or of all signs if the bank lacks it."""
        lengths = [sign.end - sign.start for sign in self.by_gloss.get(gloss, ())]
        return float(np.median(lengths)) if lengths else self.median_length

    @cached_property
    def log_sizes(self) -> np.ndarray:
        """The `compute_log_size` of evenly spaced signs."""
        signs = _select_evenly(self._signs, SIZE_SAMPLE_COUNT)
        return np.array([compute_log_size(self._read_sign(sign)) for sign in signs])

    def sample_deviation(self, signer: str, length: int, rng: np.random.Generator) -> np.ndarray:
        """Return the (length, dim) difference of a random sign of `signer` from its gloss's mean.

        It is 0 for the absent points of poses, and if the signer has no frequent gloss.
        """
        if not (signs := self._frequent_signs_by_signer[signer]):
            return np.zeros((length, self._store.settings["dim"]), np.float32)
        sign = signs[rng.integers(len(signs))]
        frames = resample_frames(self._read_sign(sign), length)
        mean = resample_frames(self._get_gloss_mean(sign.gloss), length)
        return (frames - mean) * self.find_coordinates(frames)

    def find_coordinates(self, frames: np.ndarray) -> np.ndarray:
        """Return a mask of (..., dim) `frames`: False for a pose's presence and absent points."""
        mask = np.ones(frames.shape, bool)
        if self._store.settings["kind"] == "pose":
            mask[..., 0::3] = mask[..., 1::3] = frames[..., 2::3] > 0
            mask[..., 2::3] = False
        return mask

    def _compute_gloss_mean(self, gloss: str) -> np.ndarray:
        signs = _select_evenly(self.by_gloss[gloss], MEAN_SAMPLE_COUNT)
        frames = np.stack([resample_frames(self._read_sign(sign), MEAN_LENGTH) for sign in signs])
        counts = self.find_coordinates(frames).sum(0, dtype=np.float32)
        return frames.sum(0) / np.maximum(counts, 1)

    def _read_sign(self, sign: SignInstance) -> np.ndarray:
        span = self._clip_indices[sign.id], sign.start, sign.end
        return self._store.read_spans(np.array([span])).astype(np.float32)


def compute_log_size(frames: np.ndarray) -> float:
    """Return the log of the root mean square of the non-zero values of `frames`."""
    values = frames[frames != 0].astype(np.float64)
    return float(np.log(np.square(values).mean()) / 2) if len(values) else 0.0


def resample_frames(frames: np.ndarray, length: int) -> np.ndarray:
    """Return `length` evenly spaced `frames`. Interpolation would smooth away their noise."""
    return frames[(2 * np.arange(length) + 1) * len(frames) // (2 * length)]


def _select_evenly[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    return items[:: -(-len(items) // max_count)]
