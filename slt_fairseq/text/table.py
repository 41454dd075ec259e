"""Reads and writes tables: the package's unquoted TSV files, and users' text or .xlsx ones."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.files import write_atomically
from slt_fairseq.text.formula_escaping import escape_formula, is_escaped_table, unescape_formula
from slt_fairseq.text.limits import MAX_LINE_LENGTH, MAX_TABLE_MB, check_file_size

DELIMITERS = "\t,;|"
HEADER_SEARCH_LINES = 20
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")

_TEXT_SUFFIXES = ("", ".tsv", ".csv", ".tab", ".psv", ".txt", ".md")
_ZIP_MAGIC, _OLE_MAGIC = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_SAVE_HINT = "save the table as .xlsx, or as UTF-8 .tsv or .csv"

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_FIELD_BREAK = re.compile("[\t\r\n]")
_UNDECODABLE_BYTE = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class TableRow:
    """A row's cells by lower-case column name. An absent column reads as empty."""

    path: Path
    line: int
    cells: dict[str, str]
    delimiter: str = "\t"
    sheet: str = ""  # in a workbook, where `line` is the row number
    errors: dict[str, str] = field(default_factory=dict)  # why a column has no value

    def __getitem__(self, column: str) -> str:
        if column in self.errors:  # raised only here, so that ignored columns may have errors
            raise self.build_error(f"{column} {self.errors[column]}")
        return self.cells.get(column, "")

    @property
    def location(self) -> str:
        if self.sheet:
            return f"{self.path}, sheet {self.sheet!r}, row {self.line}"
        return f"{self.path}, line {self.line}"

    def build_error(self, cause: str) -> SltError:
        return SltError(f"{self.location}: {cause}")


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write unquoted TSV with a header, as fairseq's manifests are.

    Formulas are escaped in the tables that `formula_escaping` lists.
    """
    format_cell = escape_formula if is_escaped_table(columns) else str
    with (
        write_atomically(path) as partial,
        partial.open("w", encoding="utf-8", newline="\n") as file,
    ):
        file.write("\t".join(columns) + "\n")
        for row in rows:
            cells = [format_cell(str(cell)) for cell in row]
            if _FIELD_BREAK.search("".join(cells)):
                raise SltError(f"{path} cannot hold the tab or line break in {cells}")
            file.write("\t".join(cells) + "\n")


def read_table(
    path: Path, required_columns: Sequence[str], *, ours: bool = False
) -> Iterator[TableRow]:
    """Read a UTF-8 table or an .xlsx workbook whose header names the `required_columns`.

    Cells are separated by tabs, commas, semicolons or pipes. Lines above the header, blank rows
    and the spaces around cells are ignored. `ours` marks a file from `write_table`, in which
    quotation marks are always text.
    """
    if not ours and _is_workbook(path):
        return _read_workbook(path, required_columns)
    try:
        lines = read_lines(path)
    except SltError:
        _check_text_suffix(path)
        raise
    first, delimiter = _find_header(path, lines, required_columns)
    lines = lines[first:]
    if ours or (delimiter in "\t|" and not _uses_quoting(lines, delimiter)):
        records = enumerate((line.split(delimiter) for line in lines), first + 1)
        return _iterate_rows(path, records, delimiter)
    return _iterate_rows(path, _iterate_quoted_records(path, lines, delimiter, first), delimiter)


def read_pipe_separated(path: Path, columns: Sequence[str]) -> Iterator[TableRow]:
    """Read a corpus's list: these columns between pipes, unquoted, with or without a header."""
    if not path.exists():
        raise SltError(f"{path} is missing; restore it from the download")
    lines = enumerate(read_lines(path), 1)
    records = [(0, list(columns)), *((number, line.split("|")) for number, line in lines)]
    return _iterate_rows(path, iter(records), "|")


def read_lines(path: Path, megabytes: int = MAX_TABLE_MB) -> list[str]:
    check_file_size(path, megabytes)
    return list(iterate_lines(path))


