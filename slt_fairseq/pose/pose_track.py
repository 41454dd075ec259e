"""All points of a tracker's output, as a `.pose` file stores them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.layout import SOURCE_LAYOUTS


@dataclass(frozen=True)
class PoseTrack:
    """Points in square pixels. Holistic's order is body, face, left hand, right hand."""

    data: np.ndarray  # (T, 543 or 133, 4) float32 x, y, z and confidence; all 0 where absent
    fps: float
    width: int
    height: int

    @classmethod
    def from_landmarks(cls, landmarks: Landmarks, fps: float, size: tuple[int, int] | None) -> Self:
        """Scatter the points into their source layout. `size` defaults to their bounding box."""
        width, height = size or map(math.ceil, np.nanmax(landmarks.points, (0, 1), initial=1))
        point_count, indices = SOURCE_LAYOUTS[landmarks.source_layout]
        points, indices = landmarks.points[:, indices >= 0], indices[indices >= 0]
        data = np.zeros((len(points), point_count, 4), np.float32)
        data[:, indices, :2], data[:, indices, 3] = np.nan_to_num(points), ~np.isnan(points[..., 0])
        return cls(data, fps, width, height)

    def to_landmarks(self) -> Landmarks:
        """Select our points from Holistic's 543."""
        fps = float(np.float32(self.fps))  # the precision of a .pose file
        return Landmarks.from_holistic(self.data[..., :2], self.data[..., 3], fps)
