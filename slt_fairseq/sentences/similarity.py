"""The similarity of a paraphrase to its reference: four measures of Dal Bianco et al. (2026)."""

from collections import Counter
from typing import NamedTuple

from rapidfuzz.distance import Levenshtein

from slt_fairseq.text.unspaced_scripts import ZERO_WIDTH_SPACE


class SimilarityScores(NamedTuple):
    """Each score is in [0, 1]."""

    characters: float  # Jaccard of the sets, space included
    words: float  # Jaccard of the sets
    levenshtein: float  # 1 - edits / the longer text's characters
    trigrams: float  # Jaccard of the multisets of character trigrams

    @property
    def mean(self) -> float:
        return sum(self) / len(self)


def compute_similarity(first: str, second: str, unspaced: bool = False) -> SimilarityScores:
    """Compare texts, ignoring case and spacing. With `unspaced`, each character is a word."""
    texts = (text.lower().replace(ZERO_WIDTH_SPACE, " ") for text in (first, second))
    a, b = (("" if unspaced else " ").join(text.split()) for text in texts)
    return SimilarityScores(
        _compute_jaccard(set(a), set(b)),
        _compute_jaccard(set(a), set(b))
        if unspaced
        else _compute_jaccard(set(a.split()), set(b.split())),
        Levenshtein.normalized_similarity(a, b),
        _compute_trigram_jaccard(a, b),
    )


def _compute_jaccard(a: set[str], b: set[str]) -> float:
    return _compute_intersection_over_union(len(a & b), len(a) + len(b))


def _compute_trigram_jaccard(*texts: str) -> float:
    a, b = (Counter([text[index : index + 3] for index in range(len(text) - 2)]) for text in texts)
    return _compute_intersection_over_union(
        sum([min(a[key], b[key]) for key in a.keys() & b.keys()]), a.total() + b.total()
    )


def _compute_intersection_over_union(intersection_size: int, total_size: int) -> float:
    return intersection_size / (total_size - intersection_size) if intersection_size else 0.0
