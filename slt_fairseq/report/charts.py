"""Axes and series styles for the charts that the templates draw."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

COLOR_COUNT, DASH_PATTERN_COUNT = 8, 4  # as many as page.css defines


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    @classmethod
    def from_values(cls, values: Iterable[float]) -> Self:
        """Return an axis of three to seven round ticks that enclose `values`."""
        low, *_, high = sorted([*values] * 2)
        span = high - low or abs(high) or 1
        power = 10 ** math.floor(math.log10(span / 5))
        step = next(n * power for n in (1, 2, 5, 10) if n * power >= span / 5)
        first = math.floor(low / step + 1e-9)
        last = max(math.ceil(high / step - 1e-9), first + 1)
        return cls([round(n * step, 10) for n in range(first, last + 1)])

    def project_value(self, value: float, start: float = 0, end: float = 100) -> float:
        """Return the coordinate of `value` on an axis that is drawn from `start` to `end`."""
        fraction = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(start + fraction * (end - start), 2)


def assign_css_classes(groups: Mapping[str, str]) -> dict[str, str]:
    """Return each series' CSS classes: a colour for its entry in `groups`, and a dash pattern."""
    names_by_group: dict[str, list[str]] = {}
    for name, group in groups.items():
        names_by_group.setdefault(group, []).append(name)
    return {
        name: f"colour{group_index % COLOR_COUNT} dash{index % DASH_PATTERN_COUNT}"
        for group_index, names in enumerate(names_by_group.values())
        for index, name in enumerate(names)
    }
