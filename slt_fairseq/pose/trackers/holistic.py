"""The default tracker: the steps of MediaPipe 0.10.14's Holistic graph, with its networks.

The body is detected once and then tracked. Its landmarks locate the hands and the face, whose
networks see crops of the full frame. All constants are those of that graph.
"""

import math
from collections.abc import Generator, Iterable

import numpy as np

from slt_fairseq.pose.layout import HOLISTIC_POINT_COUNT, LEFT_WRIST
from slt_fairseq.pose.trackers.base import BODY, FACE, HANDS
from slt_fairseq.pose.trackers.network_files import MEDIAPIPE_VERSION
from slt_fairseq.pose.trackers.networks import HolisticNetworks, get_networks, sigmoid
from slt_fairseq.pose.trackers.regions import (
    DOWNWARDS,
    UPWARDS,
    Region,
    RegionTolerance,
    build_rotation,
    compute_angle,
)
from slt_fairseq.pose.trackers.smoothing import OneEuroFilter

LEFT_PINKY, LEFT_INDEX = 17, 19  # of the body; each right point follows its left one
HEAD, BODY_EYES, DETECTED_EYES, MESH_EYES = slice(0, 11), (5, 2), (0, 1), (33, 263)
ALIGNMENT = slice(33, 35)  # the body network's extra points: the hips' center, and above the head
PALM = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]  # a hand without its fingers' outer points
HAND_TOLERANCE, FACE_TOLERANCE = (
    RegionTolerance(40, 0.2, 0.4, 0.1),
    RegionTolerance(15, 0.1, 0.3, 0.2),
)
MIN_PRESENCE, MIN_WRIST_VISIBILITY, VISIBILITY_SMOOTHING = 0.5, 0.1, 0.1
HAND_DEPTH_SCALE = 0.4
HEATMAP_RADIUS = 4


class HolisticTracker:
    version = f"mediapipe {MEDIAPIPE_VERSION}"

    def prepare(self) -> None:
        get_networks()

    def track_frames(self, frames: Iterable[np.ndarray], fps: float) -> Generator[np.ndarray]:
        yield from map(_ClipState(get_networks()).track_frame, frames)


def compute_body_region(alignment: np.ndarray) -> Region:
    return Region.from_radius(alignment[0], alignment[1], UPWARDS, 1.25)


