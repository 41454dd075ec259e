"""Composites a signer and a presenter into the layouts of broadcasts."""

import cv2
import numpy as np

from slt_fairseq.corpus.box import Box


def animate_presenter(image, frame_count, head_center, head_radius):
    """Return frames of `image` in which the body sways, the head nods and the mouth opens.

    `head_center` (x, y) and `head_radius` are fractions of the image's width and height.
    """
    height, width = image.shape[:2]
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    center_x, center_y, radius = (
        head_center[0] * width,
        head_center[1] * height,
        head_radius * height,
    )
    head = np.exp(-((((x - center_x) ** 2 + (y - center_y) ** 2) / (1.6 * radius) ** 2) ** 2))
    jaw = np.exp(-((x - center_x) ** 2 + (y - center_y - 0.7 * radius) ** 2) / (0.3 * radius) ** 2)
    frames = []
    for index in range(frame_count):
        sway, nod, speech = np.sin(index * np.array([0.13, 0.31, 1.1])).tolist()
        map_x = x + radius * (0.04 * sway + 0.12 * nod * head)
        map_y = y + radius * (0.08 * sway * head + 0.12 * speech * jaw)
        frames.append(cv2.remap(image, map_x, map_y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE))
    return frames


def resize_to_height(frame, height):
    width = round(frame.shape[1] * height / frame.shape[0])
    return cv2.resize(frame, (width, height), interpolation=cv2.INTER_AREA)


def join_side_by_side(signer, presenter, side, height=360):
    """Return the frames, and the box of the signer, who is on the `side` "left" or "right"."""
    frames = []
    for pair in zip(signer, presenter, strict=False):
        own, other = (resize_to_height(frame, height) for frame in pair)
        frames.append(np.hstack([own, other] if side == "left" else [other, own]))
    return np.stack(frames), Box(0 if side == "left" else other.shape[1], 0, own.shape[1], height)


def paste_inset(signer, background, fraction, corner):
    """Return the frames, and the box of an inset of `fraction` of the height.

    `corner` is (0 or 1, 0 or 1), for left or right and top or bottom.
    """
    frames = np.stack(background[: len(signer)])
    height, width = frames.shape[1:3]
    insets = np.stack([resize_to_height(frame, round(fraction * height)) for frame in signer])
    size, margin = np.array(insets.shape[2:0:-1]), height // 40
    origin = margin + np.array(corner) * (np.array([width, height]) - size - 2 * margin)
    box = Box(*origin.tolist(), *size.tolist())
    frames[:, *box.to_slices()] = insets
    return frames, box


def compute_on_signer_rate(points, box):
    """Return the fraction of (T, 119, 2) frames whose nose and shoulders are all in `box`."""
    anchors = points[:, [0, 11, 12]]
    return float(((anchors >= box.edges[:2]) & (anchors <= box.edges[2:])).all((1, 2)).mean())
