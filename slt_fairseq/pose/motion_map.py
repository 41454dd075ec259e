"""Where a few frames differ, at low resolution. It tells the person detector where to look."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from slt_fairseq.corpus.box import Box

MAP_SIDE = 90  # cells along the frame's shorter side, approximately
MIN_DIFFERENCE = 28  # of 255; compression noise stays below it
MIN_BLOB_FRACTION = 0.002  # of the square of the shorter side


class MotionBlob(NamedTuple):
    """A connected region of motion, in the frame's pixels."""

    box: Box
    points: np.ndarray  # (N, 2) the centers of its cells
    weights: np.ndarray  # (N,) the number of frame pairs that differ in each cell

    def compute_centroid(self) -> np.ndarray:
        return np.average(self.points, 0, self.weights)


def find_motion_blobs(frames: Sequence[np.ndarray]) -> list[MotionBlob]:
    """Return the regions in which consecutive (H, W, 3) `frames` differ, most motion first."""
    import cv2

    cv2.setNumThreads(0)  # clips run in parallel instead
    height, width = frames[0].shape[:2]
    step = max(1, round(min(height, width) / MAP_SIDE))
    size = max(1, width // step), max(1, height // step)
    thumbnails = [cv2.resize(frame, size, interpolation=cv2.INTER_LINEAR) for frame in frames]
    counts = np.zeros(size[::-1], np.uint8)
    for previous, current in pairwise(thumbnails):
        counts += cv2.cvtColor(cv2.absdiff(previous, current), cv2.COLOR_RGB2GRAY) > MIN_DIFFERENCE
    # Opening removes the outline of a person who only sways, and dilation joins head and hands.
    mask = cv2.morphologyEx(counts.clip(0, 1), cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
    label_count, labels = cv2.connectedComponents(cv2.dilate(mask, np.ones((5, 5), np.uint8)))
    rows, columns = np.nonzero(mask)
    points = (np.column_stack([columns, rows]) + 0.5) * (width / size[0], height / size[1])
    blobs = []
    for label in range(1, label_count):
        is_member = labels[rows, columns] == label
        if is_member.sum() >= MIN_BLOB_FRACTION * min(size) ** 2:
            members = points[is_member]
            box = Box.from_edges(*members.min(0), *members.max(0))
            blobs.append(MotionBlob(box, members, counts[rows, columns][is_member].astype(float)))
    return sorted(blobs, key=lambda blob: -blob.weights.sum())
