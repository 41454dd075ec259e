"""Reads a user's sign dictionary: a table with one row for each recording of an isolated sign."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip, read_box
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.corpus.readers.custom import resolve_media_path
from slt_fairseq.corpus.readers.times import check_unused_time_columns, read_times
from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.normalizer import TextNormalizer
from slt_fairseq.text.table import read_table

MAX_ENTRY_COUNT = 20_000
MAX_WORD_LENGTH = 100  # characters
ID_PREFIX = "dictionary:"

_COLUMNS = ("gloss", "media", "signer", "start", "end", "text", "box")


@dataclass(frozen=True)
class SignDictionary:
    entries: list[Clip]  # an entry's `text` is its word
    locations: dict[str, str]  # the file and line of each entry, by id
    new_words: dict[str, str]  # the word of each gloss that the training split lacks

    @classmethod
    def read(cls, table: Path, data: DataDirectory) -> Self:
        """Read `table`, and bring its glosses and words to the spelling of the training split."""
        if table.is_dir():
            raise SltError(f"{table} is a directory; a sign dictionary is a table of gloss, media")
        rows = list(read_table(table, ["gloss", "media"]))
        if not 0 < len(rows) <= MAX_ENTRY_COUNT:
            raise SltError(f"{table} has {len(rows):,} signs; expected 1 to {MAX_ENTRY_COUNT:,}")
        times = read_times(rows)
        if not any(start or end for start, end in times):
            check_unused_time_columns(rows, [c for c in rows[0].cells if c not in _COLUMNS])
        train = data.read_clips("train")
        spelling = _CorpusSpelling(train, data.lang)
        entries, locations = [], {}
        for number, (row, (start, end)) in enumerate(zip(rows, times, strict=True), 1):
            signer, gloss, text = (clean_text(row[name]) for name in ("signer", "gloss", "text"))
            if not (gloss and clean_text(row["media"])):
                raise row.build_error(f"{'media' if gloss else 'gloss'} is empty")
            if " " in gloss:
                raise row.build_error(
                    f"the gloss {gloss!r} has a space; write {gloss.replace(' ', '-')}"
                )
            gloss, word = spelling.spell_gloss(gloss), spelling.spell_word(gloss, text)
            if not 0 < len(word) <= MAX_WORD_LENGTH:
                raise row.build_error(
                    f"text must be the sign's word, of 1 to {MAX_WORD_LENGTH} characters"
                )
            entry_id, media = f"{ID_PREFIX}{number}", resolve_media_path(row, ReaderOptions())
            entries.append(
                Clip(entry_id, signer, gloss, word, media, start, end, box=read_box(row))
            )
            locations[entry_id] = row.location
        return cls(entries, locations, list_new_words(entries, spelling.glosses))


def read_new_words(table: Path | None, data: DataDirectory) -> dict[str, str]:
    """Return the word of each gloss of `table` that train lacks, and none without a `table`."""
    return SignDictionary.read(table, data).new_words if table else {}


def list_new_words(entries: Sequence[Clip], known_glosses: Mapping[str, object]) -> dict[str, str]:
    """Return the first word of each gloss of `entries` that is not in `known_glosses`."""
    words: dict[str, str] = {}
    for entry in entries:
        if entry.gloss not in known_glosses:
            words.setdefault(entry.gloss, entry.text)
    return words


class _CorpusSpelling:
    def __init__(self, train: Sequence[Clip], lang: str) -> None:
        self.glosses = Counter(gloss for clip in train for gloss in clip.gloss.split())
        self._glosses_by_key = _index_by_casefold(self.glosses)
        # A sentence's first word is left out, since its capital says nothing about the word.
        self._words_by_key = _index_by_casefold(
            Counter(word for clip in train for word in re.findall(r"\w+", clip.text)[1:])
        )
        self._is_uppercase = sum(clip.text.isupper() for clip in train) > len(train) / 2
        self._normalizer = TextNormalizer.from_sentences((clip.text for clip in train), lang)

    def spell_gloss(self, gloss: str) -> str:
        """Return the training gloss that differs from `gloss` at most in case, or else `gloss`."""
        return gloss if gloss in self.glosses else self._glosses_by_key.get(gloss.casefold(), gloss)

    def spell_word(self, gloss: str, text: str) -> str:
        """Return the normalised `text`, which defaults to `gloss` in the corpus's casing."""
        if not text:
            words = re.split("[-_]", gloss.replace("İ", "i").lower())
            text = " ".join(self._words_by_key.get(word.casefold(), word) for word in words)
        return self._normalizer.normalize(text.upper() if self._is_uppercase else text)


def _index_by_casefold(counts: Counter[str]) -> dict[str, str]:
    """Map each case-folded form to its most frequent spelling."""
    return {form.casefold(): form for form, _ in reversed(counts.most_common())}
