"""Parses the `start` and `end` columns of a user's table, in any common number format."""

import math
import re
import unicodedata
from collections.abc import Sequence

from slt_fairseq.errors import SltError
from slt_fairseq.text.table import TableRow

TimeRange = tuple[float | None, float | None]
TIME_COLUMNS = ("start", "end")

_NULL_VALUES = {"na", "n/a", "nan", "null", "none"}  # in both columns, as R and databases export
_DECIMAL = re.compile(r"\+?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([ .,'])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"\+?[1-9]\d{0,2}([.,])\d{3}")
_TIMESTAMP = re.compile(r"(?:(\d{1,3}):(?=[0-5]?\d:))?(\d{1,5}):([0-5]\d)(?:[.,](\d+))?")
_DECIMAL_MARK = re.compile(r"([.,])\d+$")
_UNIT_SUFFIX = re.compile(r" ?(s|secs?|seconds?)$")

# Other names for times, and cells that hold a time or a range of times in any notation.
_TIME_AFFIX = r"(?:time(?:stamp|code)?|tc|ts?|frames?|point|ms|s|secs?|seconds|clip|segment)?"
_BOUNDARY_COLUMN = re.compile(
    rf"(?<![a-z]){_TIME_AFFIX}(?:start|begin|beginning|onset|offset|end|stop|finish){_TIME_AFFIX}(?![a-z])"
    rf"|^{_TIME_AFFIX}_?(?:from|to|in|out|until)[\W_]*{_TIME_AFFIX}\W*$|^(?:t|time)_?[012]$"
)
_RANGE_COLUMN = re.compile("time|segment|span|interval|range")
_ANY_TIME = r"\d[\d.,:;' hms]*|[.,]\d+"
_ANY_RANGE = rf"[\[(]?(?:{_ANY_TIME}) ?(?:-+>?|\u2013|to|, ) ?(?:{_ANY_TIME})[])]?"


def read_times(rows: Sequence[TableRow]) -> list[TimeRange]:
    """Return each row's start and end in seconds. None means that boundary of the media."""
    decimal_mark = _detect_decimal_mark(rows)
    times = []
    for row in rows:
        is_null = {_normalize_cell(row, name) for name in TIME_COLUMNS} <= _NULL_VALUES
        start, end = (
            _parse_seconds(row, c, decimal_mark) if row[c] and not is_null else None
            for c in TIME_COLUMNS
        )
        if end is not None and end <= (start or 0):
            raise row.build_error(f"end ({row['end']}) must be after start ({row['start'] or 0})")
        times.append((start, end))
    return times


def check_unused_time_columns(rows: Sequence[TableRow], columns: Sequence[str]) -> None:
    """Raise SltError if an ignored column holds times, since the clips would not be cut."""

    def has_matching_cell(column: str, pattern: str) -> bool:
        cells = (_normalize_cell(row, column) for row in rows)
        return any(re.fullmatch(pattern, cell) and re.search("[1-9]", cell) for cell in cells)

    time_columns = [
        column
        for column in columns
        if (_BOUNDARY_COLUMN.search(column) and has_matching_cell(column, _ANY_TIME))
        or (_RANGE_COLUMN.search(column) and has_matching_cell(column, _ANY_RANGE))
    ]
    if time_columns:
        raise SltError(
            f"{rows[0].path}: the times under {' and '.join(time_columns)} seem to cut the media; "
            "give them in seconds, in columns named start and end. If the clips are cut already, "
            "remove those columns, or rename them to note1 and note2"
        )


def _normalize_cell(row: TableRow, column: str) -> str:
    cell = unicodedata.normalize("NFKC", row.cells.get(column, ""))
    return _UNIT_SUFFIX.sub("", " ".join(cell.lower().split()))


def _detect_decimal_mark(rows: Sequence[TableRow]) -> str:
    """Return the decimal mark for numbers such as 1,250 and 1.250, or "" if both marks occur."""
    cells = (_normalize_cell(row, column) for row in rows for column in TIME_COLUMNS)
    matches = (
        _DECIMAL_MARK.search(cell) for cell in cells if not _AMBIGUOUS_NUMBER.fullmatch(cell)
    )
    marks = {match[1] for match in matches if match}
    if not marks and rows[0].delimiter == ";":  # as spreadsheets with a decimal comma save
        marks = {"," if any("," in row[name] for row in rows for name in TIME_COLUMNS) else "."}
    return "" if len(marks) > 1 else next(iter(marks), ".")


def _parse_seconds(row: TableRow, column: str, decimal_mark: str) -> float:
    cell = _normalize_cell(row, column)
    if (match := _AMBIGUOUS_NUMBER.fullmatch(cell)) and match[1] != decimal_mark:
        integer_part, fraction_digits = cell.split(match[1])
        raise row.build_error(
            f"{column} is {cell}, which may be a decimal or thousands; write "
            f"{integer_part}{fraction_digits} or {cell}0"
        )
    seconds = math.nan
    if _DECIMAL.fullmatch(cell):
        seconds = float(cell.replace(",", "."))
    elif match := _GROUPED_NUMBER.fullmatch(cell):
        seconds = float(cell.replace(match[1], "").replace(",", "."))
    elif match := _TIMESTAMP.fullmatch(cell):
        hours, minutes, integer_part, fraction = match.groups("0")
        seconds = float(f"{int(hours) * 3600 + int(minutes) * 60 + int(integer_part)}.{fraction}")
    if not math.isfinite(seconds):
        raise row.build_error(
            f"{column} is {row[column]!r}; write seconds from 0 up, such as 12.5 or 0:00:12.5, "
            "or leave it empty"
        )
    return seconds
