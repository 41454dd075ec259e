import csv
import random

import pytest

from slt_fairseq.corpus.manifest import MANIFEST_COLUMNS
from slt_fairseq.corpus.reader_types import RejectedClip
from slt_fairseq.llm.judge_scores import Rating
from slt_fairseq.pose.detection_rates import ClipDetectionRates
from slt_fairseq.sentences.audit import ClosestMatch
from slt_fairseq.signs.bank import SignInstance
from slt_fairseq.text.table import read_table, write_table

RNG = random.Random(0)
CELLS = ["=1+1", "+x", "--7E2sU6zP4_10", "@x", "'=1", "'tis", '"=1+1"', "a=b"]
CELLS += ["".join(RNG.choices("'=+-@a", k=RNG.randint(1, 4))) for _ in range(200)]


@pytest.mark.parametrize(
    "columns",
    [
        RejectedClip._fields,
        ClipDetectionRates._fields,
        ClosestMatch._fields,
        Rating._fields,
        ["gloss", "word", "other_gloss", "other_word", "likeness"],
    ],
)
def test_tables_for_spreadsheets_hold_no_formula_and_read_back_exactly(tmp_path, columns):
    path = tmp_path / "table.tsv"
    write_table(path, columns, ([cell] * len(columns) for cell in CELLS))
    imported_rows = csv.reader(path.read_text().splitlines(), delimiter="\t")
    assert not {cell[0] for row in imported_rows for cell in row} & set("=+-@")
    for ours in (True, False):
        assert [row[columns[0]] for row in read_table(path, columns, ours=ours)] == CELLS


@pytest.mark.parametrize(
    "columns",
    [(*MANIFEST_COLUMNS, "start", "end"), SignInstance._fields, ("id", "text"), ("gloss", "text")],
)
def test_tables_for_programs_are_verbatim(tmp_path, columns):
    path = tmp_path / "table.tsv"
    rows = [[cell] * len(columns) for cell in CELLS]
    write_table(path, columns, rows)
    assert path.read_text().splitlines()[1:] == ["\t".join(row) for row in rows]
    assert [row[columns[0]] for row in read_table(path, columns)] == CELLS