def iterate_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a UTF-8 file of any size, with their line feeds."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if not line.isascii() and _UNDECODABLE_BYTE.search(line):
                raise SltError(f"{path}, line {number}: not UTF-8 text; save it as plain UTF-8")
            if len(line) > MAX_LINE_LENGTH and line[-1] != "\n":
                raise SltError(
                    f"{path}, line {number}: over {MAX_LINE_LENGTH:,} characters; "
                    "put one sentence a line"
                )
            yield line


def _is_workbook(path: Path) -> bool:
    """Return whether `path` is to be read as .xlsx. Raise SltError for other binary workbooks."""
    if not path.is_file():  # reading the start of a pipe would consume it
        return False
    with path.open("rb") as file:
        magic = file.read(len(_ZIP_MAGIC))
    if magic not in (_ZIP_MAGIC, _OLE_MAGIC):
        return False
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        _check_text_suffix(path)
    if magic == _OLE_MAGIC:
        raise SltError(f"{path} has a password or the old .xls format; {_SAVE_HINT}, without one")
    return True


def _check_text_suffix(path: Path) -> None:
    """Raise SltError with the file type, for a file that could not be read as a table."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOK_SUFFIXES:
        raise SltError(f"{path} is damaged or not an .xlsx workbook; {_SAVE_HINT}")
    if suffix not in _TEXT_SUFFIXES:
        fix = "convert it with slt table" if suffix in (".eaf", ".srt", ".vtt") else _SAVE_HINT
        raise SltError(f"{path} is a {suffix} file, which is not supported as a table; {fix}")


def _read_workbook(path: Path, required_columns: Sequence[str]) -> Iterator[TableRow]:
    """Read the only visible sheet that has the `required_columns` and rows under them."""
    from slt_fairseq.text.workbook import read_worksheets

    sheets = [sheet for sheet in read_worksheets(path) if sheet.rows]
    if not sheets:
        raise SltError(f"{path} is empty")
    missing = list(required_columns)
    tables: dict[str, list[TableRow]] = {}
    for sheet in sheets:
        for number, header in islice(sheet.rows.items(), HEADER_SEARCH_LINES):
            columns = list(map(_normalize_column_name, header))
            if absent_columns := [name for name in required_columns if name not in columns]:
                missing = min(missing, absent_columns, key=len)
                continue
            width = len(columns)  # cells beside the table are ignored, like unnamed columns
            records = (
                (n, (cells + [""] * width)[:width])
                for n, cells in sheet.rows.items()
                if n >= number
            )
            tables[sheet.name] = rows = []
            for row in _iterate_rows(path, records, "\t"):
                errors = sheet.errors.get(row.line, {}).items()
                named_errors = {columns[index]: cause for index, cause in errors if index < width}
                rows.append(replace(row, sheet=sheet.name, errors=named_errors))
            break
    if not tables:
        raise SltError(
            f"{path} has no column named {' or '.join(missing)}; one visible sheet needs a header "
            f"row with {', '.join(required_columns)}, each in its own cell"
        )
    if len(names := [repr(name) for name, rows in tables.items() if rows]) > 1:
        raise SltError(
            f"{path} has a table on several sheets ({format_truncated_list(names)}); put all rows "
            "on one sheet, or hide the others"
        )
    return chain.from_iterable(tables.values())


def _normalize_column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().strip('"').strip().lower())


def _find_header(path: Path, lines: list[str], required_columns: Sequence[str]) -> tuple[int, str]:
    """Return the index of the header line, and its delimiter."""
    missing = list(required_columns)
    for index, line in enumerate(lines[:HEADER_SEARCH_LINES]):
        for delimiter in DELIMITERS:
            names = {_normalize_column_name(cell) for cell in line.split(delimiter)}
            absent_columns = [column for column in required_columns if column not in names]
            if not absent_columns:
                return index, delimiter
            missing = min(missing, absent_columns, key=len)
    if not any(line.strip() for line in lines):
        raise SltError(f"{path} is empty")
    if len(missing) == len(required_columns):
        _check_text_suffix(path)
    raise SltError(
        f"{path} has no column named {' or '.join(missing)}; it needs a header row with "
        f"{', '.join(required_columns)}, separated by tabs, commas, semicolons or pipes"
    )


def _uses_quoting(lines: list[str], delimiter: str) -> bool:
    """Return whether a tab- or pipe-separated table uses CSV quoting.

    They are text if any stands outside a quoted cell, if a pair of them would span rows, or if
    a cell is quoted for no reason.
    """
    if lines[0].lstrip().startswith('"'):
        return True
    if not any('"' in line for line in lines):
        return False
    cell_character = f"[^{re.escape(delimiter)}\n]"
    quoted_cell = re.compile(f"(?<!{cell_character}){_QUOTED.pattern}(?!{cell_character})")
    text = "".join(lines)
    unquoted_text = quoted_cell.sub("", text)
    cells = quoted_cell.findall(text)
    # Excel quotes each cell with a comma, whatever the delimiter.
    quoted_characters = {
        '"',
        "\n",
        delimiter,
        *(mark for mark in ",;" if mark not in unquoted_text),
    }
    if '"' in unquoted_text or any({"\n", delimiter} <= set(cell) for cell in cells):
        return False
    return all(not cell or quoted_characters & set(cell) for cell in cells)


def _iterate_quoted_records(
    path: Path, lines: list[str], delimiter: str, skipped_count: int
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped_count + 1
    try:
        for cells in reader:
            first, *later = lines[line - skipped_count - 1 : reader.line_num]
            for number, text in enumerate(later, line + 1):
                if _are_separate_rows(first, text, delimiter, len(cells)):
                    raise SltError(
                        f"{path}, line {line}: a quotation mark opens a cell that swallows the row "
                        f"on line {number}; quote whole cells, double the marks inside them, and "
                        "keep each on one line"
                    )
            yield line, cells
            line = skipped_count + reader.line_num + 1
    except csv.Error as error:
        raise SltError(
            f"{path}, line {line}: broken quoting ({error}); put the whole cell in quotation "
            "marks and double those inside it"
        ) from None


def _are_separate_rows(first: str, later: str, delimiter: str, cell_count: int) -> bool:
    """Return whether two lines of one record would each be a complete row without quoting."""
    mark = re.escape(delimiter)
    prose = re.compile(rf"[^\d./{mark}]*({mark}\s[^{mark}]*)+")  # words, then spaced commas
    are_complete_rows = min(first.count(delimiter), later.count(delimiter)) + 1 >= cell_count
    return are_complete_rows and bool(prose.fullmatch(first) or not prose.fullmatch(later))


def _iterate_rows(
    path: Path, records: Iterator[tuple[int, list[str]]], delimiter: str
) -> Iterator[TableRow]:
    line, header = next(records)
    header = [cell.strip() for cell in header]
    columns = [_normalize_column_name(cell) for cell in header]
    for column in filter(None, columns):
        if columns.count(column) > 1:
            raise SltError(f"{path}, line {line}: two columns are named {column}")
    is_escaped = is_escaped_table(columns)
    for line, cells in records:
        cells = [cell.strip() for cell in cells]
        if is_escaped:
            cells = list(map(unescape_formula, cells))
        if not any(cells) or cells in (header, ["```"]):
            continue
        row = TableRow(path, line, dict(zip(columns, cells, strict=False)), delimiter)
        # Editors trim trailing tabs, so the last cell alone may be left out.
        if any(cells[len(columns) :]) or len(cells) < len(list(filter(None, columns))) - 1:
            hint = (
                f"; quote each cell that holds {delimiter!r}" if len(cells) > len(columns) else ""
            )
            raise row.build_error(
                f"{len(cells)} cells, but the table has {len(columns)} columns{hint}"
            )
        yield row
