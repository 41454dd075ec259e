"""Measures motion at `ACTIVITY_FPS` samples per second, and segments long recordings by it."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from slt_fairseq.pose import layout
from slt_fairseq.pose.processing import (
    compute_neck_and_shoulder_width,
    compute_resampling_positions,
)

ACTIVITY_FPS = 10.0
DEFAULT_PAUSE_SECONDS = 0.5  # seconds without movement that end a sentence
MAX_FRAGMENT_DISTANCE_SECONDS = 2.0  # from the sentence that a shorter movement is attached to
SEGMENT_MARGIN_FRAMES = 2  # samples of rest that a segment keeps on either side
MEDIAN_FILTER_RADIUS = 2  # motion or rest of up to this many samples is noise

# Between consecutive samples, a hand at rest stays below these.
HAND_MOTION_THRESHOLD = 0.04  # shoulder widths
PIXEL_MOTION_THRESHOLD = 12.0  # of 255, in a thumbnail, above its noise
FEATURE_MOTION_THRESHOLD = 0.2  # of the upper quartile of the changes
STATIC_MOTION_THRESHOLD = (
    0.1  # a fraction of the thresholds above; even a person at rest moves more
)
THUMBNAIL_SIZE = 48  # pixels a side
BLANK_FRAME_STD_THRESHOLD = 2.0  # a thumbnail whose pixels deviate less is blank

type Span = tuple[int, int]  # a half-open range of samples


class MotionActivity(NamedTuple):
    present: np.ndarray  # (T,) whether a person, or a non-blank frame, is in view
    motion: np.ndarray  # (T,) since the previous sample; below 1 is rest

    def resize(self, sample_count: int) -> MotionActivity:
        """Truncate or edge-pad to `sample_count`, since two samplings can differ by one."""
        return MotionActivity(
            *(np.pad(values, (0, sample_count), "edge")[:sample_count] for values in self)
        )

    def select_span(self, start: int, end: int) -> MotionActivity:
        return MotionActivity(self.present[start:end], self.motion[start:end])

    def fill_repeated_frames(self, fps: float) -> MotionActivity:
        """Give repeated frames, at an `fps` below `ACTIVITY_FPS`, the next frame's motion."""
        window_size = math.ceil(ACTIVITY_FPS / fps)
        windows = sliding_window_view(np.pad(self.motion, (0, window_size - 1)), window_size)
        return MotionActivity(self.present, windows.max(1))


def compute_sample_indices(frame_count: int, fps: float) -> np.ndarray:
    """Return the index of the frame nearest to each sample time."""
    return compute_resampling_positions(frame_count, fps, ACTIVITY_FPS).round().astype(int)


def compute_landmark_activity(points: np.ndarray) -> MotionActivity:
    """Measure the faster hand's displacement in (T, points, 2), by its fingers or its wrist."""
    shoulders = points[:, layout.SHOULDERS]
    reference = compute_neck_and_shoulder_width(shoulders)
    if not reference:
        return MotionActivity(np.zeros(len(points), bool), np.zeros(len(points)))
    steps = (
        np.nan_to_num(np.linalg.norm(_compute_frame_differences(points), axis=-1)) / reference[1]
    )
    displacement = np.zeros(len(points))
    for wrist, hand in (
        (layout.LEFT_WRIST, layout.LEFT_HAND),
        (layout.RIGHT_WRIST, layout.RIGHT_HAND),
    ):
        fingers = np.quantile(steps[:, hand], 0.75, axis=1)
        displacement = np.maximum(displacement, np.where(fingers > 0, fingers, steps[:, wrist]))
    return MotionActivity(~np.isnan(shoulders).any((1, 2)), displacement / HAND_MOTION_THRESHOLD)


def compute_pixel_activity(frames: Iterable[np.ndarray]) -> MotionActivity:
    """Measure the largest pixel changes of RGB `frames`, relative to the median change."""
    from PIL import Image

    size, box = (THUMBNAIL_SIZE, THUMBNAIL_SIZE), Image.Resampling.BOX
    thumbnails = np.array(
        [Image.fromarray(frame).resize(size, box) for frame in frames], np.float32
    )
    changes = np.abs(_compute_frame_differences(thumbnails)).mean(-1).reshape(len(thumbnails), -1)
    median, peak = np.quantile(changes, [0.5, 0.999], axis=1)
    present = thumbnails.std((1, 2)).max(-1) >= BLANK_FRAME_STD_THRESHOLD
    return MotionActivity(present, np.maximum(peak - 4 * median, 0) / PIXEL_MOTION_THRESHOLD)


