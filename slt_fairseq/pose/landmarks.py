"""One clip's landmarks as a tracker found them, before interpolation and normalisation."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from slt_fairseq.pose import layout

MIN_CONFIDENCE = 0.3  # a point below this is absent


@dataclass(frozen=True)
class Landmarks:
    points: np.ndarray  # (T, layout.POINT_COUNT, 2) float32 x and y, y downwards; NaN where absent
    fps: float | None  # None if the source states none
    source_layout: str  # a key of layout.SOURCE_LAYOUTS
    is_unmirrored: bool = False  # whether any mirroring was undone before tracking

    @classmethod
    def from_layout(
        cls, source_layout: str, xy: np.ndarray, confidence: np.ndarray, fps: float | None
    ) -> Self:
        """Convert (T, points, 2) and (T, points), which have all points of `source_layout`."""
        indices = layout.SOURCE_LAYOUTS[source_layout][1]
        return cls(_gather_points(xy, confidence, indices), fps, source_layout)

    @classmethod
    def from_holistic(cls, xy: np.ndarray, confidence: np.ndarray, fps: float | None) -> Self:
        """Convert (T, 543, 2) and (T, 543): body, face, left hand, right hand."""
        return cls.from_layout(layout.HOLISTIC, xy, confidence, fps)

    @classmethod
    def from_whole_body(cls, xy: np.ndarray, confidence: np.ndarray, fps: float | None) -> Self:
        """Convert COCO-WholeBody's (T, 133, 2) and (T, 133)."""
        return cls.from_layout(layout.WHOLE_BODY, xy, confidence, fps)


def _gather_points(xy: np.ndarray, confidence: np.ndarray, indices: np.ndarray) -> np.ndarray:
    points = xy[:, indices].astype(np.float32)
    is_present = (confidence[:, indices] >= MIN_CONFIDENCE) & (indices >= 0)
    # Exports that have no mask write an absent point as zeros.
    is_present &= np.isfinite(points).all(-1) & points.any(-1)
    points[~is_present] = np.nan
    return points
