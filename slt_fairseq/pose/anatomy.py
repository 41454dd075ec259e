"""Checks (T, points, 2) landmarks against human proportions: plausibility, orientation and units.

Each measure is a median over a sample of the frames, so tracking errors in a few change nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from slt_fairseq.pose import layout

SAMPLE_FRAME_COUNT = 48
MAX_LEAN_DEGREES = 60  # a body axis further from the vertical is a rotated picture

_MIN_PRESENCE = 0.2  # the fraction of frames that a measure needs
_NOSE, _ELBOWS, _HIPS = 0, [13, 14], [23, 24]
_WRISTS = [layout.LEFT_WRIST, layout.RIGHT_WRIST]
_HAND_WRISTS = [layout.LEFT_HAND.start, layout.RIGHT_HAND.start]


class Proportions(NamedTuple):
    """Lengths in units of the shoulder width, or of the upper arm if that is longer, as in profile.

    A length whose points are absent is 0.
    """

    hand_size: float
    face_size: float
    neck_length: float
    part_offset: float  # the largest distance of a hand or the face from the body's wrist or nose

    def describe_violation(self) -> str | None:
        """Describe the first length that no human has, or return None."""
        for name, value, limit in zip(self._fields, self, _MAX_PROPORTIONS, strict=True):
            if value > limit:
                return f"{name}={value:.1f} exceeds {limit:g} shoulder widths"
        return None


_MAX_PROPORTIONS = Proportions(hand_size=2, face_size=1.25, neck_length=2.5, part_offset=2)


def select_sample_indices(frame_count: int) -> np.ndarray:
    """Return up to `SAMPLE_FRAME_COUNT` evenly spaced frame indices."""
    return np.linspace(0, frame_count - 1, min(frame_count, SAMPLE_FRAME_COUNT)).astype(int)


def measure_proportions(
    points: np.ndarray, face_mesh: np.ndarray | None = None
) -> Proportions | None:
    """Return None without two distinct shoulders. `face_mesh` has all of a source's face points."""
    points = _sample_frames_with_shoulders(points)
    shoulders = points[:, layout.SHOULDERS]
    width = _measure_distance(shoulders[:, 0], shoulders[:, 1])
    if not width:
        return None
    arm_lengths = [
        _measure_distance(shoulders[:, side], points[:, _ELBOWS[side]]) for side in (0, 1)
    ]
    unit = max(width, min(filter(None, arm_lengths), default=0))
    # The hands may be labelled with the wrong sides, which `correct_swapped_hands` undoes.
    hand_offset = min(
        max(
            _measure_distance(points[:, hand], points[:, wrist])
            for hand, wrist in zip(_HAND_WRISTS, wrists, strict=True)
        )
        for wrists in (_WRISTS, _WRISTS[::-1])
    )
    face_offset = _measure_distance(compute_centroid(points[:, layout.FACE]), points[:, _NOSE])
    return Proportions(
        max(_measure_size(points[:, hand]) for hand in (layout.LEFT_HAND, layout.RIGHT_HAND))
        / unit,
        _measure_size(points[:, layout.FACE] if face_mesh is None else face_mesh) / unit,
        _measure_distance(points[:, _NOSE], shoulders.mean(1)) / unit,
        max(hand_offset, face_offset) / unit,
    )


def is_plausible(points: np.ndarray) -> bool:
    proportions = measure_proportions(points)
    return proportions is not None and not proportions.describe_violation()


def find_upright_transform(points: np.ndarray) -> np.ndarray | None:
    """Return the (2, 2) matrix that makes `points @ matrix` upright, or None if they are.

    It undoes quarter turns, a y axis that points up, and swapped axes, but never a lean. The
    signer is taken to face the camera, with the left shoulder at the greater x.
    """
    points = _sample_frames_with_shoulders(points)
    left, right = points[:, layout.LEFT_SHOULDER], points[:, layout.RIGHT_SHOULDER]
    neck, x_axis = (left + right) / 2, _find_nearest_axis(left - right)
    head = np.where(
        np.isnan(points[:, _NOSE]), compute_centroid(points[:, layout.FACE]), points[:, _NOSE]
    )
    # A bowed head or estimated hips can mislead alone, so all cues that exist must agree.
    hips = points[:, _HIPS].mean(1)
    cues = [
        low - high for high, low in ((head, neck), (neck, hips)) if _measure_distance(high, low)
    ]
    y_axes = {_find_nearest_axis(cue) for cue in cues}
    if not cues and x_axis and x_axis[1]:
        y_axes = {(-x_axis[1], 0)}
    y_axis = y_axes.pop() if len(y_axes) == 1 else None
    if not x_axis or not y_axis or y_axis == (0, 1) or np.dot(x_axis, y_axis):
        return None
    return np.array([x_axis, y_axis], np.float32).T if is_plausible(points) else None


def has_normalized_coordinates(points: np.ndarray) -> bool:
    """Return whether x and y are fractions of the frame's width and height.

    Only the neck must lie in [0, 1], since trackers also estimate points outside the frame.
    """
    shoulders = _sample_frames_with_shoulders(points)[:, layout.SHOULDERS]
    if not 0 < _measure_distance(shoulders[:, 0], shoulders[:, 1]) < 1:
        return False
    # Points that were normalised by the body have the neck at about 0.
    neck = np.median(shoulders.mean(1), 0)
    return bool(((neck > 0.02) & (neck < 1)).all()) and is_plausible(points)


def has_shoulders(points: np.ndarray) -> np.ndarray:
    """Return the (T,) mask of the frames with both shoulders."""
    return ~np.isnan(points[:, layout.SHOULDERS]).any((1, 2))


def compute_centroid(points: np.ndarray) -> np.ndarray:
    """Return the (T, 2) mean of the present points of each frame, or NaN if it has none."""
    counts = (~np.isnan(points)).sum(1)
    return np.nansum(points, 1) / np.where(counts, counts, np.nan).astype(points.dtype)


def _sample_frames_with_shoulders(points: np.ndarray) -> np.ndarray:
    indices = np.flatnonzero(has_shoulders(points))
    return points[indices[select_sample_indices(len(indices))]].astype(np.float64)


def _compute_median(values: np.ndarray) -> float:
    """Return 0 if too few `values` are not NaN, since rare detections are often false."""
    present = values[~np.isnan(values)]
    return float(np.median(present)) if present.size > _MIN_PRESENCE * values.size else 0.0


def _measure_distance(first: np.ndarray, second: np.ndarray) -> float:
    return _compute_median(np.linalg.norm(first - second, axis=-1))


def _measure_size(points: np.ndarray) -> float:
    """Return the longer side of the points' bounding box."""
    return _compute_median((np.fmax.reduce(points, 1) - np.fmin.reduce(points, 1)).max(-1))


def _find_nearest_axis(vectors: np.ndarray) -> tuple[int, int] | None:
    """Return the signed axis that (T, 2) `vectors` point along, or None if they are oblique."""
    x, y = map(_compute_median, vectors.T)
    slope = math.tan(math.radians(MAX_LEAN_DEGREES))
    if abs(x) > slope * abs(y):
        return int(np.sign(x)), 0
    return (0, int(np.sign(y))) if abs(y) > slope * abs(x) else None
