"""ROUGE-L: an F-measure of the longest common subsequence of two token lists."""

from collections.abc import Sequence
from typing import Final, Literal

from rapidfuzz.distance import LCSseq

DEFAULT_BETA = 1.2  # as in COCO's caption scorer and SignJoey
MAX_BETA = 100
RATIO_BETA: Final = "P/R"  # each sentence's precision over its recall, as in TwoStream

Beta = float | Literal["P/R"]


def compute_rouge_l(hypothesis: Sequence[str], reference: Sequence[str], beta: Beta) -> float:
    """Return one sentence's score, from 0 to 1. Recall weighs `beta` times as much as precision."""
    lcs_length = LCSseq.similarity(hypothesis, reference)
    if not lcs_length:
        return 0.0
    precision, recall = lcs_length / len(hypothesis), lcs_length / len(reference)
    weight = (precision / recall if beta == RATIO_BETA else beta) ** 2
    return (1 + weight) * precision * recall / (recall + weight * precision)
