"""Tables in .xlsx workbooks, and files of other types that are given as tables."""

import datetime
import subprocess
import sys
import zipfile

import openpyxl
import pytest

from slt_fairseq.corpus.catalog import read_corpus
from slt_fairseq.corpus.manifest import read_box
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.corpus.readers.times import read_times
from slt_fairseq.errors import SltError
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import run_slt

SHEET_PART = "xl/worksheets/sheet1.xml"


def write_workbook(path, *sheets, hidden_indices=()):
    """Write each list of rows as a sheet. A cell is a value, or (value, number format)."""
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for index, rows in enumerate(sheets):
        sheet = workbook.create_sheet(f"S{index}")
        sheet.sheet_state = "hidden" if index in hidden_indices else "visible"
        for row_number, row in enumerate(rows, 1):
            for column_number, item in enumerate(row, 1):
                value, number_format = item if isinstance(item, tuple) else (item, None)
                cell = sheet.cell(row_number, column_number, value)
                cell.number_format = number_format or cell.number_format
    workbook.save(path)
    return path


def replace_sheet_xml(path, old, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts[SHEET_PART]
    parts[SHEET_PART] = parts[SHEET_PART].replace(old, new)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)


def test_a_box_cell_is_parsed_or_refused_with_its_row(tmp_path):
    cells = ["0,0,200,250", "1 2 30 40", (960_360_320_360, "#,##0"), "#REF!"]
    path = write_workbook(tmp_path / "a.xlsx", [["box"], *([cell] for cell in cells)])
    first, second, *invalid_rows = read_table(path, ["box"])
    assert [read_box(first), read_box(second)] == [(0, 0, 200, 250), (1, 2, 30, 40)]
    for row in invalid_rows:
        with pytest.raises(SltError) as error:
            read_box(row)
        assert str(error.value).count(row.location) == 1


def read_texts(path):
    return [row["text"] for row in read_table(path, ["text"])]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.xlsx"


def test_cell_types_become_text(path):
    expected_by_cell = {
        7.0: "7",
        (8, "0000"): "0008",
        "007": "007",
        0.1 + 0.2: "0.3",
        123456789012: "123456789012",
        (0.07, "0%"): "7%",
        False: "FALSE",
        datetime.date(2024, 3, 1): "2024-03-01",
        datetime.datetime(2024, 3, 1, 8, 30): "2024-03-01 08:30:00",
        ' "a",\tb_x000D_\nc ': '"a",\tb\r\nc',
        "'=1+1": "'=1+1",
    }
    write_workbook(path, [["text"], *([cell] for cell in expected_by_cell)])
    replace_sheet_xml(path, b"<v>7</v>", b"<v>7.0</v>")
    assert read_texts(path) == list(expected_by_cell.values())


def test_times_and_durations(path):
    seconds_by_cell = {
        1.255: 1.255,
        "0:02": 2,
        (datetime.time(0, 1, 2, 500_000), "mm:ss.0"): 62.5,
        datetime.time(0, 2): 120,
        datetime.timedelta(hours=25, milliseconds=40): 90_000.04,
        (datetime.time(1, 30), "h:mm"): 90,  # as Excel stores a typed 1:30
    }
    write_workbook(path, [["start", "end"], *([0, cell] for cell in seconds_by_cell)])
    times = read_times(list(read_table(path, ["end"])))
    assert times == [(0, seconds) for seconds in seconds_by_cell.values()]
    write_workbook(path, [["start", "end"], [], [0, datetime.date(2024, 5, 1)]])
    with pytest.raises(SltError, match="sheet 'S0', row 3: end is '2024-05-01'; write seconds"):
        read_times(list(read_table(path, ["end"])))


