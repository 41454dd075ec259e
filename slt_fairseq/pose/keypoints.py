"""Converts other tools' keypoint arrays to `Landmarks`, in their own units."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slt_fairseq.pose import layout
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.layout import HOLISTIC_POINT_COUNT, WHOLE_BODY_POINT_COUNT

MAX_PERSON_COUNT = 32
SUPPORTED_SHAPES_TEXT = "(frames, 543, 2 to 4), (frames, 133, 2 or 3) or (frames, 75, 3)"

_BODY_AND_HANDS_POINT_COUNT = layout.RIGHT_HAND.stop
_LAYOUT_BY_FRAME_SHAPE: dict[tuple[int, ...], str] = {
    **{(HOLISTIC_POINT_COUNT, value_count): layout.HOLISTIC for value_count in (2, 3, 4)},
    **{(WHOLE_BODY_POINT_COUNT, value_count): layout.WHOLE_BODY for value_count in (2, 3)},
    (_BODY_AND_HANDS_POINT_COUNT, 3): layout.HOLISTIC,
}


def detect_layout(shape: tuple[int, ...]) -> str | None:
    """Return the source layout of a (T, points, values) or (T, persons, points, values) array."""
    has_persons = len(shape) == 3 or (len(shape) == 4 and shape[1] <= MAX_PERSON_COUNT)
    return _LAYOUT_BY_FRAME_SHAPE.get(shape[-2:]) if has_persons else None


def is_tracker_output_shape(shape: tuple[int, ...]) -> bool:
    """Return whether `shape` is that of a real tracker's output, and not the simulator's."""
    return bool(detect_layout(shape)) and shape[-2] != _BODY_AND_HANDS_POINT_COUNT


def convert_to_landmarks(array: np.ndarray) -> Landmarks:
    """Convert Holistic's x, y, z, confidence, or the other layouts' x, y, confidence."""
    array = np.asarray(array, np.float32).reshape(len(array), *array.shape[-2:])
    frame_count, point_count, value_count = array.shape
    if point_count == _BODY_AND_HANDS_POINT_COUNT:
        full = np.zeros((frame_count, HOLISTIC_POINT_COUNT, 3), np.float32)
        full[:, layout.HOLISTIC_INDICES[:point_count]] = array
        return Landmarks.from_holistic(full[..., :2], full[..., 2], None)
    confidence = np.ones((frame_count, point_count), np.float32)
    if point_count == WHOLE_BODY_POINT_COUNT:
        confidence = array[..., 2] if value_count == 3 else confidence
        return Landmarks.from_whole_body(array[..., :2], confidence, None)
    if value_count == 4:
        confidence = np.nan_to_num(array[..., 3], nan=1)
        # Holistic sets the visibility of only the body's points, and leaves the others at zero.
        if not confidence[:, layout.BODY.stop :].any():
            confidence[:, layout.BODY.stop :] = 1
    return Landmarks.from_holistic(array[..., :2], confidence, None)


def reorder_lsat_points(array: np.ndarray) -> np.ndarray:
    """Convert (T, 2172), which has the right hand first, to Holistic's (T, 543, 4)."""
    points = array.reshape(len(array), HOLISTIC_POINT_COUNT, 4)
    body_and_face, right, left = np.split(points, [-42, -21], axis=1)
    return np.concatenate([body_and_face, left, right], axis=1)


def stack_uni_sign_points(keypoints: Sequence[Any], scores: Sequence[Any], size: Any) -> np.ndarray:
    """Return (T, persons, 133, 3) points, scaled to `size`, a width and a height.

    Each frame has (persons, 133, 2) `keypoints` and (persons, 133) `scores`.
    """
    counts = [np.size(xy) // (2 * WHOLE_BODY_POINT_COUNT) for xy in keypoints]
    person_count = min(max(1, *counts), MAX_PERSON_COUNT)
    array = np.zeros((len(keypoints), person_count, WHOLE_BODY_POINT_COUNT, 3), np.float32)
    for frame, xy, score in zip(array, keypoints, scores, strict=True):
        if xy is not None and np.size(xy):
            if np.shape(xy)[-2:] != (WHOLE_BODY_POINT_COUNT, 2):
                raise ValueError(f"a frame has the shape {np.shape(xy)}")
            persons = np.reshape(xy, (-1, WHOLE_BODY_POINT_COUNT, 2))[:person_count]
            frame[: len(persons), :, :2] = persons
            frame[: len(persons), :, 2] = np.reshape(score, (-1, WHOLE_BODY_POINT_COUNT))[
                : len(persons)
            ]
    array[..., :2] *= np.asarray(size, np.float32).reshape(2)
    return array
