"""Progress reporting: a bar on a terminal, and otherwise a periodic line on stderr."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from tqdm import tqdm

TERMINAL_FD_VARIABLE = "SLT_TERMINAL_FD"  # the terminal of a command whose output goes to a log
LOG_INTERVAL_SECONDS = 60.0


class ProgressReporter(Protocol):
    def update(self, n: int = 1, /) -> object: ...


def get_terminal_descriptor() -> int | None:
    """Return the file descriptor on which to draw bars, if there is one."""
    descriptor = int(os.environ.get(TERMINAL_FD_VARIABLE, 2))
    return descriptor if os.isatty(descriptor) else None


@contextmanager
def track_progress(label: str, total: int, unit: str) -> Iterator[ProgressReporter]:
    """Count up to `total` items of one `unit`, such as `clip`. The bar is erased at the end."""
    descriptor = get_terminal_descriptor()
    if descriptor is None:
        yield _LineReporter(label, total, unit)
        return
    columns, rows = os.get_terminal_size(descriptor)  # 0 if the terminal reports no size
    width, height = (columns or 80) - 1, rows or 24
    # A copy of the descriptor, which still works while a library's stderr is silenced.
    with (
        os.fdopen(os.dup(descriptor), "w") as file,
        tqdm(
            desc=label, total=total, unit=unit, file=file, leave=False, ncols=width, nrows=height
        ) as bar,
    ):
        yield bar


class _LineReporter:
    def __init__(self, label: str, total: int, unit: str) -> None:
        self._label, self._total = label, total
        self._plural_unit = unit + ("es" if unit.endswith(("s", "x", "ch", "sh")) else "s")
        self._completed_count = 0
        self._start_time = self._last_print_time = time.monotonic()

    def update(self, n: int = 1) -> None:
        self._completed_count += n
        now = time.monotonic()
        if (
            now - self._last_print_time >= LOG_INTERVAL_SECONDS
            and 0 < self._completed_count < self._total
        ):
            self._last_print_time = now
            remaining_seconds = (
                (now - self._start_time)
                * (self._total - self._completed_count)
                / self._completed_count
            )
            count = f"{self._completed_count:,} of {self._total:,} {self._plural_unit}"
            remaining_time = tqdm.format_interval(remaining_seconds)
            print(f"{self._label}: {count}, {remaining_time} left", file=sys.stderr)
