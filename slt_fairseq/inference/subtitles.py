"""Formats sentences as SRT or WebVTT subtitles."""

import html
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, batched, pairwise

from pysubs2 import SSAEvent, SSAFile, make_time

from slt_fairseq.inference.line_breaking import break_lines
from slt_fairseq.inference.translation import TimedText

MAX_LINE_LENGTH, MAX_LINE_COUNT = 42, 2  # of a cue

# SRT has no escapes, and pysubs2 reads a backslash as one. An invisible word joiner breaks up
# any text that would be parsed as a tag, an escape or a timing line.
_MARKUP_PATTERN = re.compile(r"(?<=\\)|(?<=<)(?=[/A-Za-z])|(?<=\{)(?=\\|[A-Za-z]:)|(?<=--)(?=>)")


def format_subtitles(sentences: Iterable[TimedText], format_name: str) -> str:
    """Return a file with the cues of each non-empty sentence. `format_name` is srt or vtt."""
    file = SSAFile()
    for sentence in sentences:
        for start, end, lines in _iterate_cues(sentence):
            text = r"\N".join(_escape_markup(line, format_name) for line in lines)
            file.append(SSAEvent(make_time(s=start), make_time(s=end), text))
    return file.to_string(format_name, keep_ssa_tags=True)


def _iterate_cues(sentence: TimedText) -> Iterator[tuple[float, float, tuple[str, ...]]]:
    """Yield each cue's start, end and lines. Its duration is proportional to its length."""
    start, end, text = sentence
    cues = list(batched(break_lines(text, MAX_LINE_LENGTH), MAX_LINE_COUNT, strict=False))
    offsets = [0, *accumulate(sum(map(len, lines)) for lines in cues)]
    for lines, bounds in zip(cues, pairwise(offsets), strict=True):
        first, last = (start + (end - start) * offset / offsets[-1] for offset in bounds)
        yield first, last, lines


def _escape_markup(line: str, format_name: str) -> str:
    return _MARKUP_PATTERN.sub(
        "\u2060", html.escape(line, quote=False) if format_name == "vtt" else line
    )
