"""Reads the worksheets of an .xlsx file as text. Import it only on use, since openpyxl is slow."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from slt_fairseq.errors import SltError
from slt_fairseq.text.limits import (
    MAX_DOCUMENT_MB,
    MAX_LINE_LENGTH,
    MAX_TABLE_MB,
    MAX_WORKBOOK_CELLS,
    MAX_WORKBOOK_COMPRESSION_RATIO,
    MAX_WORKSHEET_ROWS,
)

_FORMAT_LITERAL = re.compile(r'"[^"]*"|\\.|\[\$[^]]*]')  # text and locales in a number format


class Worksheet(NamedTuple):
    name: str
    rows: dict[int, list[str]]  # the rows with content, by row number
    errors: dict[int, dict[int, str]]  # why a cell has no value, by row number and column index


def read_worksheets(path: Path) -> list[Worksheet]:
    """Return the visible worksheets. A formula gives the value that was saved with it."""
    try:
        _check_uncompressed_size(path)
        with warnings.catch_warnings(action="ignore"):  # about features that openpyxl skips
            return _read_values(path)
    except SltError, PermissionError:
        raise
    except Exception as error:  # openpyxl raises many unrelated types for malformed files
        raise SltError(
            f"{path} is damaged or not an .xlsx workbook ({error}); save it again as .xlsx"
        ) from None


def _check_uncompressed_size(path: Path) -> None:
    """Check the declared sizes, beyond which `zipfile` decompresses nothing."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    limit = min(
        MAX_DOCUMENT_MB * 10**6, MAX_WORKBOOK_COMPRESSION_RATIO * path.stat().st_size + 10**6
    )
    if size > limit:
        raise SltError(
            f"{path} unpacks to {size / 1e6:,.0f} MB, and the limit for this workbook is "
            f"{limit / 1e6:,.0f} MB; save its table as UTF-8 .csv"
        )


def _read_values(path: Path) -> list[Worksheet]:
    sheets: dict[str, Worksheet] = {}
    valueless_cells = set()  # each is either blank or a formula that was never calculated
    character_count = 0
    for name, number, cells in _iterate_rows(path, data_only=True):
        sheet = sheets.setdefault(name, Worksheet(name, {}, {}))
        texts = [_format_cell(cell) for cell in cells]
        row_length = sum(map(len, texts))
        character_count += row_length  # a shared string is stored once for any number of cells
        if row_length > MAX_LINE_LENGTH or character_count > MAX_TABLE_MB * 10**6:
            raise SltError(
                f"{path}, sheet {name!r}, row {number}: over {MAX_LINE_LENGTH:,} characters in a "
                f"row or {MAX_TABLE_MB:,} MB in all; put one sentence a row"
            )
        if row_length:
            sheet.rows[number] = texts
        for index, cell in enumerate(cells):
            if cell.data_type == "e":
                sheet.errors.setdefault(number, {})[index] = (
                    f"is the error {cell.value}; correct the formula, or format the column as "
                    "text and enter the value again"
                )
            elif cell.value is None and cell.data_type == "n" and cell is not EMPTY_CELL:
                valueless_cells.add((name, number, index))
    for name, number, cells in _iterate_rows(path, data_only=False) if valueless_cells else ():
        for index, cell in enumerate(cells):
            if cell.data_type == "f" and (name, number, index) in valueless_cells:
                sheets[name].rows.setdefault(number, [""] * len(cells))[index] = "="
                sheets[name].errors.setdefault(number, {})[index] = (
                    "is a formula without a saved value; save the workbook from a spreadsheet "
                    "program, or store the cell as text"
                )
    return list(sheets.values())


def _iterate_rows(path: Path, *, data_only: bool) -> Iterator[tuple[str, int, tuple[Any, ...]]]:
    """Yield the sheet name, row number and cells of each stored row of the visible sheets."""
    cell_count = 0
    with (
        path.open("rb") as file,  # given a path, openpyxl would check its suffix
        closing(
            openpyxl.load_workbook(file, read_only=True, data_only=data_only, keep_links=False)
        ) as workbook,
    ):
        for sheet in (sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # some programs store a wrong range
            for number, cells in enumerate(sheet.iter_rows(), 1):
                cell_count += len(cells) or 1
                if cell_count > MAX_WORKBOOK_CELLS or number > MAX_WORKSHEET_ROWS:
                    raise SltError(
                        f"{path} has over {MAX_WORKBOOK_CELLS:,} cells or {MAX_WORKSHEET_ROWS:,} "
                        "rows, empty ones included; save its table as UTF-8 .csv"
                    )
                if cells:
                    yield sheet.title, number, cells


def _format_cell(cell: Any) -> str:
    match value := cell.value:
        case None:
            return ""
        case str():
            return unescape(value)  # Excel stores a carriage return as _x000D_
        case bool():
            return str(value).upper()
        case int() | float():
            return _format_number(value, cell.number_format)
        case time():
            since_midnight = datetime.combine(datetime.min, value) - datetime.min
            return _format_duration(since_midnight, cell.number_format)
        case timedelta():
            return _format_duration(value, cell.number_format)
        case _:
            return str(value).removesuffix(" 00:00:00")  # a date, in ISO 8601


def _format_number(value: float, number_format: str) -> str:
    """Return Excel's 15 significant digits, with the zeros of a format such as 0000."""
    if number_format.endswith("%"):
        return f"{100 * value:.15g}%"
    text = str(value) if isinstance(value, int) else f"{value:.15g}"
    return text.zfill(len(number_format)) if set(number_format) == {"0"} else text


def _format_duration(value: timedelta, number_format: str) -> str:
    """Return h:mm:ss.fff. Excel stores a typed 1:30 as hours and minutes; that stays 1:30."""
    sign = "-" if value < timedelta(0) else ""
    minutes, milliseconds = divmod(round(1000 * abs(value.total_seconds())), 60_000)
    text = f"{sign}{minutes // 60}:{minutes % 60:02d}"
    if milliseconds or "s" in _FORMAT_LITERAL.sub("", number_format).lower():
        text += f":{milliseconds / 1000:06.3f}".removesuffix(".000")
    return text
