"""The aligner's observations: a clip's features in few dimensions, at a fixed rate per sign."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.sparse.linalg import svds

from slt_fairseq.features.store import FeatureStore

STEPS_PER_SIGN = 11  # on average, whatever the frame rate, so that no setting depends on it
COMPONENT_COUNT = 48
MAX_Z_SCORE = 4.0
MAX_PCA_VALUE_COUNT = 4_000_000
_REST_CUE_FLOOR = 0.3  # added to a cue, in units of its median, before the logarithm

SPEED, START_DISTANCE, END_DISTANCE = range(3)


class Observations(NamedTuple):
    components: np.ndarray  # (steps, components) float16
    rest_cues: np.ndarray  # (steps, 3): speed, and the distances from the first and the last step

    @property
    def log_rest_cues(self) -> np.ndarray:
        return np.log(self.rest_cues + _REST_CUE_FLOOR)


def compute_observations(
    store: FeatureStore, indices: Sequence[int], rows_per_sign: float, min_lengths: Sequence[int]
) -> list[Observations]:
    """Return those of the clips at `indices` in `store`, each of at least its minimum length."""
    std = np.maximum(store.std, 1e-3 * store.std.max() + 1e-9)

    def standardize(rows: np.ndarray) -> np.ndarray:
        return ((rows - store.mean) / std).clip(-MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32)

    rng = np.random.default_rng(0)
    sample_size = max(2 * COMPONENT_COUNT, MAX_PCA_VALUE_COUNT // len(std))
    sample_size = min(sample_size, max(2 * COMPONENT_COUNT, len(store.rows)))
    sample = standardize(store.read_rows(rng.integers(len(store.rows), size=sample_size)))
    projection = np.eye(len(std), min(len(std), COMPONENT_COUNT), dtype=np.float32)
    if len(std) > COMPONENT_COUNT and sample.std(0).any():
        projection = svds(sample - sample.mean(0), COMPONENT_COUNT, rng=rng)[2].T

    rows_per_step, clips = rows_per_sign / STEPS_PER_SIGN, []
    for index, min_length in zip(indices, min_lengths, strict=True):
        rows = standardize(store.rows[store.offsets[index] : store.offsets[index + 1]]) @ projection
        rows = gaussian_filter1d(rows, max(0.3, rows_per_step / 2), axis=0, mode="nearest")
        steps = _resample_rows(rows, max(round(len(rows) / rows_per_step), min_length))
        differences = np.gradient(steps, axis=0), steps - steps[0], steps - steps[-1]
        clips.append(Observations(steps.astype(np.float16), np.linalg.norm(differences, axis=2).T))
    medians = np.median(np.concatenate([clip.rest_cues for clip in clips]), 0)
    return [clip._replace(rest_cues=clip.rest_cues / np.maximum(medians, 1e-3)) for clip in clips]


def _resample_rows(rows: np.ndarray, count: int) -> np.ndarray:
    positions = ((np.arange(count) + 0.5) * len(rows) / count - 0.5).clip(0, len(rows) - 1)
    below = positions.astype(int)
    weights = (positions - below).astype(np.float32)[:, None]
    return rows[below] * (1 - weights) + rows[np.minimum(below + 1, len(rows) - 1)] * weights