def combine_activities(body: MotionActivity, pixels: MotionActivity) -> MotionActivity:
    """Return the `body` activity, with no motion where the pixels are static (tracker jitter)."""
    is_changing = pixels.resize(len(body.motion)).motion >= STATIC_MOTION_THRESHOLD
    return MotionActivity(
        body.present, np.maximum(body.motion, STATIC_MOTION_THRESHOLD) * is_changing
    )


def compute_feature_activity(features: np.ndarray) -> MotionActivity:
    """Measure the changes of (T, dim) `features`, relative to their own upper quartile."""
    change = np.abs(_compute_frame_differences(features.astype(np.float32))).mean(1)
    upper_quartile = np.quantile(change[change > 0], 0.75) if change.any() else 1.0
    return MotionActivity(
        np.abs(features).max(1) > 0, change / (FEATURE_MOTION_THRESHOLD * upper_quartile)
    )


def has_active_signer(activity: MotionActivity) -> bool:
    """Return whether a clip is neither empty nor static; some corpus clips have little motion.

    A clip under one second is too short to separate motion from noise, so presence suffices.
    """
    present, motion = activity
    if len(motion) < ACTIVITY_FPS:
        return bool(present.any())
    has_motion = (motion[1:] >= 1) & present[1:] & present[:-1]
    return bool(has_motion.any() or (_smooth_motion(activity) >= STATIC_MOTION_THRESHOLD).any())


def find_runs(mask: np.ndarray, min_gap_seconds: float) -> list[Span]:
    """Return the spans of true values in `mask` that are at least `min_gap_seconds` apart."""
    indices = np.flatnonzero(mask)
    is_gap = np.diff(indices) > max(1, round(min_gap_seconds * ACTIVITY_FPS))
    runs = np.split(indices, 1 + np.flatnonzero(is_gap))
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


def find_signing_regions(activity: MotionActivity, pause: float, min_length: int) -> list[Span]:
    """Return the movements between rests of `pause` seconds, with a margin.

    A movement of under `min_length` samples joins the nearer one, or is omitted if none is near.
    """
    runs = _attach_fragments(find_runs(_smooth_motion(activity) >= 1, pause), min_length)
    regions: list[Span] = []
    for index, (start, end) in enumerate(runs, 1):
        earliest = max(start - SEGMENT_MARGIN_FRAMES - 1, regions[-1][1] if regions else 0)
        latest = min(
            end + SEGMENT_MARGIN_FRAMES,
            (end + runs[index][0]) // 2 if index < len(runs) else len(activity.motion),
        )
        while start > earliest and activity.present[start - 1]:
            start -= 1
        while end < latest and activity.present[end]:
            end += 1
        regions.append((start, end))
    return regions


def _attach_fragments(runs: list[Span], min_length: int) -> list[Span]:
    max_distance = MAX_FRAGMENT_DISTANCE_SECONDS * ACTIVITY_FPS
    merged: list[Span] = []
    pending_start = None  # of the fragments that join the next run
    for index, (start, end) in enumerate(runs, 1):
        start, pending_start = start if pending_start is None else pending_start, None
        before = start - merged[-1][1] if merged else math.inf
        after = runs[index][0] - end if index < len(runs) else math.inf
        if end - start >= min_length:
            merged.append((start, end))
        elif before <= min(after, max_distance):
            merged[-1] = merged[-1][0], end
        elif after <= max_distance:
            pending_start = start
    return merged


def _compute_frame_differences(samples: np.ndarray) -> np.ndarray:
    """Return each sample minus the previous one. The first difference repeats the second."""
    changes = np.diff(samples, axis=0)
    return np.concatenate([changes[:1], changes]) if len(changes) else samples * 0


def _smooth_motion(activity: MotionActivity) -> np.ndarray:
    motion = np.pad(activity.motion * activity.present, MEDIAN_FILTER_RADIUS, "reflect")
    return (
        np.median(sliding_window_view(motion, 2 * MEDIAN_FILTER_RADIUS + 1), axis=1)
        * activity.present
    )


def split_long_span(motion: np.ndarray, start: int, end: int, max_length: int) -> Iterator[Span]:
    """Split at motion minima, into segments of `max_length // 3` to `max_length` samples."""
    min_length = max(1, max_length // 3)
    while end - start > max_length:
        first, last = start + min_length, min(start + max_length, end - min_length)
        cut = first + int(np.convolve(motion[first - 1 : last + 2], np.ones(3), "valid").argmin())
        yield start, cut
        start = cut
    yield start, end
