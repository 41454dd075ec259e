"""Crops frames to the signer, and maps the landmarks of a crop back to the whole frame."""

from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.errors import SltError
from slt_fairseq.pose.trackers.base import Tracker

MIN_BOX_SIDE = 16  # pixels


class Crop(NamedTuple):
    start: float  # seconds into the segment; it lasts until the next crop
    box: Box | None  # in whole pixels of the unmirrored frame; None is the whole frame


WHOLE_FRAME = (Crop(0.0, None),)


def check_box(name: str, box: Box, size: tuple[int, int]) -> Box:
    """Return a user's `box` in whole pixels, or raise `SltError` unless it fits in `size`."""
    _, _, right, bottom = box.edges
    if right > size[0] or bottom > size[1] or min(box.width, box.height) < MIN_BOX_SIDE:
        raise SltError(
            f"{name} is {size[0]}x{size[1]} pixels; the box {box} (x,y,width,height) must lie "
            f"within it, and be at least {MIN_BOX_SIDE} pixels wide and high"
        )
    return box.clamp_to_pixels(*size)


def crop_frames(
    frames: Iterable[np.ndarray], fps: float, crops: Sequence[Crop], mirrored: bool
) -> Iterator[tuple[Box | None, np.ndarray]]:
    """Yield the box in each of the (H, W, 3) `frames`, which may be `mirrored`, and its pixels."""
    starts = [crop.start for crop in crops]
    for index, frame in enumerate(frames):
        box = crops[bisect_right(starts, index / fps) - 1].box
        if box and mirrored:
            box = box._replace(x=frame.shape[1] - box.x - box.width)
        yield box, np.ascontiguousarray(frame[box.to_slices()]) if box else frame


def track_crops(
    tracker: Tracker,
    frames: Iterable[np.ndarray],
    fps: float,
    crops: Sequence[Crop],
    mirrored: bool,
) -> Generator[np.ndarray]:
    """Yield each frame's (543, 4) points in its own pixels. Each crop restarts the tracker."""
    for box, group in groupby(crop_frames(frames, fps, crops, mirrored), itemgetter(0)):
        with closing(tracker.track_frames(map(itemgetter(1), group), fps)) as outputs:
            for points in outputs:
                if box:  # absent points stay at zero
                    offset = np.array([box.x, box.y, 0, 0], np.float32)
                    points = points + offset * points[:, :2].any(1, keepdims=True)
                yield points
