"""Crops RGB frames to their center, and in training applies a random crop and affine map."""

from dataclasses import dataclass

import numpy as np

# GFSLT-VLP's limits on the angle, the change of scale, and the shifts down and right.
AFFINE_LIMITS = np.array([np.radians(30), 0.2, 10 / 256, 10 / 256])


def get_center_crop_slice(size: int) -> slice:
    """Return the central 7/8 of a stored frame's rows or columns: 224 of 256."""
    side = size * 7 // 8
    first = (size - side) // 2
    return slice(first, first + side)


def shift_random_crop_to_center(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Move one random crop of all (T, size, size, 3) frames to their center.

    Frames keep their size, so the model always crops the center. Wrapped pixels stay outside it.
    """
    size = frames.shape[1]
    crop = get_center_crop_slice(size)
    corner = rng.integers(size - (crop.stop - crop.start), size=2, endpoint=True)
    return np.roll(frames, crop.start - corner, (1, 2))


def warp_frames(
    frames: np.ndarray, angle: float, scale: float, down: float, right: float
) -> np.ndarray:
    """Rotate and rescale (T, size, size, 3) frames about their center, then shift them.

    Shifts are fractions of the side. Each pixel is the nearest one of the source, or of its edge.
    """
    size = frames.shape[1]
    center = (size - 1) * (1 + 1j) / 2  # a point is row + column * i
    points = np.arange(size)[:, None] + 1j * np.arange(size)
    source = (points - center - size * (down + 1j * right)) / (scale * np.exp(1j * angle)) + center
    rows, columns = np.rint([source.real, source.imag]).astype(np.int64).clip(0, size - 1)
    return frames.reshape(len(frames), -1, 3).take(rows * size + columns, axis=1)


@dataclass(frozen=True)
class FrameAugmentation:
    """Applies one random transform to all frames of a sample, across its clips."""

    probability: float  # of a rotation, of a change of scale and of a shift, independently
    crop: bool

    def __call__(self, frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.probability and (is_applied := rng.random(3) < self.probability).any():
            angle, scale_change, *shift = (
                rng.uniform(-AFFINE_LIMITS, AFFINE_LIMITS) * is_applied[[0, 1, 2, 2]]
            )
            frames = warp_frames(frames, angle, 1 + scale_change, *shift)
        return shift_random_crop_to_center(frames, rng) if self.crop else frames
