"""The interface of a pose tracker."""

from collections.abc import Generator, Iterable
from typing import Protocol

import numpy as np

# The parts of the 543 points that every tracker returns. The signer's left hand is the first.
BODY, FACE, HANDS = slice(0, 33), slice(33, 501), (slice(501, 522), slice(522, 543))


class Tracker(Protocol):
    """Built with no arguments. A plugin's class needs only `track_frames`."""

    @property
    def version(self) -> str:
        """Identifies the weights. Features with different versions are not mixed."""
        return ""

    def prepare(self) -> None:
        """Load the model files, or raise `SltError`. Called in each process before it tracks."""
        return

    def track_frames(self, frames: Iterable[np.ndarray], fps: float) -> Generator[np.ndarray]:
        """Yield (543, 4) float32 points for each (H, W, 3) uint8 RGB frame of one clip.

        The rows are MediaPipe Holistic's: 33 of the body, 468 of the face, and 21 each of the
        signer's left and right hand. The columns are x, y and z in pixels, and confidence; all
        are 0 for an absent point. No state is kept between calls.
        """
