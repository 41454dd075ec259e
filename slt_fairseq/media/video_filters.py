"""Converts decoded frames to what a display shows, with FFmpeg's filters."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorTrc, VideoReformatter

# Each frame's time and the frame, and then the video's end time and None.
TimedFrames = Iterator[tuple[float, av.VideoFrame | None]]

# Shared by all files, since it builds a 3D lookup table whenever its input format changes.
_HDR_REFORMATTER = VideoReformatter()


def is_hdr(frame: av.VideoFrame) -> bool:
    """Return whether the transfer function is HLG or PQ."""
    return frame.color_trc in (ColorTrc.ARIB_STD_B67, ColorTrc.SMPTE2084)


def convert_to_rgb(frame: av.VideoFrame, reformatter: VideoReformatter) -> np.ndarray:
    """Return (H, W, 3) uint8 pixels. HDR is converted to BT.709."""
    if not is_hdr(frame):
        return reformatter.reformat(frame, format="rgb24").to_ndarray()
    return _HDR_REFORMATTER.reformat(
        frame,
        format="rgb24",
        dst_color_trc=ColorTrc.BT709,
        dst_color_primaries=ColorPrimaries.BT709,
        threads=1,
    ).to_ndarray()


def deinterlace_frames(frames: TimedFrames) -> TimedFrames:
    """Replace each frame that is flagged as interlaced by a full picture of its first field."""
    graph, times = None, deque[float]()
    for index, (time, frame) in enumerate(frames):
        if graph is None and frame is not None and frame.interlaced_frame:
            graph = _build_deinterlacer(frame)
        if graph is None:
            yield time, frame
            continue
        times.append(time)
        if frame is not None:
            frame.pts = index  # the filter drops no frame that has a timestamp
        graph.vpush(frame)
        with suppress(av.BlockingIOError, av.EOFError):  # its output lags by one frame
            while True:
                output = graph.vpull()
                yield times.popleft(), output
        if frame is None:
            yield time, None


def _build_deinterlacer(frame: av.VideoFrame) -> Graph:
    graph = Graph()
    graph.threads = 1
    source = graph.add(
        "buffer",
        video_size=f"{frame.width}x{frame.height}",
        pix_fmt=frame.format.name,
        time_base=str(frame.time_base or Fraction(1, 25)),
        colorspace=str(frame.colorspace),
        range=str(frame.color_range),
    )
    deinterlacer = graph.add("bwdif", mode="send_frame", deint="interlaced")
    graph.link_nodes(source, deinterlacer, graph.add("buffersink")).configure()
    return graph
