"""An upright rectangle in a frame, as the `box` column and the `--box` option give it."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from slt_fairseq.errors import SltError


class Box(NamedTuple):
    """In pixels from the top left corner of the upright frame, or in the units of keypoints."""

    x: float
    y: float
    width: float
    height: float

    @classmethod
    def from_edges(cls, left: float, top: float, right: float, bottom: float) -> Self:
        return cls(float(left), float(top), float(right - left), float(bottom - top))

    @classmethod
    def from_union(cls, boxes: Iterable[Box]) -> Self:
        lefts, tops, rights, bottoms = zip(*(box.edges for box in boxes), strict=True)
        return cls.from_edges(min(lefts), min(tops), max(rights), max(bottoms))

    @property
    def edges(self) -> tuple[float, float, float, float]:
        """Left, top, right and bottom."""
        return self.x, self.y, self.x + self.width, self.y + self.height

    def contains_point(self, point: Iterable[float]) -> bool:
        x, y = point
        return self.x <= x <= self.x + self.width and self.y <= y <= self.y + self.height

    def clamp_to_pixels(self, width: int, height: int) -> Box:
        """Round outwards to whole pixels, and keep at least one pixel of a frame of that size."""
        left, top, right, bottom = self.edges
        left = min(max(math.floor(left), 0), width - 1)
        top = min(max(math.floor(top), 0), height - 1)
        right = min(max(math.ceil(right), left + 1), width)
        return Box.from_edges(left, top, right, min(max(math.ceil(bottom), top + 1), height))

    def to_slices(self) -> tuple[slice, slice]:
        """Return the rows and the columns of a box of whole pixels."""
        left, top, right, bottom = map(int, self.edges)
        return slice(top, bottom), slice(left, right)

    def __str__(self) -> str:
        return ",".join(f"{value:g}" for value in self)


def parse_box(value: str | Iterable[float]) -> Box:
    """Parse four numbers, or a string of them that commas, semicolons or spaces separate."""
    try:
        parts = re.split(r"[\s,;]+", value.strip(" ()[]")) if isinstance(value, str) else value
        box = Box(*map(float, parts))
    except TypeError, ValueError:
        box = Box(0, 0, 0, 0)
    if not all(map(math.isfinite, box)) or min(box) < 0 or not box.width * box.height:
        raise SltError(
            "box must be x,y,width,height in pixels from the top left corner, such as "
            f"960,360,320,360, got {value!r:.60}"
        )
    return box
