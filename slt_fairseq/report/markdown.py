"""Markdown that is also readable in a terminal. All input is plain text, and is escaped."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from slt_fairseq.errors import escape_control_characters

# An underscore inside a word is not markup.
_INLINE_MARKUP_PATTERN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")
# Matches the position before a character that would start a heading, a list or a rule.
_BLOCK_MARKUP_PATTERN = re.compile(r"^(?=[#+-])|^\d+(?=[.)](?: |$))")


class TextTable(NamedTuple):
    """Cells of plain text, for RESULTS.md or an HTML template."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def escape_markdown(text: str) -> str:
    return _INLINE_MARKUP_PATTERN.sub(r"\\\g<0>", escape_control_characters(" ".join(text.split())))


def format_bullet_list(items: Iterable[str]) -> str:
    return "\n".join(
        "- " + _BLOCK_MARKUP_PATTERN.sub(r"\g<0>\\", escape_markdown(item)) for item in items
    )


def format_markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [list(map(escape_markdown, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths, strict=True))} |" for row in cells)
