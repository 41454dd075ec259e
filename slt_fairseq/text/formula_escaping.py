"""Escapes the cells that a spreadsheet program would evaluate, such as `=1+1` or the id `-x7`.

The header decides whether a table is escaped, for writing and reading alike, since it survives
renaming and editing. Tables that steps hash or other programs parse are never escaped.
"""

import re
from collections.abc import Iterable

# A table is escaped if it has all columns of one of these sets.
_IDENTIFYING_COLUMNS = (
    {"video", "media", "start", "end"},  # the output of slt table
    {"gloss", "start", "end", "unit"},  # its sign boundaries
    {"reason"},  # rejected.tsv, failed.tsv and unaligned.tsv
    {"left_hand", "right_hand"},  # detection.tsv
    {"train_bleu"},  # closest.tsv
    {"likeness"},  # stand_ins.tsv
    {"fluent_but_wrong"},  # judge.tsv
)
# Importers remove leading spaces and quotation marks. Matching `'` makes escaping reversible.
_FORMULA_START = re.compile(r"""['"\s]*[-=+@－＝＋＠]""")


def is_escaped_table(columns: Iterable[str]) -> bool:
    return any(map(set(columns).issuperset, _IDENTIFYING_COLUMNS))


def is_formula(cell: str) -> bool:
    return bool(_FORMULA_START.match(cell))


def escape_formula(cell: str) -> str:
    return f"'{cell}" if is_formula(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell.removeprefix("'") if is_formula(cell) else cell