def estimate_body(
    networks: HolisticNetworks, frame: np.ndarray, region: Region
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the body's unsmoothed (33, 3) points, (33,) visibility and (2, 2) alignment points."""
    network = networks.body
    values, presence, _, heatmaps, _ = network.run(frame, region)
    if presence.item() <= MIN_PRESENCE:
        return None
    values = values.reshape(-1, 5)
    values[:, :2] = _refine_points(values[:, :2], heatmaps, network.crop_size)
    points = region.project_points(values[:, :3], network.crop_size)
    return points[BODY], sigmoid(values[BODY, 3]), points[ALIGNMENT, :2]


class _ClipState:
    """The state that one frame of a clip passes to the next."""

    def __init__(self, networks: HolisticNetworks) -> None:
        self._networks = networks
        self._visibility: np.ndarray | None = None  # its smoothing continues after a reset
        self._reset()

    def _reset(self) -> None:
        self._region: Region | None = None
        self._body_filter, self._alignment_filter = OneEuroFilter(0.05, 80), OneEuroFilter(0.01, 10)
        # The previous frame's (21, 3) and (468, 3) points.
        self._hands: list[np.ndarray | None] = [None, None]
        self._face: np.ndarray | None = None

    def track_frame(self, frame: np.ndarray) -> np.ndarray:
        """Return (543, 4) points."""
        points = np.zeros((HOLISTIC_POINT_COUNT, 4), np.float32)
        region = self._region or self._detect_body(frame)
        if region is None or (body := self._track_body(frame, region)) is None:
            self._reset()
            return points
        self._hands = [self._track_hand(frame, body, side) for side in range(2)]
        self._face = self._track_face(frame, body)
        points[BODY] = body
        for part, part_points in zip((*HANDS, FACE), (*self._hands, self._face), strict=True):
            if part_points is not None:
                points[part, :3], points[part, 3] = part_points, 1
        return points

    def _detect_body(self, frame: np.ndarray) -> Region | None:
        height, width = frame.shape[:2]
        whole_frame = Region(np.array([width, height]) / 2, max(width, height), 0)
        keypoints = self._networks.body_detector.detect(frame, whole_frame)
        return None if keypoints is None else compute_body_region(keypoints)

    def _track_body(self, frame: np.ndarray, region: Region) -> np.ndarray | None:
        """Return (33, 4) smoothed x, y, z and visibility."""
        if not (body := estimate_body(self._networks, frame, region)):
            return None
        points, visibility, alignment = body
        size = 2 * math.dist(*alignment)
        self._region = compute_body_region(self._alignment_filter.smooth_values(alignment, size))
        if self._visibility is not None:
            visibility = self._visibility + VISIBILITY_SMOOTHING * (visibility - self._visibility)
        self._visibility = visibility
        return np.column_stack([self._body_filter.smooth_values(points, size), visibility])

    def _track_hand(self, frame: np.ndarray, body: np.ndarray, side: int) -> np.ndarray | None:
        """Return (21, 3) points. `side` is 0 for the signer's left and 1 for the right."""
        if body[LEFT_WRIST + side, 3] <= MIN_WRIST_VISIBILITY:
            return None
        wrist, pinky, index = body[np.array([LEFT_WRIST, LEFT_PINKY, LEFT_INDEX]) + side, :2]
        region = Region.from_radius((2 * index + pinky) / 3, wrist, DOWNWARDS, 2.7, -0.1)
        network = self._networks.hand_region
        center, edge = region.project_points(
            network.run(frame, region)[0].reshape(2, 2), network.crop_size
        )
        region = Region.from_radius(center, edge, DOWNWARDS, 1, -0.1)
        if (previous := self._hands[side]) is not None:
            region = region.stabilize(
                _compute_hand_region(previous), previous[:, :2], HAND_TOLERANCE
            )
        values, presence, *_ = self._networks.hand.run(frame, region)
        if presence.item() <= MIN_PRESENCE:
            return None
        points = values.reshape(-1, 3) / (1, 1, HAND_DEPTH_SCALE)
        return region.project_points(points, self._networks.hand.crop_size)

    def _track_face(self, frame: np.ndarray, body: np.ndarray) -> np.ndarray | None:
        """Return (468, 3) points."""
        head = Region.from_face_points(body[HEAD, :2], BODY_EYES, 3)
        keypoints = self._networks.face_detector.detect(frame, head)
        if keypoints is None:
            return None
        region = Region.from_face_points(keypoints, DETECTED_EYES, 2, -0.1)
        if self._face is not None:
            mesh = self._face[:, :2]
            previous = Region.from_face_points(mesh, MESH_EYES, 1.5)
            region = region.stabilize(previous, mesh, FACE_TOLERANCE)
        values, logit = self._networks.face.run(frame, region)
        if sigmoid(logit).item() <= MIN_PRESENCE:
            return None
        return region.project_points(values.reshape(-1, 3), self._networks.face.crop_size)


def _compute_hand_region(points: np.ndarray) -> Region:
    """Return the region around a hand's (21, 3) points, with its fingers upwards."""
    knuckles = (points[5] + points[13]) / 4 + points[9] / 2
    angle = compute_angle(points[0], knuckles, UPWARDS)
    upright = points[PALM, :2] @ build_rotation(-angle)
    low, high = upright.min(0), upright.max(0)
    return Region.from_box((low + high) / 2 @ build_rotation(angle), high - low, angle, 2, -0.1)


def _refine_points(points: np.ndarray, heatmaps: np.ndarray, crop_size: int) -> np.ndarray:
    """Move each of (N, 2) `points` to the local centroid of its (S, S, N) heatmap of logits.

    A point stays if it is outside the crop, or if no logit near it reaches 0.
    """
    size = len(heatmaps)
    stride = crop_size / size
    cells = (points / stride).astype(int)
    windows = cells[..., None] + np.arange(-HEATMAP_RADIUS, HEATMAP_RADIUS + 1)  # (N, 2, K)
    inside = (windows >= 0) & (windows < size)
    columns, rows = windows.clip(0, size - 1).swapaxes(0, 1)
    logits = heatmaps[rows[:, :, None], columns[:, None], np.arange(len(points))[:, None, None]]
    weights = sigmoid(logits) * (inside[:, 1, :, None] & inside[:, 0, None])  # (N, K, K)
    refined = inside[..., HEATMAP_RADIUS].all(1) & (weights.max((1, 2)) >= 0.5)
    marginals = np.stack([weights.sum(1), weights.sum(2)], 1)[refined]  # (refined, 2, K)
    result = points.copy()
    result[refined] = stride * np.average(windows[refined], 2, marginals)
    return result
