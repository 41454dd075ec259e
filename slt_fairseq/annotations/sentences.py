"""Timed sentences, the statistics of their import, and their tables."""

import csv
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from slt_fairseq.annotations.video_locator import compute_relative_path
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.formula_escaping import escape_formula, is_formula

TABLE_COLUMNS = ("id", "video", "signer", "gloss", "text", "start", "end", "media")
SIGN_TABLE_COLUMNS = ("id", "gloss", "start", "end", "unit")


class TimedSign(NamedTuple):
    gloss: str  # empty if the clip has no usable sign
    start: int  # milliseconds from the clip's start
    end: int


@dataclass(frozen=True)
class TimedSentence:
    source: Path = field(compare=False)  # the file that names its recording
    media: Path | None  # None only with a `clip_id`
    start: int  # milliseconds into the media
    end: int
    text: str
    signer: str = ""
    glosses: tuple[str, ...] = ()
    signs: tuple[TimedSign, ...] = field(default=(), compare=False)  # those that a person timed
    clip_id: str = ""  # in the corpus from which slt annotate wrote `source`
    is_moved: bool = False  # whether `start` differs from that clip's


class ImportStatistics:
    """The numbers of files, cues, sentences, glosses and timed signs that were read and dropped."""

    def __init__(self) -> None:
        self.read_counts: Counter[str] = Counter()
        self.dropped_counts: dict[str, Counter[str]] = defaultdict(Counter)  # by unit and reason
        self.notes: dict[str, list[str]] = defaultdict(list)  # the subjects of each message

    def record_dropped(self, unit: str, reason: str, count: int = 1) -> None:
        self.dropped_counts[unit][reason] += count

    def add_note(self, message: str, subject: str) -> None:
        self.notes[message].append(subject)

    def format_lines(self) -> list[str]:
        lines = [self._format_counts(unit) for unit in ("files", "cues", "sentences", "glosses")]
        for message, subjects in self.notes.items():
            lines.append(f"{message}: {format_truncated_list(list(dict.fromkeys(subjects)))}")
        return list(filter(None, [*lines, self._format_counts("signs")]))

    def _format_counts(self, unit: str) -> str:
        if not (read_count := self.read_counts[unit]):
            return ""
        dropped = self.dropped_counts[unit]
        line = f"kept {read_count - dropped.total():,} of {read_count:,} {unit}"
        reasons = ", ".join(f"{n:,} {reason}" for reason, n in dropped.items() if n)
        return f"{line}; dropped {reasons}" if reasons else line


def shift_and_deduplicate(
    sentences: Iterable[TimedSentence], offset_ms: int, statistics: ImportStatistics
) -> list[TimedSentence]:
    """Return the distinct sentences, shifted by `offset_ms` and sorted by recording and time."""
    kept: dict[TimedSentence, TimedSentence] = {}
    for sentence in sorted(sentences, key=lambda s: (s.source, s.start, s.end)):
        shifted = replace(
            sentence, start=max(0, sentence.start + offset_ms), end=sentence.end + offset_ms
        )
        if not sentence.clip_id and sentence.start + offset_ms < 0:
            statistics.record_dropped("signs", "in a truncated sentence", len(sentence.signs))
            shifted = replace(shifted, signs=())
        if shifted.end <= 0:
            statistics.record_dropped("sentences", "before the video's start")
        elif (first := kept.setdefault(shifted, shifted)) is not shifted:
            statistics.record_dropped("sentences", "listed twice")
            if not first.signs:
                kept[shifted] = shifted
            elif shifted.clip_id and shifted.signs not in ((), first.signs):
                raise _build_conflict_error(first, shifted)
            else:
                statistics.record_dropped("signs", "listed twice", len(shifted.signs))
    return list(kept.values())


def format_tables(sentences: list[TimedSentence], directory: Path) -> tuple[str, str]:
    """Return the corpus table, with paths from `directory`, and the table of sign boundaries.

    A sentence keeps its `clip_id`. If it was moved, it is a new clip in the corpus table, and its
    signs stay with the original clip, from whose start they are timed.
    """
    root = os.path.commonpath(list({sentence.source.parent for sentence in sentences}))
    paths = {
        m: compute_relative_path(m, directory) if m else "" for m in {s.media for s in sentences}
    }
    owners = _find_clip_id_owners(sentences)
    sentence_counts: Counter[str] = Counter()
    rows, sign_rows = [], []
    for s in sentences:
        video = clean_text(s.source.relative_to(root).with_suffix("").as_posix())
        sentence_counts[video] += 1
        if owners.get(s.clip_id) is s and not s.is_moved:
            name = s.clip_id
        else:
            name = f"{video}_{sentence_counts[video]:04d}"
            while name in owners:
                name += "_new"
        media = paths[s.media]
        media = f"./{media}" if is_formula(media) else media  # still a valid path
        times = _format_seconds(s.start, s.end)
        rows.append([name, video, s.signer, " ".join(s.glosses), s.text, *times, media])
        sign_rows += [
            [s.clip_id or name, gloss, *_format_seconds(start, end), "seconds"]
            for gloss, start, end in s.signs
        ]
    return _format_table(TABLE_COLUMNS, rows), _format_table(SIGN_TABLE_COLUMNS, sign_rows)


def _find_clip_id_owners(sentences: list[TimedSentence]) -> dict[str, TimedSentence]:
    """Return for each `clip_id` its sentence with signs, or else its first sentence."""
    owners: dict[str, TimedSentence] = {}
    for sentence in sorted((s for s in sentences if s.clip_id), key=lambda s: not s.signs):
        owner = owners.setdefault(sentence.clip_id, sentence)
        if owner is not sentence and sentence.signs:
            raise _build_conflict_error(owner, sentence)
    return owners


def _build_conflict_error(first: TimedSentence, second: TimedSentence) -> SltError:
    sources = " and ".join(dict.fromkeys(str(sentence.source) for sentence in (first, second)))
    return SltError(
        f"{sources}: clip {first.clip_id} has two different annotations; keep only one of them"
    )


def _format_seconds(*milliseconds: int) -> list[str]:
    return [f"{time / 1000:.3f}" for time in milliseconds]


def _format_table(columns: Iterable[str], rows: list[list[str]]) -> str:
    """Return tab-separated text with CSV quoting and escaped formulas."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(map(escape_formula, cells) for cells in rows)
    return text.getvalue()
