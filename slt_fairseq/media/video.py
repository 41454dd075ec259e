"""Recordings of RGB frames, which are streamed at a constant frame rate."""

import math
from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.errors import SltError
from slt_fairseq.media.cropping import WHOLE_FRAME, Crop, check_box, crop_frames, track_crops
from slt_fairseq.media.recording import TIMESTAMP_TOLERANCE, Recording, find_segment_overrun
from slt_fairseq.media.signer_search import find_signer_crops, is_searchable
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.layout import HOLISTIC, HOLISTIC_POINT_COUNT
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.pose.signer_choice import compute_sample_stride
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.text.limits import MAX_FRAMES, MAX_IMAGE_SIDE, MAX_PIXELS

MAX_FPS = 60.0  # faster media are read at this rate by default

# For each frame: its end time, whether it is the last, and a function that returns its pixels.
TimedFrameGenerator = Generator[tuple[float, bool, Callable[[], np.ndarray]]]


def check_frame_size(name: object, width: int, height: int) -> None:
    if max(width, height) > MAX_IMAGE_SIDE or width * height > MAX_PIXELS:
        raise SltError(f"{name} is {width}x{height} pixels, and the limit is 8K; scale it down")


class Video(Recording):
    """Tracking, RGB features and export all take their frames from `iterate_frames`."""

    has_frames = True
    landmark_layout = HOLISTIC
    size: tuple[int, int]  # of the upright frame
    needs_correction = False  # for a late start, irregular timestamps, interlacing or HDR
    _first_frame_time = 0.0  # the first frame is held from 0 until then
    _crops: Sequence[Crop] | None  # of the segment, once it is searched

    def __init__(
        self,
        name: str,
        source_fps: float,
        duration: float,
        size: tuple[int, int],
        y_scale: float = 1.0,
    ) -> None:
        self.name, self.duration, self.size = name, duration, size
        self._source_fps, self.fps = source_fps, min(source_fps, MAX_FPS)
        self.y_scale = y_scale  # a pixel's height divided by its width
        self._set_segment(None, None)

    @property
    def display_size(self) -> tuple[int, int]:
        """The width and height in square pixels."""
        return self.size[0], round(self.size[1] * self.y_scale)

    def estimate_frame_count(self, fps: float | None = None) -> int:
        """Return the segment's frame count at `fps`, according to the header."""
        seconds = min(self._end, self.duration) - self._start - TIMESTAMP_TOLERANCE
        return max(0, math.ceil(seconds * (fps or self.fps)))

    def iterate_frames(
        self, fps: float | None = None, *, mirrored: bool = False
    ) -> Iterator[np.ndarray]:
        if self.estimate_frame_count(fps) > MAX_FRAMES:
            raise self._build_frame_limit_error()
        frames = self._sample_frames(fps or self.fps)
        return (np.ascontiguousarray(frame[:, ::-1]) for frame in frames) if mirrored else frames

    def select_box(self, box: Box | None) -> Self:
        view = super().select_box(box and check_box(self.name, box, self.size))
        view._crops = None
        return view

    def find_crops(
        self, frames: Iterable[np.ndarray] | None = None, fps: float = 0
    ) -> Sequence[Crop]:
        """Return where the signer is in the segment. It is searched once.

        A caller that decodes the segment anyway passes its unmirrored `frames` at `fps`. A search
        consumes all of them, and otherwise none is read.
        """
        if self.box or not is_searchable(self.size):
            return (Crop(0.0, self.box),)
        if self._crops is None:
            interval = compute_sample_stride(self.estimate_frame_count(), self.fps) / self.fps
            search = partial(find_signer_crops, self.name, interval=interval, size=self.size)
            crops = None if frames is None else search(frames, fps)
            # Another `fps` gives other samples, on which the box must not depend.
            if crops is None or (crops != WHOLE_FRAME and fps != self.fps):
                crops = search(self.iterate_frames(1 / interval), 1 / interval)
            self._crops = crops
        return self._crops

    def iterate_signer_frames(self, fps: float, *, mirrored: bool = False) -> Iterator[np.ndarray]:
        """Like `iterate_frames`, but cropped to the signer. The size changes with the crop."""
        frames = self.iterate_frames(fps, mirrored=mirrored)
        return (frame for _, frame in crop_frames(frames, fps, self.find_crops(), mirrored))

    def read_landmarks(
        self, tracker: Tracker | None = None, *, mirrored: bool = False
    ) -> Landmarks:
        if tracker is None:
            raise self.build_error("holds no keypoints, and no tracker was given")
        landmarks = self.track_pose(tracker, mirrored=mirrored).to_landmarks()
        return replace(landmarks, is_unmirrored=True)

    def track_pose(
        self,
        tracker: Tracker,
        fps: float | None = None,
        *,
        mirrored: bool = False,
        on_frame: Callable[[], object] = lambda: None,
    ) -> PoseTrack:
        """Run `tracker` on the signer in the frames at `fps`, calling `on_frame` after each."""
        fps = fps or self.fps
        scale = np.array([1, self.y_scale, 1, 1], np.float32)

        def iterate_points() -> Iterator[np.ndarray]:
            frames = self.iterate_frames(fps, mirrored=mirrored)
            with closing(track_crops(tracker, frames, fps, self.find_crops(), mirrored)) as outputs:
                for points in outputs:
                    on_frame()
                    yield points * scale

        data = np.fromiter(iterate_points(), np.dtype((np.float32, (HOLISTIC_POINT_COUNT, 4))))
        return PoseTrack(data, fps, *self.display_size)

    @abstractmethod
    def _iterate_source_frames(self, start: float) -> TimedFrameGenerator:
        """Yield every frame, beginning at or before `start` seconds."""

    def _set_segment(self, start: float | None, end: float | None) -> None:
        start = start or 0.0
        self._crops = None
        self._segment_text = f"from {start:g} s to {'its end' if end is None else f'{end:g} s'}"
        self._end = math.inf if end is None else end
        if not 0 <= start < self._end or find_segment_overrun(self.duration, start):
            raise self._build_segment_error(f" and has no frames {self._segment_text}")
        if overrun := find_segment_overrun(self.duration, start, end):
            raise self._build_segment_error(f", but the segment {overrun}")
        # Sampling starts on a frame, so that no sample time falls on the boundary between two.
        offset = start - self._first_frame_time - TIMESTAMP_TOLERANCE
        first_index = math.ceil(offset * self._source_fps)
        self._start = max(0.0, self._first_frame_time + first_index / self._source_fps)

    def _sample_frames(self, fps: float) -> Iterator[np.ndarray]:
        """Yield the source frame nearest to each sample time. A repeated one is the same array."""
        lookahead = 0.45 / max(fps, self._source_fps)
        count, time, stop = 0, self._start, self._end - TIMESTAMP_TOLERANCE
        with closing(self._iterate_source_frames(self._start)) as source_frames:
            for end_time, is_last, load_pixels in source_frames:
                pixels = None
                while time < min(stop, end_time - (TIMESTAMP_TOLERANCE if is_last else lookahead)):
                    if count == MAX_FRAMES:
                        raise self._build_frame_limit_error()
                    pixels = load_pixels() if pixels is None else pixels
                    yield pixels
                    count += 1
                    time = self._start + count / fps
                if time >= stop:
                    break
        if not count:
            raise self._build_segment_error(f" and has no frames {self._segment_text}")

    def _build_segment_error(self, cause: str) -> SltError:
        return self.build_error(
            f"lasts {self.duration:.2f} s{cause}; give start and end in seconds within it"
        )

    def _build_frame_limit_error(self) -> SltError:
        return self.build_error(
            f"has over {MAX_FRAMES:,} frames {self._segment_text}, the limit for one clip; "
            "cut it into sentences with start and end"
        )


class FrameSequence(Video):
    """Frames that are addressed by index, at a frame rate that the caller states."""

    kind = "frames"

    def __init__(self, name: str, fps: float, frame_count: int, size: tuple[int, int]) -> None:
        self._frame_count = frame_count
        super().__init__(name, fps, frame_count / fps, size)

    @abstractmethod
    def _load_frame(self, index: int) -> np.ndarray: ...

    def _iterate_source_frames(self, start: float) -> TimedFrameGenerator:
        for index in range(int(start * self._source_fps), self._frame_count):
            is_last = index + 1 == self._frame_count
            yield (index + 1) / self._source_fps, is_last, partial(self._load_frame, index)


class FrameArray(FrameSequence):
    """(T, H, W, 3) uint8 RGB frames in memory."""

    def __init__(self, frames: np.ndarray, name: str, fps: float) -> None:
        self._frames = frames
        frame_count, height, width, _ = frames.shape
        check_frame_size(name, width, height)
        super().__init__(name, fps, frame_count, (width, height))

    def _load_frame(self, index: int) -> np.ndarray:
        return np.ascontiguousarray(self._frames[index])
