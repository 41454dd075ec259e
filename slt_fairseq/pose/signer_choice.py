"""Chooses the person who signs, by the movement of the wrists. Videos and keypoints share it.

A person's *arms* are (T, 4, 2) points: both shoulders, then both wrists. Absent points are NaN.
"""

from collections.abc import Sequence

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.errors import SltError
from slt_fairseq.pose import layout
from slt_fairseq.pose.processing import compute_neck_and_shoulder_width

ARM_INDICES = [*layout.SHOULDERS, layout.LEFT_WRIST, layout.RIGHT_WRIST]
MIN_SAMPLE_COUNT, MAX_SAMPLE_INTERVAL = 8, 0.6  # the interval is in seconds
DISPLACEMENT_SECONDS = 0.4
# A wrist's displacement in that time, in shoulder widths, that scores 0 and that scores 1.
REST_DISPLACEMENT, SIGNING_DISPLACEMENT = 0.06, 0.25
MIN_SIGNING_SCORE = 0.2
AMBIGUITY_RATIO = 0.4  # of the best score; a second signer who reaches it makes the choice an error
MIN_SIZE_RATIO = 0.6  # between the shoulder widths of two observations of one person
# The signing space, in shoulder widths from the neck: left, top, right and bottom.
SIGNING_SPACE = np.array([-1.4, -1.35, 1.4, 1.9])


def compute_sample_stride(frame_count: int, fps: float) -> int:
    """Return the number of frames between the samples that are compared."""
    return max(1, min(frame_count // MIN_SAMPLE_COUNT, int(MAX_SAMPLE_INTERVAL * fps)))


def compute_signing_score(arms: np.ndarray, interval: float) -> float:
    """Return the fraction of the time in which a wrist moves. Frames are `interval` seconds apart.

    Wrists are relative to the neck, so walking and camera motion do not count.
    """
    reference = compute_neck_and_shoulder_width(arms[:, :2])
    if not reference or len(arms) < 2:
        return 0.0
    stride = max(1, min(round(DISPLACEMENT_SECONDS / interval), len(arms) // 2))
    wrists = (arms[:, 2:] - arms[:, :2].mean(1, keepdims=True)) / reference[1]
    steps = np.nan_to_num(np.linalg.norm(wrists[stride:] - wrists[:-stride], axis=-1)).max(1)
    return float(np.interp(steps, (REST_DISPLACEMENT, SIGNING_DISPLACEMENT), (0, 1)).mean())


def compute_signing_space(arms: np.ndarray) -> Box:
    """Return the box that contains the head and the hands in all frames with shoulders."""
    reference = compute_neck_and_shoulder_width(arms[:, :2])
    assert reference, "arms must have both shoulders in some frame"
    width, necks, wrists = reference[1], arms[:, :2].mean(1), arms[:, 2:].reshape(-1, 2)
    low = np.concatenate([necks + SIGNING_SPACE[:2] * width, wrists - width / 2])
    high = np.concatenate([necks + SIGNING_SPACE[2:] * width, wrists + width / 2])
    return Box.from_edges(*np.nanmin(low, 0), *np.nanmax(high, 0))


def choose_signer(name: str, scores: Sequence[float], boxes: Sequence[Box]) -> int:
    """Return the index of the best score. Raise `SltError` if several people in `name` sign."""
    threshold = max(MIN_SIGNING_SCORE, AMBIGUITY_RATIO * max(scores))
    signers = sorted(box for box, score in zip(boxes, scores, strict=True) if score >= threshold)
    if len(signers) > 1:
        raise SltError(
            f"{name} shows {len(signers)} people who sign, in the boxes "
            f"{' and '.join(map(str, signers))} (x,y,width,height); give the signer's box in the "
            "table's box column, or as --box"
        )
    return int(np.argmax(scores))
