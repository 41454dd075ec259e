"""Chooses the `Recording` class for some media. Each file library is imported on first use."""

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_paths import detect_media_kind, is_video_or_frames
from slt_fairseq.media.arrays import ArrayRecording, NpyFile
from slt_fairseq.media.recording import Recording
from slt_fairseq.media.video import FrameArray, Video
from slt_fairseq.pose.keypoints import detect_layout

if TYPE_CHECKING:
    from slt_fairseq.media.containers import ContainerCache

DEFAULT_FPS = 25.0
ARRAY_NAME = "the input array"


def open_recording(
    source: Path | Clip | np.ndarray, fps: float = DEFAULT_FPS, cache: ContainerCache | None = None
) -> Recording:
    """Open a file, a frame directory, a clip's segment of its media, or an array.

    `fps` is the frame rate of media that state none. A (T, H, W, 3) uint8 array holds RGB frames;
    any other is read as a .npy file is. `cache` keeps a container open between calls.
    """
    if isinstance(source, np.ndarray):
        return (FrameArray if _is_rgb_array(source) else ArrayRecording)(source, ARRAY_NAME, fps)
    if isinstance(source, Clip):
        recording = _open_path(
            Path(source.media), format_clip_name(source), fps, source.part, cache
        )
        return recording.select_segment(source.start, source.end).select_box(source.box)
    return _open_path(source, str(source), fps, "", cache)


def open_video(source: Path | Clip, fps: float = DEFAULT_FPS) -> Video:
    """Open a frame directory at `fps`, or any file as a video, whatever its suffix."""
    if isinstance(source, Clip):
        video = open_video(Path(source.media), fps)
        return video.select_segment(source.start, source.end).select_box(source.box)
    if source.is_dir():
        from slt_fairseq.media.frame_directory import FrameDirectory

        return FrameDirectory(source, fps)
    from slt_fairseq.media.video_file import VideoFile

    return VideoFile(source)


def select_video_clips(clips: Iterable[Clip]) -> list[Clip]:
    """Return the clips whose media are videos or frame directories, without opening any."""
    return [clip for clip in clips if is_video_or_frames(clip.media, clip.part)]


def is_container(media: Path | str, part: str = "") -> bool:
    """Return whether `media` is an HDF5 file or a pickle, without opening it."""
    return detect_media_kind(media, part) in ("hdf5", "pickle")


def format_clip_name(clip: Clip) -> str:
    return f"{clip.media} (clip {clip.id})"


def _open_path(
    path: Path, name: str, fps: float, part: str, cache: ContainerCache | None
) -> Recording:
    match kind := detect_media_kind(path, part):
        case "video" | "frames":
            return open_video(path, fps)
        case "array":
            return NpyFile(path, name, fps, part)
        case "pose":
            from slt_fairseq.media.pose_recording import PoseRecording

            return PoseRecording(path, name, part)
        case "hdf5" | "pickle":
            from slt_fairseq.media.containers import ContainerCache, Hdf5Entry, PickleEntry

            entry_type = Hdf5Entry if kind == "hdf5" else PickleEntry
            with nullcontext(cache) if cache else ContainerCache() as open_cache:
                return entry_type(path, name, fps, part, open_cache)


def _is_rgb_array(array: np.ndarray) -> bool:
    is_image_stack = array.dtype == np.uint8 and array.shape[3:] == (3,) and array.size > 0
    return is_image_stack and not detect_layout(array.shape)
