"""Joins separate signs into one continuous movement.

`trajectories` (N, 17, 2, 12) are the postures of N signs, and `rest` (2, 2, 12) the postures before
and after them.
A clip has 2N + 3 segments: rest, transition, sign, transition, ..., sign, transition, rest.
"""

from collections.abc import Sequence

import numpy as np

from slt_fairseq.simulator.signs import PHASES, SignParameters
from slt_fairseq.simulator.skeleton import LEFT, POSITION_CHANNELS

_REST_SEGMENTS, _TRANSITION_SEGMENTS, _SIGN_SEGMENTS = [0, -1], slice(1, None, 2), slice(2, -1, 2)

# The fraction of the distance to its neighbour by which a sign's first or last posture moves.
_COARTICULATION_RANGE = (0.12, 0.3)
_IDLE_HAND_COARTICULATION_RANGE = (0.3, 0.65)  # for the hand that a sign does not use
_COARTICULATION_DECAY = ((1 - PHASES) ** 3)[:, None, None]

_TRANSITION_FRAMES, _FRAMES_PER_SHOULDER_WIDTH = 1.0, 4.2
_REST_FRAME_RANGE = (1.0, 3.5)
_MAX_TIME_STRETCH = 2.0
_SMOOTHING_WEIGHT = 0.2  # of each adjacent frame


def _compute_transition_deltas(trajectories: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return the change of posture (N + 1, 2, 12) that each transition makes."""
    return np.concatenate([trajectories[:, 0], rest[1:]]) - np.concatenate(
        [rest[:1], trajectories[:, -1]]
    )


def apply_coarticulation(
    trajectories: np.ndarray,
    signs: Sequence[SignParameters],
    rest: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Blend each sign's start toward the previous posture, and its end toward the next."""
    blend_weights = rng.uniform(*_COARTICULATION_RANGE, (2, len(signs), 1, 2, 1))
    for index, sign in enumerate(signs):
        if sign.hands == "one":
            blend_weights[:, index, 0, LEFT, 0] = rng.uniform(*_IDLE_HAND_COARTICULATION_RANGE, 2)
    deltas = _compute_transition_deltas(trajectories, rest)[:, None]
    return (
        trajectories
        - blend_weights[0] * _COARTICULATION_DECAY * deltas[:-1]
        + blend_weights[1] * _COARTICULATION_DECAY[::-1] * deltas[1:]
    )


def sample_segment_durations(
    trajectories: np.ndarray,
    signs: Sequence[SignParameters],
    rest: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the frames (2N + 3,) that each segment takes at average speed."""
    distances = np.linalg.norm(
        _compute_transition_deltas(trajectories, rest)[..., POSITION_CHANNELS], axis=-1
    ).max(axis=-1)
    frames = np.empty(2 * len(signs) + 3)
    frames[_REST_SEGMENTS] = rng.uniform(*_REST_FRAME_RANGE, 2)
    frames[_TRANSITION_SEGMENTS] = _TRANSITION_FRAMES + _FRAMES_PER_SHOULDER_WIDTH * distances
    frames[_SIGN_SEGMENTS] = [sign.frame_count for sign in signs]
    return frames * rng.uniform(0.88, 1.12, len(frames))


def compute_segment_boundaries(durations: np.ndarray, frame_count: int | None) -> np.ndarray:
    """Return the (2N + 4,) boundaries of segments of `durations`, scaled to `frame_count`.

    Each sign keeps at least one frame. Frames beyond `_MAX_TIME_STRETCH` go to the rest segments.
    """
    total_frames = round(durations.sum()) if frame_count is None else frame_count
    min_frames = np.zeros(len(durations), dtype=int)
    min_frames[_SIGN_SEGMENTS] = 1
    weights = durations - min_frames
    weights[_REST_SEGMENTS] += max(0, total_frames / _MAX_TIME_STRETCH - durations.sum()) / 2
    cumulative_frames = np.rint(
        weights.cumsum() / weights.sum() * (total_frames - min_frames.sum())
    ).astype(int)
    return np.concatenate([[0], cumulative_frames + min_frames.cumsum()])


def get_sign_spans(boundaries: np.ndarray) -> np.ndarray:
    """Return the start and end (N, 2) of each sign."""
    return np.stack([boundaries[:-1][_SIGN_SEGMENTS], boundaries[1:][_SIGN_SEGMENTS]], axis=1)


def interpolate_postures(
    trajectories: np.ndarray, rest: np.ndarray, boundaries: np.ndarray
) -> np.ndarray:
    """Return the posture (T, 2, 12) in the middle of each frame."""
    starts, ends = get_sign_spans(boundaries).T[..., None]
    times = np.concatenate(
        [boundaries[1:2], (starts + PHASES * (ends - starts)).ravel(), boundaries[-2:-1]]
    )
    keyframes = np.concatenate([rest[:1], *trajectories, rest[1:]])
    position = np.interp(np.arange(boundaries[-1]) + 0.5, times, np.arange(len(keyframes)))
    previous = np.minimum(position.astype(int), len(keyframes) - 2)
    postures = keyframes[previous] + (position - previous)[:, None, None] * (
        keyframes[previous + 1] - keyframes[previous]
    )
    padded = np.concatenate([postures[:1], postures, postures[-1:]])
    return (1 - 2 * _SMOOTHING_WEIGHT) * postures + _SMOOTHING_WEIGHT * (padded[:-2] + padded[2:])


def sample_sway(frame_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a slow drift (T, 1, 2) of about unit size, mostly from side to side."""
    periods, phases = rng.uniform(30, 150, (3, 2)), rng.random((3, 2))
    waves = np.sin(2 * np.pi * (np.arange(frame_count)[:, None, None] / periods + phases))
    return waves.sum(axis=1, keepdims=True) * (0.8, 0.4)
