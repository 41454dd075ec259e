"""Converts a sample's stored features to frames that can be drawn."""

from typing import Literal, NamedTuple

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.pose import layout

MAX_FRAMES = 500  # a longer sample is truncated
CANVAS_SIZE = 1000  # the side of the square in which a skeleton is drawn
MAX_HEAT_MAP_ROWS = 96
HEAT_MAP_MAX_Z_SCORE = 2.5

_FINGER_POLYLINES = [[0, *range(first, first + 4)] for first in range(1, 21, 4)]
# A polyline is a list of point indices. One of a single point is drawn as a dot.
POLYLINES_BY_CSS_CLASS = {
    "body": [[15, 13, 11, 12, 14, 16], [11, 23, 24, 12]],
    "head": [[n] for n in (*range(11), *range(layout.FACE.start, layout.FACE.stop))],
    "left": [[layout.LEFT_HAND.start + n for n in finger] for finger in _FINGER_POLYLINES],
    "right": [[layout.RIGHT_HAND.start + n for n in finger] for finger in _FINGER_POLYLINES],
}
_DRAWN_POINT_INDICES = sorted(
    {index for lines in POLYLINES_BY_CSS_CLASS.values() for line in lines for index in line}
)


class Preview(NamedTuple):
    """`frames` has one of these layouts, by `kind`:

    video: (T, size, size, 3) uint8 pixels.
    skeleton: (T, points, 2) uint16 canvas coordinates, which are 0 for a missing point.
    heat: (T, rows) int8 z-scores of evenly spaced features, where 127 is `HEAT_MAP_MAX_Z_SCORE`.
    """

    kind: Literal["video", "skeleton", "heat"]
    frames: np.ndarray
    fps: float


def build_preview(store: FeatureStore, data: DataDirectory, spans: np.ndarray) -> Preview:
    """Return the first `MAX_FRAMES` frames of the (n, 3) `spans` of `store`."""
    frames = store.read_spans(spans, slice(MAX_FRAMES))
    fps = store.settings.get("fps", data.footage.fps)
    if store.settings["kind"] == "rgb":
        return Preview("video", frames, fps)
    if (points := _extract_points(frames.astype(np.float32), store, data)) is not None:
        return Preview("skeleton", _fit_to_canvas(points), fps)
    z_scores = (frames - store.mean) / np.where(store.std > 0, store.std, 1)
    z_scores = z_scores[:, :: -(-frames.shape[1] // MAX_HEAT_MAP_ROWS)]
    levels = ((z_scores / HEAT_MAP_MAX_Z_SCORE).clip(-1, 1) * 127).round().astype(np.int8)
    return Preview("heat", levels, fps)


def _extract_points(
    frames: np.ndarray, store: FeatureStore, data: DataDirectory
) -> np.ndarray | None:
    """Return (T, points, 2) in the pose layout, NaN where not drawn, or None without keypoints."""
    is_pose = store.settings["kind"] == "pose"
    if is_pose:
        stored_indices = layout.select_point_indices(store.settings["landmarks"])
    elif data.simulated and frames.shape[1] == 3 * layout.RIGHT_HAND.stop:
        stored_indices = np.arange(layout.RIGHT_HAND.stop)
    else:
        return None
    values = frames.reshape(len(frames), -1, 3)  # x, y and presence
    points = np.full((len(frames), layout.POINT_COUNT, 2), np.nan, np.float32)
    points[:, stored_indices] = np.where(values[..., 2:] > 0, values[..., :2], np.nan)
    for part in layout.ANCHORED_PARTS if is_pose else ():
        points[:, part.start + 1 : part.stop] += points[:, part.start, None]
    points[:, np.setdiff1d(np.arange(layout.POINT_COUNT), _DRAWN_POINT_INDICES)] = np.nan
    return None if np.isnan(points).all() else points


def _fit_to_canvas(points: np.ndarray) -> np.ndarray:
    """Centre and scale (T, points, 2) by percentiles, so that outliers do not shrink the signer."""
    low, high = np.nanpercentile(points, (0.1, 99.9), axis=(0, 1))
    scale = 0.85 * CANVAS_SIZE / ((high - low).max() or 1)
    scaled = (CANVAS_SIZE / 2 + (points - (low + high) / 2) * scale).clip(1, 10 * CANVAS_SIZE)
    return np.nan_to_num(scaled).astype("<u2")
