"""Unfiltered tables from an LLM or a plugin. The filters parse them as they parse a user's."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from slt_fairseq.text.table import write_table


def write_generated_table(
    path: Path, columns: Sequence[str], rows: Iterable[Sequence[str]]
) -> None:
    """Write `rows`, escaping a leading quotation mark with a space, which `read_table` strips."""
    escaped_rows = ([f" {cell}" if cell.startswith('"') else cell for cell in row] for row in rows)
    write_table(path, columns, escaped_rows)


def format_failure_counts(failures: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in failures.items())
