"""Checks the type of media files whose suffix does not identify it."""

from collections.abc import Iterable
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_paths import DEMUXER_OPTIONS, MEDIA_SUFFIXES
from slt_fairseq.errors import SltError

SUPPORTED_MEDIA = "videos, frame directories, .pose, .npy or .pkl files"


def has_video_stream(path: Path) -> bool:
    """Return whether FFmpeg finds a video stream in `path`, in one of the accepted containers."""
    import av

    if not path.is_file():
        return False
    try:
        with av.open(f"file:{path.absolute()}", options=DEMUXER_OPTIONS) as container:
            cover_art = av.stream.Disposition.attached_pic
            return any(not stream.disposition & cover_art for stream in container.streams.video)
    except PermissionError as error:
        raise SltError(f"{path} cannot be read: {error.strerror}") from None
    except av.FFmpegError:
        return False


def check_media_types(clips: Iterable[Clip]) -> None:
    """Raise SltError for the first unsupported file. Stage 2 reports damaged supported ones."""
    unchecked_clips = {
        clip.media: clip
        for clip in clips
        if clip.media and not clip.part and not clip.media.lower().endswith(MEDIA_SUFFIXES)
    }
    for clip in unchecked_clips.values():
        path = Path(clip.media)
        if not (path.is_dir() or has_video_stream(path)):
            file_type = f"a {path.suffix} file" if path.suffix else "a file"
            raise clip.build_error(
                f"is {file_type} of an unsupported type, with no video that can be read; a "
                f"clip's media must be one of: {SUPPORTED_MEDIA}"
            )
