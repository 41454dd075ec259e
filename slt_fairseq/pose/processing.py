"""Converts the landmarks of every pose source to features."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.pose import layout
from slt_fairseq.pose.anatomy import compute_centroid, find_upright_transform
from slt_fairseq.pose.landmarks import Landmarks

MAX_DISTANCE = 50  # shoulder widths; a point beyond this is a tracking error


@dataclass(frozen=True)
class PoseSettings:
    fps: float
    landmarks: tuple[str, ...] = layout.DEFAULT_SUBSETS
    max_gap: float = 0.2  # seconds for which an absent point is interpolated

    @classmethod
    def from_feature_settings(cls, settings: Mapping[str, Any]) -> Self:
        return cls(settings["fps"], tuple(settings["landmarks"]), settings["max_gap"])

    def to_feature_settings(self, source_layout: str) -> dict[str, Any]:
        """Return the settings that stores and checkpoints record, and that must match."""
        return {
            "kind": "pose",
            "dim": 3 * len(layout.select_point_indices(self.landmarks)),
            "stride": 1,
            "tracker": source_layout,
            "landmarks": sorted(set(self.landmarks)),
            "fps": self.fps,
            "max_gap": self.max_gap,
            "normalization": "shoulders",
        }


def compute_pose_features(
    landmarks: Landmarks, footage: VideoMetadata, settings: PoseSettings
) -> np.ndarray:
    """Return (T, points * 3) float16 x, y and presence. An absent point is all zeros."""
    fps = landmarks.fps or footage.fps
    points = _compute_upright_points(landmarks, footage)
    points = estimate_missing_anchors(interpolate_gaps(points, int(settings.max_gap * fps + 1e-6)))
    points = normalize_points(resample_points(points, fps, settings.fps))
    points = points[:, layout.select_point_indices(settings.landmarks)]
    present = (np.abs(points) <= MAX_DISTANCE).all(-1, keepdims=True)
    features = np.concatenate([np.where(present, points, 0), present], -1, dtype=np.float16)
    return features.reshape(len(features), -1)


def compute_retained_points(landmarks: Landmarks, footage: VideoMetadata) -> np.ndarray:
    """Return (T, points, 2) with NaN for each point that was not detected or reaches no feature."""
    points = normalize_points(estimate_missing_anchors(_compute_upright_points(landmarks, footage)))
    return np.where((np.abs(points) <= MAX_DISTANCE).all(-1, keepdims=True), points, np.nan)


def _compute_upright_points(landmarks: Landmarks, footage: VideoMetadata) -> np.ndarray:
    """Return (T, points, 2) in square units, upright, unmirrored and with each hand on its side."""
    points = landmarks.points * np.array([1, footage.y_scale], np.float32)
    if (transform := find_upright_transform(points)) is not None:
        points = points @ transform
    points = correct_swapped_hands(points)
    if footage.mirrored and not landmarks.is_unmirrored:
        points = points[:, layout.MIRROR_INDICES] * np.array([-1, 1], np.float32)
    return points


def estimate_missing_anchors(points: np.ndarray) -> np.ndarray:
    """Fill in the first point of each hand or face that has other points, in (T, points, 2).

    A hand takes the body's wrist. The nose tip is the centroid of the face's other points.
    """
    points = points.copy()
    wrists = [layout.LEFT_WRIST, layout.RIGHT_WRIST, None]
    for part, wrist in zip(layout.ANCHORED_PARTS, wrists, strict=True):
        is_absent = np.isnan(points[:, part, 0])
        frames = is_absent[:, 0] & ~is_absent.all(1)
        points[frames, part.start] = (
            compute_centroid(points[frames, part]) if wrist is None else points[frames, wrist]
        )
    return points


def correct_swapped_hands(points: np.ndarray) -> np.ndarray:
    """Swap the hands of (T, points, 2) if each clearly belongs to the body's other wrist."""
    hands = points[:, [layout.LEFT_HAND.start, layout.RIGHT_HAND.start]]
    wrists = points[:, [layout.LEFT_WRIST, layout.RIGHT_WRIST]]
    same_side, other_side = (
        np.linalg.norm(hands - pair, axis=-1) for pair in (wrists, wrists[:, ::-1])
    )
    is_known = ~np.isnan(same_side + other_side)
    if not is_known.any() or np.median(other_side[is_known]) >= np.median(same_side[is_known]) / 2:
        return points
    order = np.arange(layout.POINT_COUNT)
    order[layout.SUBSETS["hands"]] = layout.MIRROR_INDICES[layout.SUBSETS["hands"]]
    return points[:, order]


def interpolate_gaps(points: np.ndarray, max_length: int) -> np.ndarray:
    """Interpolate linearly over each gap of up to `max_length` frames in (T, points, 2)."""
    absent = np.isnan(points[..., 0])
    frames = np.arange(len(points))[:, None]
    before = np.maximum.accumulate(np.where(absent, -1, frames))
    after = np.minimum.accumulate(np.where(absent, len(points), frames)[::-1])[::-1]
    is_filled = absent & (before >= 0) & (after < len(points)) & (after - before <= max_length + 1)
    frame, point = np.nonzero(is_filled)
    first, last = before[is_filled], after[is_filled]
    weight = ((frame - first) / (last - first))[:, None]
    filled = points.copy()
    filled[is_filled] = (1 - weight) * points[first, point] + weight * points[last, point]
    return filled


def resample_points(points: np.ndarray, source_fps: float, fps: float) -> np.ndarray:
    """Interpolate (T, points, 2) to `fps`. Next to a gap, take the nearest frame."""
    if source_fps == fps:
        return points
    positions = compute_resampling_positions(len(points), source_fps, fps)
    first, last = np.floor(positions).astype(int), np.ceil(positions).astype(int)
    weight = (positions - first).astype(np.float32)[:, None, None]
    interpolated = (1 - weight) * points[first] + weight * points[last]
    return np.where(np.isnan(interpolated), points[positions.round().astype(int)], interpolated)


def compute_resampling_positions(count: int, source_fps: float, fps: float) -> np.ndarray:
    """Return the fractional index, in `count` frames at `source_fps`, of each frame at `fps`."""
    output_count = max(1, round(count * fps / source_fps))
    return np.minimum(np.arange(output_count) * source_fps / fps, count - 1)


def compute_neck_and_shoulder_width(shoulders: np.ndarray) -> tuple[np.ndarray, float] | None:
    """Return the median (2,) neck and width of (T, 2, 2) `shoulders`, which may have NaN."""
    shoulders = shoulders[~np.isnan(shoulders).any((1, 2))]
    widths = np.linalg.norm(shoulders[:, 0] - shoulders[:, 1], axis=-1)
    if not len(widths) or not (width := np.median(widths)):
        return None
    return np.median(shoulders.mean(1), 0), width


def normalize_points(points: np.ndarray) -> np.ndarray:
    """Return (T, points, 2) in shoulder widths from the neck, both the clip's medians.

    Fingers and face are relative to their own wrist and nose, so that a handshape has the same
    values wherever it is made. A clip without shoulders has no signer, and no point.
    """
    reference = compute_neck_and_shoulder_width(points[:, layout.SHOULDERS])
    if not reference:
        return np.full_like(points, np.nan)
    neck, width = reference
    points = (points - neck) / width
    for part in layout.ANCHORED_PARTS:
        points[:, part.start + 1 : part.stop] -= points[:, part.start, None]
    return points
