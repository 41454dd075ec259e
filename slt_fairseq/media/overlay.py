"""Draws the landmarks that models read over their source video."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from slt_fairseq.media.video_writer import write_video
from slt_fairseq.pose import layout
from slt_fairseq.pose.header import BODY_LIMBS, HAND_LIMBS
from slt_fairseq.pose.pose_track import PoseTrack

LEFT_COLOR = (255, 140, 0)  # orange
RIGHT_COLOR = (0, 200, 255)  # blue
CENTER_COLOR = (255, 255, 255)
MIN_HEIGHT, MAX_SIDE = 520, 1920  # small videos are enlarged, so that fingers are distinguishable


def write_overlay(
    path: Path,
    frames: Iterable[np.ndarray],
    track: PoseTrack,
    on_frame: Callable[[], object] = lambda: None,
) -> None:
    """Write an MP4 with square pixels, calling `on_frame` after each frame."""
    scale = min(max(1, MIN_HEIGHT / track.height), MAX_SIDE / max(track.width, track.height))
    width, height = (max(2, 2 * round(side * scale / 2)) for side in (track.width, track.height))
    points = track.to_landmarks().points * (width / track.width, height / track.height)
    limbs, colors = _build_limbs(), _build_point_colors()

    def draw_frames() -> Iterator[np.ndarray]:
        for pixels, skeleton in zip(frames, points, strict=True):
            image = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
            _draw_skeleton(image, skeleton, limbs, colors)
            yield np.asarray(image)
            on_frame()

    write_video(path, draw_frames(), track.fps)


def _draw_skeleton(
    image: Image.Image,
    points: np.ndarray,
    limbs: list[tuple[int, int]],
    colors: list[tuple[int, int, int]],
) -> None:
    draw = ImageDraw.Draw(image)
    thickness = max(1, round(image.height / 320))
    is_present = np.isfinite(points[:, 0])
    for a, b in limbs:
        if is_present[a] and is_present[b]:
            color = colors[a] if colors[a] == colors[b] else CENTER_COLOR
            draw.line(points[[a, b]].ravel().tolist(), color, thickness)
    for index in np.flatnonzero(is_present):
        radius = thickness * (0.75 if index >= layout.FACE.start else 1.25)
        draw.ellipse([*(points[index] - radius), *(points[index] + radius)], colors[index])


def _build_limbs() -> list[tuple[int, int]]:
    """Return the index pairs to connect. The head's points are not connected."""
    limbs = [(a, b) for a, b in BODY_LIMBS if min(a, b) >= layout.LEFT_SHOULDER]
    for part in (layout.LEFT_HAND, layout.RIGHT_HAND):
        limbs += [(part.start + a, part.start + b) for a, b in HAND_LIMBS]
    return limbs


def _build_point_colors() -> list[tuple[int, int, int]]:
    """Return each point's color, by its side."""
    # A left point precedes its right one in the body and hands, and follows it in the face mesh.
    rank = np.concatenate([np.arange(layout.FACE.start), -layout.FACE_MESH_INDICES])
    return [
        (CENTER_COLOR, LEFT_COLOR, RIGHT_COLOR)[side]
        for side in np.sign(rank[layout.MIRROR_INDICES] - rank)
    ]
