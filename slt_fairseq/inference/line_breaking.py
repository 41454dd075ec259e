"""Breaks text into lines of balanced length, in scripts with and without spaces."""

from itertools import accumulate

import regex

_SPACES = regex.compile(r"[^\S\u00a0\u2007\u202f]+")  # all but the no-break spaces
# By Unicode's line breaking classes: ideographs and kana, and Thai, Lao, Khmer and Burmese.
_UNSPACED = regex.compile(r"[\p{lb=ID}\p{lb=CJ}\p{lb=SA}]")
_NO_BREAK_BEFORE = regex.compile(
    r"[\p{lb=CL}\p{lb=CP}\p{lb=EX}\p{lb=IS}\p{lb=NS}\p{lb=CJ}\p{lb=IN}\p{Pf}\u0e30\u0e32\u0e46]"
)
_NO_BREAK_AFTER = regex.compile(r"[\p{lb=OP}\p{Pi}\p{Logical_Order_Exception}]")
_CLAUSE_END = regex.compile(r"[\p{Terminal_Punctuation}]")
# In squared characters of unused line length.
UNSPACED_BREAK_PENALTY, MID_CLAUSE_PENALTY = 100, 50


def break_lines(text: str, max_length: int) -> list[str]:
    """Return the fewest lines of up to `max_length` characters, as equal in length as possible.

    A word is split only if it exceeds `max_length`, and a grapheme cluster never.
    """
    text = _SPACES.sub(" ", text).strip(" ")
    clusters: list[str] = regex.findall(r"\X", text)
    offsets = [0, *accumulate(map(len, clusters))]
    # For the best lines up to each cluster: forced break count, line count, cost, previous break.
    states = [(0, 0, 0, 0)]
    for stop in range(1, len(offsets)):
        penalty = _get_break_penalty(*clusters[stop - 1 : stop + 1]) if clusters[stop:] else 0
        candidates: list[tuple[int, int, int, int]] = []
        for first in reversed(range(stop)):
            slack = max_length - len(text[offsets[first] : offsets[stop]].strip(" "))
            if slack < 0 and candidates:
                break
            forced_count, line_count, cost, _ = states[first]
            cost += slack**2 + (penalty or 0)
            candidates.append((forced_count + (penalty is None), line_count + 1, cost, first))
        states.append(min(candidates))
    lines, stop = [], len(clusters)
    while stop:
        first = states[stop][-1]
        lines.append(text[offsets[first] : offsets[stop]].strip(" "))
        stop = first
    return list(filter(None, reversed(lines)))


def _get_break_penalty(before: str, after: str) -> int | None:
    """Return the cost of a line break between two grapheme clusters, or None inside a word."""
    ends_clause = _CLAUSE_END.match(before)
    if after == " ":
        return 0 if ends_clause else MID_CLAUSE_PENALTY
    if _NO_BREAK_AFTER.match(before) or _NO_BREAK_BEFORE.match(after):
        return None
    if _UNSPACED.match(before) or _UNSPACED.match(after):
        return 0 if ends_clause else MID_CLAUSE_PENALTY + UNSPACED_BREAK_PENALTY
    return None
