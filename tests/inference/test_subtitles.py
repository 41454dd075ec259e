"""Wrapping and splitting subtitle cues."""

import random
from itertools import pairwise

import pytest
import regex

from slt_fairseq.annotations.cues import read_cues
from slt_fairseq.inference.line_breaking import break_lines
from slt_fairseq.inference.subtitles import format_subtitles
from slt_fairseq.inference.translation import TimedText


@pytest.mark.parametrize(
    "expected",
    [
        [],
        ["x" * 20 + " " + "y" * 21],
        ["my mother wanted to read", "a book at home yesterday"],
        ["If it rains tomorrow,", "we will all stay at home"],
        ["x" * 25, "x" * 25],
    ],
)
def test_lines_are_balanced(expected):
    separator = "" if expected[1:] == expected[:1] else " "
    assert break_lines(separator.join(expected), 42) == expected


def test_unspaced_text_breaks_after_punctuation_and_not_before():
    expected = ["天" * 22 + "。", "气" * 26]
    assert break_lines("".join(expected), 42) == expected
    assert list(map(len, break_lines("天" * 50, 42))) == [25, 25]
    assert break_lines("天" * 42 + "。" + "气" * 41, 42)[1][0] != "。"


@pytest.mark.parametrize("seed", range(12))
def test_cues_keep_the_text_and_times_within_the_limits(tmp_path, seed):
    rng = random.Random(seed)
    units = [
        ["a ", "word ", "Donaudampfschifffahrt ", "R&D, ", "x" * 50 + " ", "e\u0301 "],
        [*"今日は晴れ、です。", "👨‍👩‍👧"],
        ["วันนี้", "อากาศ", "ดี", "เป็น", "น้ำ"],
    ][seed % 3]
    text, kind = "".join(rng.choices(units, k=rng.randint(1, 120))), ("srt", "vtt")[seed % 2]
    lines = break_lines(text, 42)
    clusters = [cluster for line in lines for cluster in regex.findall(r"\X", line)]
    assert [c for c in clusters if c != " "] == regex.findall(r"\X", text.replace(" ", ""))
    assert max(map(len, lines)) <= 42

    (tmp_path / f"a.{kind}").write_text(format_subtitles([TimedText(1, 21, text)], kind))
    cues = read_cues(tmp_path / f"a.{kind}")
    assert [len(cue.lines) for cue in cues] == [2] * (len(lines) // 2) + [1] * (len(lines) % 2)
    assert (cues[0].start, cues[-1].end) == (1000, 21000)
    assert all(first.start < first.end == second.start for first, second in pairwise(cues))
    expected_fraction = len("".join(lines[:2])) / len("".join(lines))
    assert cues[0].end - cues[0].start == pytest.approx(20000 * expected_fraction, abs=1)
