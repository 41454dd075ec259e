"""Simulates a pose tracker's errors: jitter and hand dropout."""

import numpy as np

from slt_fairseq.simulator.skeleton import HANDS, LEGS, POINT_COUNT, WRISTS

# At difficulty 1. Distances are in shoulder widths.
_POINT_JITTER_STD = 0.005
_HAND_JITTER_STD = 0.008  # shared by the points of a hand
_BASE_DROPOUT_PROBABILITY = 0.004  # probability per frame that a burst begins
_DROPOUT_PROBABILITY_PER_SPEED = 0.2  # added to it for each shoulder width per frame
_MEAN_BURST_FRAMES = 4


def add_tracker_noise(
    points: np.ndarray, shoulder_width: float, difficulty: float, rng: np.random.Generator
) -> np.ndarray:
    """Return float16 poses (T, 75, 3), with channels x, y and presence, for points (T, 75, 2)."""
    frame_count = len(points)
    noise_scale = difficulty * shoulder_width
    poses = np.ones((frame_count, POINT_COUNT, 3))
    poses[..., :2] = points + rng.normal(0, noise_scale * _POINT_JITTER_STD, points.shape)
    # Holistic extrapolates the legs below the image's edge and reports them as not visible.
    poses[:, LEGS, 2] = 0
    for hand, wrist in zip(HANDS, WRISTS, strict=True):
        poses[:, hand, :2] += rng.normal(0, noise_scale * _HAND_JITTER_STD, (frame_count, 1, 2))
        displacements = np.diff(points[:, wrist], axis=0, prepend=points[:1, wrist])
        is_dropped = _sample_dropout_mask(
            np.hypot(*displacements.T) / shoulder_width, difficulty, rng
        )
        poses[is_dropped, hand] = poses[is_dropped, wrist, None] * (1, 1, 0)
    return poses.astype(np.float16)


def _sample_dropout_mask(
    speed: np.ndarray, difficulty: float, rng: np.random.Generator
) -> np.ndarray:
    """Return the (T,) mask of frames in which a hand of `speed` (T,) is undetected."""
    frame_indices = np.arange(len(speed))
    is_burst_start = rng.random(len(speed)) < difficulty * (
        _BASE_DROPOUT_PROBABILITY + _DROPOUT_PROBABILITY_PER_SPEED * speed
    )
    burst_ends = frame_indices + rng.geometric(1 / _MEAN_BURST_FRAMES, len(speed))
    return frame_indices < np.maximum.accumulate(np.where(is_burst_start, burst_ends, 0))
