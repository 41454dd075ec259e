"""Detects how a subtitle file marks its sentences, and joins its cues accordingly."""

import re
from enum import Enum
from itertools import pairwise

import regex

from slt_fairseq.annotations.cue_processing import join_lines
from slt_fairseq.annotations.cues import Cue

MAX_PAUSE_MS, MAX_SENTENCE_MS = 2000, 30_000  # for joining cues

# In a punctuated file, either this fraction of cues ends a sentence or sentences are this short.
MIN_PUNCTUATED_FRACTION, MAX_MEAN_SENTENCE_MS = 0.1, 15_000
# Without letter case, each full stop may account for this many unmarked cues, or this duration.
MAX_CUES_PER_FULL_STOP, MAX_MS_PER_FULL_STOP = 4, 6000
# By which capitals must be more frequent at the start of cues than in other words.
MIN_CAPITAL_RATE_EXCESS = 0.2

_FULL_STOPS = "。．｡۔।॥։።។៕။།༎"  # and ".", which has other uses too
_CLOSING_MARKS = r"""[ "'”“’»«)」』]*$"""
# In Greek, a semicolon is the question mark.
_SENTENCE_END = regex.compile(rf"([.!?…！？؟፧{_FULL_STOPS}]|\p{{Greek}} ?;){_CLOSING_MARKS}")
_FULL_STOP = re.compile(rf"(?<!\.)\.(?![.\w])|[{_FULL_STOPS}]")
_FINAL_FULL_STOP = re.compile(f"(?:{_FULL_STOP.pattern}){_CLOSING_MARKS}")
_FINAL_COMMA = re.compile("[,，、،፣၊]$")
_WORD = regex.compile(r"\w+")


class BoundaryStyle(Enum):
    """What separates two sentences. The value is the note for the user."""

    PUNCTUATION = ""
    CAPITAL = "No punctuation to join cues by, so a cue with a capital letter starts a row"
    CUE = "No punctuation to join cues by, so each is a row"


def detect_boundary_style(cues: list[Cue]) -> BoundaryStyle:
    """Return PUNCTUATION only if statements have marks too, and not just questions.

    Each of `cues` has one line, as `extract_speech_cues` returns them.
    """
    texts = [cue.lines[0] for cue in cues]
    end_count = sum(bool(_SENTENCE_END.search(text)) for text in texts)
    has_frequent_marks = (
        end_count >= MIN_PUNCTUATED_FRACTION * len(cues)
        or _sum_durations(cues) <= MAX_MEAN_SENTENCE_MS * end_count
    )
    capital_count = sum(map(_starts_with_capital, texts))
    cased_count = capital_count + sum(map(_starts_with_lowercase, texts))
    if not capital_count or 2 * cased_count < len(texts):
        is_punctuated = has_frequent_marks and _has_frequent_full_stops(cues)
        return BoundaryStyle.PUNCTUATION if is_punctuated else BoundaryStyle.CUE

    # Names and German nouns have capitals anywhere. Any excess of capitals starts sentences.
    inner_words = [word for text in texts for word in _WORD.findall(text)[1:]]
    base_rate = sum(word.istitle() for word in inner_words) / max(len(inner_words), 1)
    unmarked_start_count = sum(
        _starts_with_capital(after) - base_rate
        for before, after in pairwise(texts)
        if _is_unmarked(before)
    )
    full_stop_count = sum(bool(_FINAL_FULL_STOP.search(text)) for text in texts)
    # Some punctuated files start every cue with a capital. Their last cue has a mark.
    max_start_count = full_stop_count * (1 if _is_unmarked(texts[-1]) else 2)
    if has_frequent_marks and full_stop_count and unmarked_start_count <= max_start_count:
        return BoundaryStyle.PUNCTUATION
    if capital_count / cased_count - base_rate >= MIN_CAPITAL_RATE_EXCESS:
        return BoundaryStyle.CAPITAL
    return BoundaryStyle.CUE


def join_sentences(cues: list[Cue], style: BoundaryStyle) -> list[Cue]:
    """Join each cue to the previous one, if it continues that cue's sentence."""
    joined: list[Cue] = []
    for cue in cues:
        if joined and _is_continuation(previous_cue := joined[-1], cue, style):
            joined[-1] = Cue(
                previous_cue.start,
                max(previous_cue.end, cue.end),
                [join_lines([*previous_cue.lines, *cue.lines])],
                previous_cue.voices + cue.voices,
            )
        else:
            joined.append(cue)
    return joined


def _is_continuation(previous_cue: Cue, cue: Cue, style: BoundaryStyle) -> bool:
    if (
        cue.start - previous_cue.end > MAX_PAUSE_MS
        or cue.end - previous_cue.start > MAX_SENTENCE_MS
    ):
        return False
    if previous_cue.voices and cue.voices and previous_cue.voices[-1] != cue.voices[0]:
        return False
    before, after = previous_cue.lines[-1], cue.lines[0]
    if _SENTENCE_END.search(before):
        # A dot before a lowercase letter ends an abbreviation or an ellipsis, in cased text.
        is_continued = after.lstrip(".… ")[:1].islower() and not before.islower()
        return style is not BoundaryStyle.CUE and before.endswith((".", "…")) and is_continued
    return (
        style is BoundaryStyle.PUNCTUATION
        or bool(_FINAL_COMMA.search(before))
        or (style is BoundaryStyle.CAPITAL and _starts_with_lowercase(after))
    )


def _has_frequent_full_stops(cues: list[Cue]) -> bool:
    full_stop_count = sum(len(_FULL_STOP.findall(cue.lines[0])) for cue in cues)
    unmarked_cues = [cue for cue in cues if _is_unmarked(cue.lines[0])]
    return (
        len(unmarked_cues) <= MAX_CUES_PER_FULL_STOP * full_stop_count
        or _sum_durations(unmarked_cues) <= MAX_MS_PER_FULL_STOP * full_stop_count
    )


def _sum_durations(cues: list[Cue]) -> int:
    return sum(cue.end - cue.start for cue in cues)


def _is_unmarked(text: str) -> bool:
    return not (_SENTENCE_END.search(text) or _FINAL_COMMA.search(text))


def _get_first_word(text: str) -> str:
    return match[0] if (match := _WORD.search(text)) else ""


def _starts_with_capital(text: str) -> bool:
    """Return False for text in capitals throughout, in which case carries no information."""
    return _get_first_word(text)[:1].isupper() and not text.isupper()


def _starts_with_lowercase(text: str) -> bool:
    word = _get_first_word(text)
    return word[:1].islower() and word.islower()  # not iPhone, 3rd
