"""Writes frames as an MP4 that browsers and players open: H.264, 4:2:0 and even sides."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np

from slt_fairseq.files import write_atomically

_X264_OPTIONS = {"preset": "veryfast", "crf": "16", "threads": "1"}
# PyAV converts with BT.601. Unless the file says so, players assume BT.709 for large frames.
_COLOR_OPTIONS = {"colorspace": "smpte170m", "color_range": "tv"}


def write_video(path: Path, frames: Iterable[np.ndarray], fps: float) -> None:
    """Encode one or more (H, W, 3) uint8 RGB `frames` of one size, deterministically.

    An odd height or width is padded by repeating the last row or column.
    """
    padded_frames = map(_pad_to_even_size, frames)
    first = next(padded_frames)
    with (
        write_atomically(path) as temporary_path,
        av.open(
            f"file:{temporary_path}", "w", "mp4", options={"movflags": "+faststart"}
        ) as container,
    ):
        rate = Fraction(fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, options=_X264_OPTIONS | _COLOR_OPTIONS)
        stream.cctx.height, stream.cctx.width = first.shape[:2]
        stream.cctx.pix_fmt = "yuv420p"
        for pixels in chain([first], padded_frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def _pad_to_even_size(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    return np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