def test_the_only_visible_sheet_with_a_table_is_read(path):
    table = [["Title"], [], [None, " Text ", "ID", "x"], [None, "a"], [], [None, "b", 2, 3, "note"]]
    other_table = [["text"], ["c"]]
    write_workbook(path, [["Notes"]], [], [["text"]], table, other_table, hidden_indices=[4])
    assert [(row.line, row["id"], row["text"]) for row in read_table(path, ["text"])] == [
        (4, "", "a"),
        (6, "2", "b"),
    ]
    for sheets, cause in (
        ([table, other_table], r"several sheets \('S0', 'S1'\)"),
        ([[["id"], [1]]], "no column named text"),
        ([[]], "is empty"),
    ):
        with pytest.raises(SltError, match=cause):
            read_texts(write_workbook(path, *sheets))


def test_formulas_give_their_saved_values(path):
    write_workbook(path, [["text", "note"], ["=1+1", "#N/A"]])
    with pytest.raises(SltError, match="row 2: text is a formula without a saved value"):
        read_texts(path)
    replace_sheet_xml(path, b"</f><v></v>", b"</f><v>2</v>")
    assert read_texts(path) == ["2"]
    with pytest.raises(SltError, match="row 2: text is the error #NAME"):
        read_texts(write_workbook(path, [["text"], ["#NAME?"]]))


@pytest.mark.parametrize(
    ("rows_xml", "cause"),
    [
        (b" " * 5_000_000, "unpacks to 5 MB"),
        (b'<row><c r="XFD1"/></row>' * 20, "over 100,000 cells"),
        (b'<row r="2000000000"/>', "over 100,000 cells"),
        (b"<row", "is damaged"),
    ],
    ids=["zip_bomb", "wide", "long", "malformed"],
)
def test_oversized_and_damaged_workbooks(path, monkeypatch, rows_xml, cause):
    monkeypatch.setattr("slt_fairseq.text.workbook.MAX_WORKBOOK_CELLS", 100_000)
    write_workbook(path, [["text"], ["a"]])
    replace_sheet_xml(path, b"</sheetData>", rows_xml + b"</sheetData>")
    with pytest.raises(SltError, match=cause):
        read_texts(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1", "a.xls is a .xls file, which is not supported"),
        ("a.ods", b"PK\x03\x04", "a.ods is a .ods file, which is not supported"),
        ("a.xlsx", b"\xd0\xcf\x11\xe0\xa1", "has a password"),
        ("a.xlsx", b"PK\x03\x04", "is damaged"),
        ("a.pdf", b"%PDF-1.7\n%\xe2\xe3", "a.pdf is a .pdf file"),
        ("a.json", b'[{"media": "a.mp4", "text": "b"}]', "a.json is a .json file"),
        ("a.eaf", b"<ANNOTATION_DOCUMENT/>", "convert it with slt table"),
    ],
)
def test_unsupported_corpus_types_are_named(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SltError, match=cause):
        read_corpus(tmp_path / name, "custom", ReaderOptions())


def test_commands_treat_a_workbook_like_a_text_table(tmp_path, path, capsys):
    columns = ["id", "split", "gloss", "text"]
    rows = [[n, split, "A B", f"word {n}"] for n, split in enumerate(["train", "dev", "test"])]
    write_workbook(path, [columns, *rows])
    write_table(tmp_path / "table.tsv", columns, rows)
    results = []
    for table in (path, tmp_path / "table.tsv"):
        output = tmp_path / table.suffix[1:]
        run_slt("prepare", "--corpus", table, "--feats=gloss", "--lang=en", "--output", output)
        capsys.readouterr()
        run_slt("score", "--hyp", table, "--ref", tmp_path / "table.tsv")
        scores = capsys.readouterr().out
        results.append([scores, *(file.read_bytes() for file in sorted(output.glob("*.tsv")))])
    assert results[0] == results[1]


def test_text_tables_do_not_import_openpyxl(tmp_path):
    write_table(tmp_path / "a.tsv", ["text"], [["a"]])
    code = (
        "import sys, pathlib; from slt_fairseq.text.table import read_table; "
        "list(read_table(pathlib.Path(sys.argv[1]), ['text'])); sys.exit('openpyxl' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "a.tsv"], check=True)
