"""The 1€ filter (Casiez et al. 2012), with which Holistic smooths the body's landmarks."""

import math

import numpy as np

# MediaPipe's Python API smoothed as if at this frame rate, whatever the video's.
FRAME_RATE = 1e6 / 33_333
VELOCITY_CUTOFF = 1.0  # Hz


class OneEuroFilter:
    """A low-pass filter whose cutoff rises from `min_cutoff` Hz by `beta` times the speed."""

    def __init__(self, min_cutoff: float, beta: float) -> None:
        self._min_cutoff, self._beta = min_cutoff, beta
        self._state: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def smooth_values(self, values: np.ndarray, object_size: float) -> np.ndarray:
        """Filter one frame's `values`. Their speed is measured in `object_size` per second."""
        previous, smoothed, velocity = self._state or (values, values, np.zeros_like(values))
        measured = (values - previous) * (FRAME_RATE / object_size)
        velocity = _apply_low_pass(velocity, measured, VELOCITY_CUTOFF)
        smoothed = _apply_low_pass(
            smoothed, values, self._min_cutoff + self._beta * np.abs(velocity)
        )
        self._state = values, smoothed, velocity
        return smoothed


def _apply_low_pass(old: np.ndarray, new: np.ndarray, cutoff: np.ndarray | float) -> np.ndarray:
    return old + (new - old) / (1 + FRAME_RATE / (math.tau * cutoff))
