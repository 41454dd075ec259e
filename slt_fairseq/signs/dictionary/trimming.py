"""Finds the sign in a recording that may begin and end at rest."""

import numpy as np
from scipy.ndimage import median_filter

from slt_fairseq.signs.boundary_distance import convert_frames_to_vectors

MOTION_LAG_SECONDS = 0.12  # displacement over this time exceeds a tracker's jitter
MIN_REST_SECONDS = 0.2  # a shorter pause at either end is part of the sign
MOTION_THRESHOLD = 0.15  # the position of rest's upper limit between the least and peak motion
MAX_REST_MOTION = 0.5  # of the peak; without rest, the least motion is not a tracker's jitter
MIN_REST_DISTANCE = 0.5  # of the movement's median distance from the rest position


def find_sign_span(frames: np.ndarray, kind: str, fps: float, min_length: int) -> tuple[int, int]:
    """Return the half-open span of the (T, ...) `frames` of feature `kind` without their rest.

    The movement out of and into a rest is removed too. At least `min_length` frames remain.
    """
    frame_count, lag = len(frames), max(1, round(MOTION_LAG_SECONDS * fps))
    if frame_count <= max(min_length, lag):
        return 0, frame_count
    vectors = _extract_coordinates(frames) if kind == "pose" else convert_frames_to_vectors(frames)
    vectors = median_filter(vectors.astype(np.float32), (5, 1), mode="mirror")
    motion = np.linalg.norm(vectors[lag:] - vectors[:-lag], axis=1)
    floor, peak = np.quantile(motion, 0.1), np.sort(motion)[-min(len(motion), 2 * lag)]
    threshold = min(floor + MOTION_THRESHOLD * (peak - floor), MAX_REST_MOTION * peak)
    moving = np.flatnonzero(motion > threshold)
    if not len(moving):
        return 0, frame_count
    first, stop = int(moving[0]) + lag - 1, int(moving[-1]) + 2
    first, stop = min(first, stop - 1), max(stop, first + 1)
    movement, min_rest_length = vectors[first:stop], MIN_REST_SECONDS * fps
    start, end = 0, frame_count
    if first >= min_rest_length:
        start = first + _count_frames_near_rest(movement, vectors[:first])
    if frame_count - stop >= min_rest_length:
        end = stop - _count_frames_near_rest(movement[::-1], vectors[stop:])
    if end - start < min_length:
        start = min(max(0, (start + end - min_length) // 2), frame_count - min_length)
        end = start + min_length
    return start, end


def _count_frames_near_rest(movement: np.ndarray, rest: np.ndarray) -> int:
    """Count the leading rows of the (T, dim) `movement` that are near the (R, dim) `rest`."""
    distances = np.linalg.norm(movement - np.median(rest, 0), axis=1)
    return int(np.argmax(distances >= MIN_REST_DISTANCE * np.median(distances)))


def _extract_coordinates(features: np.ndarray) -> np.ndarray:
    """Return (T, points * 2) of pose features. An absent point stays where it was last seen."""
    points = features.reshape(len(features), -1, 3)
    is_present = points[..., 2] > 0
    indices = np.where(is_present, np.arange(len(points))[:, None], is_present.argmax(0))
    filled = np.take_along_axis(points[..., :2], np.maximum.accumulate(indices)[..., None], 0)
    return filled.reshape(len(features), -1)
