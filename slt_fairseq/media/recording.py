"""The interface that every kind of media is read through."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from typing import ClassVar, Self

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.corpus.media_paths import MediaKind
from slt_fairseq.errors import SltError
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.text.limits import MAX_FRAMES

MAX_OVERRUN_SECONDS = 1.0  # a segment that ends at most this far past the media is truncated
TIMESTAMP_TOLERANCE = 0.002  # seconds; many containers store whole milliseconds


class Recording(ABC):
    """Opened media. Attributes describe all of it; methods read only the selected segment.

    Times are in seconds from the container's start, as in a player. A method that the kind of
    media does not support raises `SltError`.
    """

    kind: ClassVar[MediaKind]
    has_frames: ClassVar[bool] = False  # whether it holds RGB frames

    name: str  # the subject of its error messages
    fps: float
    duration: float
    size: tuple[int, int] | None = None  # width and height in pixels; arrays state none
    frame_shape: tuple[int, ...] = ()  # of one frame of an array
    has_keypoints = False  # whether it holds keypoints that are never read as plain features
    landmark_layout: str | None = None  # of `read_landmarks`; None if that is unsupported
    box: Box | None = None  # the signer's, if the user gave it

    def select_segment(self, start: float | None, end: float | None) -> Self:
        """Return a view of the frames that begin in [start, end). Nothing is opened again."""
        segment = copy(self)
        segment._set_segment(start, end)
        return segment

    def select_box(self, box: Box | None) -> Self:
        """Return a view whose signer is the person in `box`. With None, the signer is searched."""
        view = copy(self)
        view.box = box
        return view

    def iterate_frames(
        self, fps: float | None = None, *, mirrored: bool = False
    ) -> Iterator[np.ndarray]:
        """Yield upright (H, W, 3) uint8 RGB frames at `fps`, flipped back if `mirrored`."""
        raise self.build_error("is not a video or a directory of frames")

    @abstractmethod
    def read_landmarks(
        self, tracker: Tracker | None = None, *, mirrored: bool = False
    ) -> Landmarks:
        """Return the stored keypoints, or run `tracker` on `iterate_frames(mirrored=mirrored)`."""

    def read_track(self) -> PoseTrack:
        """Return the stored keypoints with all points of their own layout."""
        return PoseTrack.from_landmarks(self.read_landmarks(), self.fps, self.size)

    def read_features(self) -> np.ndarray:
        """Return the stored features as (T, dim) float16 or float32."""
        raise self.build_error("is not an array of features")

    def has_normalized_coordinates(self) -> bool:
        """Return whether it holds keypoints in fractions of a frame of unknown size."""
        return False

    def build_aspect_ratio_error(self, option: str) -> SltError:
        """Return the error that asks for the `option` that normalised coordinates need."""
        return self.build_error(
            f"has coordinates in [0, 1] and no frame size; give {option}, the frame's height "
            "divided by its width: 0.5625 for 16:9, 0.75 for 4:3, 1.7778 for 9:16, 1 for a square"
        )

    def build_error(self, cause: str) -> SltError:
        return SltError(f"{self.name} {cause}")

    @abstractmethod
    def _set_segment(self, start: float | None, end: float | None) -> None:
        """Select the segment in place, or raise `SltError` if it has no frames."""


def find_segment_overrun(
    duration: float, start: float | None, end: float | None = None
) -> str | None:
    """Describe the segment's boundary that lies beyond `duration` seconds, or return None."""
    if (start or 0) >= duration:
        return f"starts at {start or 0:g} s"
    return f"ends at {end:g} s" if end and end > duration + MAX_OVERRUN_SECONDS else None


def describe_segment_overrun(duration: float, start: float | None, end: float | None) -> str | None:
    """Return the reason for rejecting a clip whose segment overruns its media, or None."""
    overrun = find_segment_overrun(duration, start, end)
    return overrun and f"{overrun}, but its media last {duration:.2f} s"


def check_frame_count(name: str, frame_count: int, fps: float | None = None) -> None:
    """Enforce the limit for one clip. `fps` is the rate that it is resampled to, if any."""
    if frame_count > MAX_FRAMES:
        rate = f" at {fps:g} a second" if fps else ""
        raise SltError(
            f"{name} has {frame_count:,} frames{rate}; the limit is {MAX_FRAMES:,}, so cut it "
            "into sentences"
        )
