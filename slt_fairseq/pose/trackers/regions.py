"""The rotated squares that Holistic crops for its networks. Coordinates are pixels, y downwards."""

import math
from typing import NamedTuple, Self

import numpy as np

RIGHTWARDS, UPWARDS, DOWNWARDS = 0.0, math.pi / 2, -math.pi / 2


class RegionTolerance(NamedTuple):
    """How far the region from the previous frame may be from a new estimate and still be used."""

    degrees: float
    translation: float  # this and the next two are fractions of the new region's side
    side: float
    margin: float  # by which the new region is shrunk before it must contain the previous points


class Region(NamedTuple):
    center: np.ndarray  # (2,)
    side: float
    angle: float  # radians, clockwise

    @classmethod
    def from_box(
        cls, center: np.ndarray, size: np.ndarray, angle: float, scale: float, shift: float = 0
    ) -> Self:
        """Square and scale a box of (2,) `size`, moved along its y axis by `shift` heights."""
        offset = size[1] * shift * build_rotation(angle)[1]
        return cls(center + offset, float(size.max()) * scale, angle)

    @classmethod
    def from_radius(
        cls, center: np.ndarray, edge: np.ndarray, direction: float, scale: float, shift: float = 0
    ) -> Self:
        """Enclose the circle around `center` through `edge`; the crop has that in `direction`."""
        size = np.full(2, 2 * math.dist(center, edge))
        return cls.from_box(center, size, compute_angle(center, edge, direction), scale, shift)

    @classmethod
    def from_face_points(
        cls, points: np.ndarray, eyes: tuple[int, int], scale: float, shift: float = 0
    ) -> Self:
        """Enclose (N, 2) `points`, rotated so that the points at the indices `eyes` are level."""
        low, high = points.min(0), points.max(0)
        angle = compute_angle(points[eyes[0]], points[eyes[1]], RIGHTWARDS)
        return cls.from_box((low + high) / 2, high - low, angle, scale, shift)

    def compute_grid(self, crop_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the frame's x and y for each pixel of the crop, as two (S, S) float32 arrays."""
        offsets = (np.arange(crop_size) / crop_size - 0.5) * self.side
        along_row, along_column = build_rotation(self.angle)[..., None] * offsets
        row_starts = (along_column + self.center[:, None]).astype(np.float32)
        x, y = row_starts[:, :, None] + along_row.astype(np.float32)[:, None]
        return x, y

    def project_points(self, points: np.ndarray, crop_size: int) -> np.ndarray:
        """Map (N, 2) or (N, 3) points from the crop to the frame. z is only scaled."""
        projected = points.astype(np.float64) * (self.side / crop_size)
        centered = projected[:, :2] - self.side / 2
        projected[:, :2] = centered @ build_rotation(self.angle) + self.center
        return projected

    def stabilize(self, previous: Self, points: np.ndarray, tolerance: RegionTolerance) -> Self:
        """Return `previous`, the region of the previous frame's (N, 2) `points`, if it is close."""
        to_own_axes = build_rotation(-self.angle)
        rotation = abs(math.remainder(previous.angle - self.angle, math.tau))
        translation = np.abs((previous.center - self.center) @ to_own_axes).max()
        extent = 2 * np.abs((points - self.center) @ to_own_axes).max()
        is_close = (
            math.degrees(rotation) <= tolerance.degrees
            and translation <= tolerance.translation * self.side
            and abs(previous.side - self.side) <= tolerance.side * self.side
            and extent < (1 - tolerance.margin) * self.side
        )
        return previous if is_close else self


def build_rotation(angle: float) -> np.ndarray:
    """Return the (2, 2) matrix that rotates row vectors clockwise."""
    cosine, sine = math.cos(angle), math.sin(angle)
    return np.array([[cosine, sine], [-sine, cosine]])


def compute_angle(start: np.ndarray, end: np.ndarray, direction: float) -> float:
    """Return the angle of a region in whose crop `start` to `end` points in `direction`."""
    return direction - math.atan2(start[1] - end[1], end[0] - start[0])
