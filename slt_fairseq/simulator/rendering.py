"""Renders a signer from noise-free landmarks, with strokes that are legible at 32 pixels.

Lengths are in shoulder widths, from between the shoulders, with y down.
"""

from collections.abc import Iterator, Sequence
from colorsys import hsv_to_rgb
from dataclasses import dataclass
from math import ceil

import numpy as np
from PIL import Image, ImageDraw

from slt_fairseq.simulator.seeds import create_keyed_rng
from slt_fairseq.simulator.skeleton import HANDS, WRISTS, BodyGeometry

# The square viewport. Its central 7/8 contains the head and nearly all of every sign.
VIEWPORT_CENTER, VIEWPORT_SIZE = (0.0, 0.08), 2.35
HAND_SCALE = 1.4  # magnification around the wrist

_MIN_CANVAS_SIZE = 192  # Pillow does not anti-alias, so frames are supersampled to this size
_FINGER_WIDTH, _OUTLINE_WIDTH, _SLEEVE_WIDTH = 0.08, 0.022, 0.2
_NOSE, _EYES, _MOUTH, _SHOULDERS, _ELBOWS, _HIPS = 0, (2, 5), (9, 10), (11, 12), (13, 14), (23, 24)
_PALM = (0, 1, 5, 9, 13, 17)
_DIGITS = [slice(first, first + 4) for first in (17, 13, 9, 5, 1)]  # the thumb is drawn last

Color = tuple[int, int, int]
Point = Sequence[float]


@dataclass(frozen=True)
class SignerPalette:
    """A signer's colours. Hands are the brightest, for contrast with everything else."""

    background: Color
    shirt: Color
    sleeves: Color
    hair: Color
    face: Color
    palms: Color
    fingers: Color
    outline: Color


def sample_palette(signer: str, seed: int) -> SignerPalette:
    rng = create_keyed_rng(seed, "look", signer)

    def build_shades(hue: float, saturation: float, *values: float) -> list[Color]:
        colors = (hsv_to_rgb(hue, saturation, value) for value in values)
        return [(round(255 * r), round(255 * g), round(255 * b)) for r, g, b in colors]

    background_value, shirt_value, skin_value = (
        rng.uniform(0.34, 0.46),
        rng.uniform(0.14, 0.22),
        rng.uniform(0.88, 1.0),
    )
    return SignerPalette(
        *build_shades(rng.uniform(0.3, 0.7), rng.uniform(0.15, 0.45), background_value),
        *build_shades(rng.random(), rng.uniform(0.3, 0.8), shirt_value, shirt_value + 0.09),
        *build_shades(0.08, 0.5, rng.uniform(0.08, 0.28)),
        *build_shades(
            rng.uniform(0.05, 0.09),
            rng.uniform(0.22, 0.45),
            0.6 * skin_value,
            0.86 * skin_value,
            skin_value,
            0.25,
        ),
    )


def render_frames(
    points: np.ndarray, geometry: BodyGeometry, palette: SignerPalette, size: int
) -> Iterator[np.ndarray]:
    """Yield RGB frames (size, size, 3) of landmarks (T, 75, 2), centred on `geometry`."""
    supersampling = max(2, ceil(_MIN_CANVAS_SIZE / size))
    unit = supersampling * size / VIEWPORT_SIZE
    points = (
        (points - geometry.center) / geometry.shoulder_width - VIEWPORT_CENTER + VIEWPORT_SIZE / 2
    ) * unit
    for hand, wrist in zip(HANDS, WRISTS, strict=True):
        points[:, hand] += (HAND_SCALE - 1) * (points[:, hand] - points[:, wrist, None])
    for frame in points:
        image = Image.new("RGB", (supersampling * size, supersampling * size), palette.background)
        _draw_signer(_Canvas(image, unit), list(map(tuple, frame.tolist())), palette)
        yield np.asarray(image.reduce(supersampling))


class _Canvas:
    """Takes positions in pixels, and sizes in shoulder widths of `unit` pixels."""

    def __init__(self, image: Image.Image, unit: float) -> None:
        self._draw, self._unit = ImageDraw.Draw(image), unit

    def draw_ellipse(
        self, center: Point, width: float, height: float, color: Color, y_offset: float = 0
    ) -> None:
        x, y = center[0], center[1] - y_offset * self._unit
        dx, dy = (width * self._unit - 1) / 2, (height * self._unit - 1) / 2
        self._draw.ellipse((x - dx, y - dy, x + dx, y + dy), color)

    def draw_polyline(self, path: Sequence[Point], width: float, color: Color) -> None:
        """Draw a line with round joints and ends."""
        self._draw.line(path, color, round(width * self._unit))
        for point in path:
            self.draw_ellipse(point, width, width, color)

    def draw_polygon(self, corners: Sequence[Point], margin: float, color: Color) -> None:
        """Draw a polygon, dilated by half of `margin`."""
        self._draw.polygon(corners, color)
        self.draw_polyline([*corners, corners[0]], margin, color)


def _draw_signer(canvas: _Canvas, points: Sequence[Point], palette: SignerPalette) -> None:
    """Draw back to front. The dominant hand is last, so it occludes the other."""
    nose = points[_NOSE]
    canvas.draw_ellipse(nose, 0.22, 0.5, palette.face, y_offset=-0.3)  # the neck
    canvas.draw_polygon(
        [points[index] for index in (*_SHOULDERS, *_HIPS[::-1])], _SLEEVE_WIDTH, palette.shirt
    )
    canvas.draw_ellipse(nose, 0.52, 0.56, palette.hair, y_offset=0.12)
    canvas.draw_ellipse(nose, 0.44, 0.56, palette.face, y_offset=0.01)
    for eye in _EYES:
        canvas.draw_ellipse(points[eye], 0.06, 0.05, palette.outline)
    canvas.draw_polyline([points[corner] for corner in _MOUTH], _OUTLINE_WIDTH, palette.outline)
    for arm in zip(_SHOULDERS, _ELBOWS, WRISTS, strict=True):
        canvas.draw_polyline([points[joint] for joint in arm], _SLEEVE_WIDTH, palette.sleeves)
    for hand in HANDS:
        _draw_hand(canvas, points[hand], palette)


def _draw_hand(canvas: _Canvas, points: Sequence[Point], palette: SignerPalette) -> None:
    palm, digits = [points[index] for index in _PALM], [points[digit] for digit in _DIGITS]
    for path in ([*palm, palm[0]], *digits):
        canvas.draw_polyline(path, _FINGER_WIDTH + 2 * _OUTLINE_WIDTH, palette.outline)
    canvas.draw_polygon(palm, _FINGER_WIDTH, palette.palms)
    for digit in digits:
        canvas.draw_polyline(digit, _FINGER_WIDTH, palette.fingers)
