"""Reads a sample's frames from the corpus's videos."""

from collections.abc import Iterable, Iterator
from itertools import islice, repeat
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.export.samples import ExportSample
from slt_fairseq.media.opening import open_video


def stitch_frames(sample: ExportSample, fps: float, source_fps: float) -> Iterator[np.ndarray]:
    """Yield (height, width, 3) frames with square pixels, letterboxed to the first clip's size."""
    size = None
    for span in sample.spans:
        clip, indices = span.clip, span.get_media_frames()
        video, skip_count = open_video(clip, source_fps), int(indices[0])
        if skip_count and video.fps == fps:  # at another rate, a seek would sample other timestamps
            start = (clip.start or 0) + skip_count / fps
            video, skip_count = video.select_segment(start, clip.end), 0
        clip_size = video.display_size
        size = size or clip_size
        for pixels in _select_frames(video.iterate_frames(fps), indices - indices[0] + skip_count, clip):
            if pixels.shape[1::-1] == clip_size == size:
                yield pixels
            else:
                yield np.asarray(ImageOps.pad(Image.fromarray(pixels).resize(clip_size), size))


def _select_frames(
    frames: Iterator[np.ndarray], indices: np.ndarray, clip: Clip
) -> Iterator[np.ndarray]:
    """Yield the `frames` of `clip` at the ascending `indices`, which may repeat."""
    counts = np.bincount(indices)
    end = len(counts)
    for number, pixels in enumerate(islice(frames, end), 1):
        yield from repeat(pixels, counts[number - 1])
    if number + 1 < end:
        raise clip.build_error("is shorter than when the bank was cut; run from --stage 2")
    if number < end:  # poses at another rate may round to one frame more than the video has
        yield from repeat(pixels, counts[-1])


def write_frames(directory: Path, frames: Iterable[np.ndarray]) -> None:
    directory.mkdir()
    for number, pixels in enumerate(frames, 1):
        Image.fromarray(pixels).save(directory / format_frame_filename(number), compress_level=1)


def format_frame_filename(number: int) -> str:
    return f"images{number:05d}.png"
