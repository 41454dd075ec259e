"""Renders a sample's preview as an animated SVG image, which plays without scripts."""

import base64
from collections.abc import Sequence
from io import BytesIO

import numpy as np
from PIL import Image

from slt_fairseq.errors import escape_control_characters
from slt_fairseq.report.preview import CANVAS_SIZE, POLYLINES_BY_CSS_CLASS, Preview
from slt_fairseq.report.samples import TimelineSegment
from slt_fairseq.report.templating import load_template

MAX_IMAGE_SIZE = 160  # larger frames are downscaled, since a notebook stores each one
_POSITIVE_COLOR, _NEGATIVE_COLOR = (215, 60, 45), (40, 115, 215)


def render_animation(preview: Preview, segments: Sequence[TimelineSegment]) -> str:
    """Return the data URI of a loop of `preview`, above a timeline of `segments`."""
    frame_count, images, paths = len(preview.frames), [], {}
    if preview.kind == "video":
        images = [_encode_frame(frame) for frame in preview.frames]
    elif preview.kind == "heat":
        images = [_encode_heat_map(preview.frames)]
    else:
        paths = {
            css_class: [_format_path(points, polylines) for points in preview.frames.tolist()]
            for css_class, polylines in POLYLINES_BY_CSS_CLASS.items()
        }
    svg = load_template("animation.svg").render(
        kind=preview.kind,
        frame_count=frame_count,
        duration=frame_count / preview.fps,
        canvas_size=CANVAS_SIZE,
        images=images,
        paths=paths,
        segments=[
            segment._replace(end=min(segment.end, frame_count))
            for segment in segments
            if segment.start < frame_count
        ],
    )
    # XML allows no control characters.
    return _format_data_uri("image/svg+xml", escape_control_characters(svg).encode())


def _format_path(points: list[list[int]], polylines: list[list[int]]) -> str:
    """Return SVG path data for one frame's `points`. A missing point interrupts its polyline."""
    commands = []
    for polyline in polylines:
        is_connected = False
        for x, y in (points[index] for index in polyline):
            if x:
                commands.append(f"L{x} {y}" if is_connected else f"M{x} {y}h0")
            is_connected = x > 0
    return "".join(commands) or "M0 0"


def _encode_frame(pixels: np.ndarray) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((MAX_IMAGE_SIZE, MAX_IMAGE_SIZE))
    return _encode_image(image, "jpeg")


def _encode_heat_map(levels: np.ndarray) -> str:
    """Return an image of the (T, rows) `levels`, with time on the x axis."""
    levels = levels.T[..., None].astype(int)
    colors = np.where(levels > 0, _POSITIVE_COLOR, _NEGATIVE_COLOR)
    pixels = np.concatenate([colors, 2 * np.abs(levels)], axis=-1).astype(np.uint8)
    return _encode_image(Image.fromarray(pixels), "png")


def _encode_image(image: Image.Image, image_format: str) -> str:
    image.save(content := BytesIO(), image_format)
    return _format_data_uri(f"image/{image_format}", content.getvalue())


def _format_data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
