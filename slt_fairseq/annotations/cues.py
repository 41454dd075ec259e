"""Reads one SRT or WebVTT file as cues of plain text.

pysubs2 takes every line with two times for the start of a cue, and all else for the text of the
cue before: notes, identifiers and mistyped times too. So it receives only the cues.
"""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import pysubs2

from slt_fairseq.errors import SltError
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.limits import MAX_DOCUMENT_MB
from slt_fairseq.text.table import read_lines

_TIME = r"(?:(\d{1,2}):)?([0-5]?\d:[0-5]?\d[.,]\d{1,3})"
_TIMING = re.compile(rf"{_TIME} ?--> ?{_TIME}(?: .*)?")
_MALFORMED_TIMING = re.compile(r"-?\d+:\d++(.*-->|[:.,]\d.*->)|\d+:\d+:\d+\S* \W* ?\d+:\d+:\d+\S*$")
_VTT_METADATA_BLOCK = re.compile(r"(NOTE|STYLE|REGION|WEBVTT)( |$)")
_VOICE_TAG = re.compile(r"<v(?:\.[^ <>]*)? ([^<>]*)>")
# Karaoke times, ruby glosses and marks of writing direction.
_IGNORED_MARKUP = re.compile("<[0-9:.]+>|<rt>[^<]*(</rt>)?|&lrm;|&rlm;|[\u200e\u200f\u202a-\u202e]")
_AMBIGUOUS_CHARACTER = re.compile(r"(?<=\d):|<(?= (?! ?/? ?[ibus] ?>))")  # as a time, or as a tag
_ENTITY = re.compile(r"&#?\w{1,32};")


class Cue(NamedTuple):
    start: int  # milliseconds
    end: int
    lines: list[str]
    voices: list[str]


def read_cues(path: Path) -> list[Cue]:
    lines = [
        clean_text(_IGNORED_MARKUP.sub("", line))
        for line in read_lines(path, MAX_DOCUMENT_MB) or [""]
    ]
    blocks = list(_iterate_cue_blocks(path, lines))
    if not blocks and any(lines) and not _VTT_METADATA_BLOCK.match(next(filter(None, lines))):
        raise SltError(
            f"{path} has no line of times such as 00:00:01,000 --> 00:00:02,500; save it as SRT "
            "or WebVTT, in UTF-8"
        )
    srt_text = "".join(
        f"{timing}\n{_AMBIGUOUS_CHARACTER.sub(_escape_as_entity, body)}\n\n"
        for timing, body in blocks
    )
    cues = []
    for event, (_, body) in zip(pysubs2.SSAFile.from_string(srt_text, "srt"), blocks, strict=True):
        plain_text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), event.plaintext)
        cue_lines = list(filter(None, map(clean_text, plain_text.split("\n"))))
        cues.append(Cue(event.start, event.end, cue_lines, _VOICE_TAG.findall(body)))
    return cues


def _escape_as_entity(match: re.Match[str]) -> str:
    return f"&#{ord(match[0])};"


def _iterate_cue_blocks(path: Path, lines: list[str]) -> Iterator[tuple[str, str]]:
    """Yield each cue's timing line in SRT format, and its text on one line."""
    timings = {
        index: match for index, line in enumerate(lines) if (match := _TIMING.fullmatch(line))
    }
    for index, line in enumerate(lines):
        if index not in timings and _MALFORMED_TIMING.match(line):
            raise SltError(
                f"{path}, line {index + 1}: {line[:60]!r} is not a pair of times; write them as in "
                "00:00:01,000 --> 00:00:02,500"
            )
    is_vtt = path.suffix.lower() == ".vtt" or lines[0].startswith("WEBVTT")
    is_numbered = all(index and lines[index - 1].isdecimal() for index in timings)
    for (first, match), stop in zip(timings.items(), [*timings, len(lines)][1:], strict=True):
        body: list[str] = []
        for index in range(first + 1, stop):
            line, follows_blank_line = lines[index], not lines[index - 1]
            is_label = (follows_blank_line and (is_vtt or line.isdecimal())) or is_numbered
            if (index + 1 in timings and is_label) or (
                is_vtt and follows_blank_line and _VTT_METADATA_BLOCK.match(line)
            ):
                break
            if body and line and follows_blank_line and (is_vtt or line.isdecimal()):
                raise SltError(f"{path}, line {index + 1}: this cue has no times; add or remove it")
            body += filter(None, [line])
        yield "{}:{} --> {}:{}".format(*match.groups("0")), r"\N".join(body)
