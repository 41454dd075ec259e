"""Splits text in a script without spaces into units, one or more of which make a word."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median

import regex

from slt_fairseq.text.unspaced_scripts import UNSPACED_ALPHABETS

CONTEXT_LENGTH = 12  # code points
MAX_MEDIAN_WORD_LENGTH = 5  # grapheme clusters; longer runs are phrases, not separated words

CharacterSpan = tuple[int, int]

_ALPHABETIC_RUN = rf"[[{UNSPACED_ALPHABETS}]&&[\p{{L}}\p{{M}}]]+"
# A run of letters, a Tibetan syllable, a number, a Latin word, or any character but a separator.
_UNIT = regex.compile(
    rf"(?P<run>{_ALPHABETIC_RUN})|[\p{{Tibetan}}&&[\p{{L}}\p{{M}}]]+|[0-9A-Za-z]+"
    r"|[\p{Nd}--[0-9０-９]]+|[^\s\u200b\N{TIBETAN MARK INTERSYLLABIC TSHEG}]",
    regex.V1,
)
_GRAPHEME_CLUSTER = regex.compile(r"\X")


class Segmenter:
    """A Han character or a Tibetan syllable is a unit, but a Thai or Khmer letter is not.

    Unless the corpus separates its words, runs of such letters are split where the number of
    distinct letters that can follow or precede rises (Harris 1955).
    """

    def __init__(self, texts: Sequence[str]) -> None:
        matches = (match for text in set(texts) for match in _UNIT.finditer(text))
        runs = [_GRAPHEME_CLUSTER.findall(match[0]) for match in matches if match["run"]]
        self.infers_boundaries = bool(runs) and median(map(len, runs)) > MAX_MEDIAN_WORD_LENGTH
        self._forward = _SuccessorVariety(runs)
        self._backward = _SuccessorVariety([run[::-1] for run in runs])

    def find_units(self, text: str) -> Iterator[CharacterSpan]:
        for match in _UNIT.finditer(text):
            if not (match["run"] and self.infers_boundaries):
                yield match.span()
                continue
            clusters = list(_GRAPHEME_CLUSTER.finditer(text, *match.span()))
            run = [cluster[0] for cluster in clusters]
            boundary_indices = self._forward.find_variety_increases(run)
            boundary_indices |= {
                len(run) - index for index in self._backward.find_variety_increases(run[::-1])
            }
            starts = [clusters[index].start() for index in sorted({0, *boundary_indices})]
            yield from pairwise([*starts, match.end()])


class _SuccessorVariety:
    """Counts the distinct clusters that follow each context of `CONTEXT_LENGTH` code points."""

    def __init__(self, runs: Sequence[Sequence[str]]) -> None:
        self._successors: defaultdict[str, set[str]] = defaultdict(set)
        for run in runs:
            for index, cluster in enumerate([*run, ""]):
                self._successors[_get_context(run, index)].add(cluster)

    def find_variety_increases(self, run: Sequence[str]) -> set[int]:
        """Return the indices in `run` at which the variety is higher than at the index before."""
        varieties = [len(self._successors[_get_context(run, index)]) for index in range(len(run))]
        return {index for index in range(1, len(run)) if varieties[index] > varieties[index - 1]}


def _get_context(run: Sequence[str], index: int) -> str:
    return "".join(run[max(0, index - CONTEXT_LENGTH) : index])[-CONTEXT_LENGTH:]
