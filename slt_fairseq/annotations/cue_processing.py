"""Extracts the speech from subtitle cues."""

import re
from collections.abc import Iterable

import regex

from slt_fairseq.annotations.cues import Cue
from slt_fairseq.annotations.sentences import ImportStatistics
from slt_fairseq.text.cleaning import clean_text, compute_sentence_key
from slt_fairseq.text.unspaced_scripts import UNSPACED_SCRIPTS

MAX_ROLLING_GAP_MS = 100  # text that repeats within this gap is one rolling caption

_SOUND_DESCRIPTION = re.compile(r"\[[^\[\]]*\]|【[^【】]*】|[♪♫][^♪♫]*[♪♫]?")
_NON_SPEECH_LINE = re.compile(
    r"^[-–— ]*(\([^()]*\)|（[^（）]*）|\*[^*]*\*|# [^#]*#)$", re.MULTILINE
)
_BRACKETED = re.compile(r"^[-–— ]*\(([^()]*)\)", re.MULTILINE)
_SPEAKER_CHANGE = re.compile(r"^(>>+|[-–—](?!\d)) ?")
_SPEAKER_LABEL = re.compile(r"([^\W\d_][\w .'-]{1,24}): (.+)")
_UNSPACED = regex.compile(rf"[{UNSPACED_SCRIPTS}\u3000-\u30ff\uff01-\uff60\uffe0-\uffe6]+")


def extract_speech_cues(cues: Iterable[Cue], statistics: ImportStatistics) -> list[Cue]:
    """Return the cues in time order, each with its new speech as one line."""
    kept = []
    for cue in _deduplicate_rolling_cues(cues, statistics):
        text = _extract_speech(cue.lines)
        if compute_sentence_key(text):
            kept.append(cue._replace(lines=[text]))
        else:
            statistics.record_dropped("cues", "without speech")
    return kept


def _deduplicate_rolling_cues(cues: Iterable[Cue], statistics: ImportStatistics) -> list[Cue]:
    """Remove the lines that live and automatic captions repeat from the previous cue."""
    kept: list[Cue] = []
    visible_lines: list[str] = []
    for cue in sorted(cues, key=lambda cue: cue.start):
        if not cue.lines or cue.end <= cue.start:
            statistics.record_dropped("cues", "without duration" if cue.lines else "empty")
            continue
        is_rolling = kept and cue.start - kept[-1].end <= MAX_ROLLING_GAP_MS
        added_lines, visible_lines = (
            _get_added_lines(visible_lines, cue.lines) if is_rolling else cue.lines,
            cue.lines,
        )
        if added_lines:
            kept.append(cue._replace(lines=added_lines))
        else:
            kept[-1] = kept[-1]._replace(end=max(kept[-1].end, cue.end))
            statistics.record_dropped("cues", "repeated")
    return kept


def _get_added_lines(visible_lines: list[str], lines: list[str]) -> list[str]:
    """Return `lines` without a prefix that equals the last of `visible_lines`."""
    text = "\n".join(lines) + "\n"
    for first in range(len(visible_lines)):
        overlap = "\n".join(visible_lines[first:])
        if text.startswith((f"{overlap}\n", f"{overlap} ")):
            return text[len(overlap) + 1 :].splitlines()
    return lines


def _extract_speech(lines: list[str]) -> str:
    """Return the text without sound descriptions, lyrics, dialogue dashes and speaker labels."""
    text = _NON_SPEECH_LINE.sub("", _SOUND_DESCRIPTION.sub(" ", "\n".join(lines)))
    text = _BRACKETED.sub(lambda match: "" if match[1].isupper() else match[0], text)
    speech_lines = []
    for line in (_SPEAKER_CHANGE.sub("", clean_text(line)) for line in text.split("\n")):
        label = _SPEAKER_LABEL.fullmatch(line)
        speech_lines.append(
            label[2] if label and label[1].isupper() and not line.isupper() else line
        )
    return join_lines(speech_lines)


def join_lines(lines: list[str]) -> str:
    """Join with spaces, but not between characters of a script that has none."""
    text = ""
    for line in filter(None, lines):
        is_unspaced = _UNSPACED.fullmatch(text[-1:] + line[0])
        text += line if is_unspaced or not text else f" {line}"
    return text
