"""BLEU-4, chrF and WER of many resamples at once. sacreBLEU computes one per call."""

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

from slt_fairseq.metrics.scorer import BLEU_COUNT_KEYS, COUNT_KEYS
from slt_fairseq.metrics.wer import EditCounts


def compute_bleu(sums: np.ndarray, smooth: str) -> np.ndarray:
    """Score (..., columns) sums that start with the `BLEU_COUNT_KEYS`."""
    hyp_tokens, ref_tokens = sums[..., 0], sums[..., 1]
    matches, ngrams = np.split(sums[..., 2 : len(BLEU_COUNT_KEYS)], 2, axis=-1)
    has_match, constant = matches.any(-1), BLEU.SMOOTH_DEFAULTS[smooth] or 0
    if smooth == "add-k":
        added = constant * (np.arange(matches.shape[-1]) > 0)
        matches, ngrams = matches + added, ngrams + added
    else:
        unmatched = matches == 0
        substitute = 0.5 ** unmatched.cumsum(-1) if smooth == "exp" else constant
        matches = np.where(unmatched, substitute, matches)
    brevity_penalty = np.exp(np.minimum(0, 1 - _divide_or_zero(ref_tokens, hyp_tokens)))
    precision = _divide_or_zero(matches, ngrams).prod(-1) ** (1 / matches.shape[-1])
    return 100 * has_match * brevity_penalty * precision


def compute_chrf(sums: np.ndarray) -> np.ndarray:
    """Score (..., columns) sums of hypothesis, reference and matching n-grams, order by order."""
    hyp_ngrams, ref_ngrams, matches = (sums[..., offset::3] for offset in range(3))
    order_count = ((hyp_ngrams > 0) & (ref_ngrams > 0)).sum(-1)
    precision = _divide_or_zero(_divide_or_zero(matches, hyp_ngrams).sum(-1), order_count)
    recall = _divide_or_zero(_divide_or_zero(matches, ref_ngrams).sum(-1), order_count)
    weight = CHRF.BETA**2
    return 100 * _divide_or_zero((1 + weight) * precision * recall, weight * precision + recall)


def compute_wer(sums: np.ndarray) -> np.ndarray:
    """Score (..., columns) sums of the `COUNT_KEYS`."""
    substitutions, deletions, insertions, hyp_tokens = (
        sums[..., COUNT_KEYS.index(name)] for name in (*EditCounts._fields, "hyp_tokens")
    )
    edits = substitutions + deletions + insertions
    return 100 * _divide_or_zero(edits, hyp_tokens + deletions - insertions)


def _divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return the quotient, or 0 where `denominator` is 0."""
    return np.divide(
        numerator, denominator, out=np.zeros(np.shape(numerator)), where=denominator != 0
    )
