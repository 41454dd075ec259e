"""Reads the signs that `slt discover` found, for display."""

from typing import NamedTuple

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.discovery.summary import (
    LEXICON_COLUMNS,
    LEXICON_FILE,
    WORD_SEPARATOR,
)
from slt_fairseq.signs.bank import SignInstance
from slt_fairseq.signs.spotted import read_spotted_signs
from slt_fairseq.text.table import read_table


class LexiconEntry(NamedTuple):
    words: list[str]
    occurrence_count: int
    confidence: float


class Lexicon(NamedTuple):
    entries: dict[str, LexiconEntry]  # by gloss
    spotted_signs: list[SignInstance]


def read_lexicon(data: DataDirectory) -> Lexicon | None:
    """Return the discovered signs of `data`, or None if it has none."""
    if not (data.path / LEXICON_FILE).exists():
        return None
    entries = {}
    try:
        for row in read_table(data.path / LEXICON_FILE, LEXICON_COLUMNS, ours=True):
            words = row["words"].split(WORD_SEPARATOR)
            entries[row["gloss"]] = LexiconEntry(words, int(row["count"]), float(row["confidence"]))
    except ValueError as error:
        raise row.build_error(str(error)) from None
    signs = read_spotted_signs(data)
    return Lexicon(entries, signs) if signs else None
