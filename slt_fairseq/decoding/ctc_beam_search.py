"""CTC prefix beam search: the most probable gloss sequences, each summed over its paths."""

import heapq
import math

import numpy as np

from slt_fairseq.text.vocabulary import BLANK

Prefix = tuple[int, ...]
# The log-probabilities of a prefix's paths: all, those that end in a blank, and the others.
PrefixScores = tuple[float, float, float]
LOG_ZERO = -math.inf


def run_prefix_beam_search(log_probs: np.ndarray, beam_size: int) -> list[tuple[Prefix, float]]:
    """Return the best sequences for (T, V) `log_probs` and their log-probabilities, best first."""
    # These include a prefix's best extensions, since only its last gloss can score lower.
    candidate_count = min(beam_size + 1, log_probs.shape[1] - BLANK - 1)
    top_glosses = (
        np.argpartition(log_probs[:, BLANK + 1 :], -candidate_count)[:, -candidate_count:]
        + BLANK
        + 1
    )
    prefixes: dict[Prefix, PrefixScores] = {(): (0.0, 0.0, LOG_ZERO)}
    for step, glosses in zip(log_probs, top_glosses.tolist(), strict=True):
        candidates = {prefix: _update_prefix_scores(prefix, prefixes, step) for prefix in prefixes}
        threshold = min(candidates.values())[0] if len(candidates) == beam_size else LOG_ZERO
        ranked = sorted(((step.item(gloss), gloss) for gloss in glosses), reverse=True)
        for prefix, scores in prefixes.items():
            for log_prob, gloss in ranked:
                if scores[0] + log_prob <= threshold:  # all candidates in the beam score higher
                    break
                score = _get_extendable_score(gloss, prefix, scores) + log_prob
                candidates.setdefault((*prefix, gloss), (score, LOG_ZERO, score))
        best = heapq.nlargest(beam_size, candidates.items(), key=lambda item: item[1])
        prefixes = {prefix: scores for prefix, scores in best if scores[0] > LOG_ZERO}
    return [(prefix, scores[0]) for prefix, scores in prefixes.items()]


def _update_prefix_scores(
    prefix: Prefix, prefixes: dict[Prefix, PrefixScores], step: np.ndarray
) -> PrefixScores:
    """Return the scores, after `step`, of a prefix that is already in the beam."""
    total, _, non_blank_score = prefixes[prefix]
    if prefix:
        parent, last = prefix[:-1], prefix[-1]
        if parent in prefixes:
            non_blank_score = _add_log_probs(
                non_blank_score, _get_extendable_score(last, parent, prefixes[parent])
            )
        non_blank_score += step.item(last)
    blank_score = total + step.item(BLANK)
    return _add_log_probs(blank_score, non_blank_score), blank_score, non_blank_score


def _get_extendable_score(gloss: int, prefix: Prefix, scores: PrefixScores) -> float:
    """Return the score of the paths that `gloss` can extend. A repetition needs a blank."""
    return scores[1] if prefix and prefix[-1] == gloss else scores[0]


def _add_log_probs(first: float, second: float) -> float:
    low, high = sorted((first, second))
    return high if low == LOG_ZERO else high + math.log1p(math.exp(low - high))
