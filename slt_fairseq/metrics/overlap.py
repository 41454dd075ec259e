"""The best sentence BLEU-4 between a large pool of sentences and a small set of references.

Every pair is scored as `sacrebleu.sentence_bleu` scores it, with the pool's item as hypothesis.
An index of the references' n-grams gives one item's matches with all of them at once, and
the loops over all references are simple enough for the processor's vector instructions.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from slt_fairseq.metrics.ngrams import MAX_NGRAM_ORDER, NgramIndex, Tokens

NO_MATCH = -1  # the index of the closest item if none shares a token

_DECIMALS = 9  # scores that are mathematically equal then compare as equal
_LOG_TIE_TOLERANCE = 1e-12  # the same for their logarithms
_MIN_BLEU_FACTOR = 1e-300  # distinguishes the worst brevity penalty from no match
_COMMON_NGRAM_RATIO = 32  # an n-gram is common if more than one reference in this many holds it


class _InvertedIndex(NamedTuple):
    """Rows starts[g] to starts[g + 1] of `reference_indices` and `counts` locate n-gram g.

    For a common n-gram, row dense_rows[g] of `dense_counts` has the same data, which adds faster.
    """

    orders: np.ndarray  # (n-grams,), from 0
    starts: np.ndarray  # (n-grams + 1,)
    reference_indices: np.ndarray
    counts: np.ndarray  # of the n-gram in that reference
    dense_rows: np.ndarray  # (n-grams,), -1 for the rare ones
    dense_counts: np.ndarray  # (common n-grams, references) counts
    lengths: np.ndarray  # (references,)


class BleuOverlap:
    """Scores a pool in batches against one or more references, and stores one score per item.

    >>> overlap = BleuOverlap([("a", "b"), ("c",)])
    >>> overlap.add_items([("a", "x"), ("a", "b"), ("x",)])
    >>> overlap.item_scores.tolist(), overlap.reference_scores.tolist(), overlap.closest.tolist()
    ([50.0, 100.0, 0.0], [100.0, 0.0], [1, -1])
    """

    def __init__(self, references: Sequence[Tokens]) -> None:
        self.references = references
        self.closest = np.full(len(references), NO_MATCH)  # each one's first best item
        self.copies: Counter[Tokens] = Counter()  # the items that equal a reference
        self._reference_set = set(references)
        self._ngrams = NgramIndex(references)
        self._index = _build_index(references, self._ngrams)
        self._reference_log_scores = np.full(len(references), -np.inf)
        self._item_log_scores = [np.zeros(0)]

    def add_items(self, items: Sequence[Tokens]) -> None:
        self.copies.update(item for item in items if item in self._reference_set)
        ngram_ids, item_indices = self._ngrams.find_occurrences(items)
        lengths = _get_lengths(items)
        item_log_scores = _compare_items(
            ngram_ids,
            np.searchsorted(item_indices, np.arange(len(items) + 1)),
            lengths,
            np.argsort(lengths, kind="stable"),
            *self._index,
            sum(map(len, self._item_log_scores)),
            self._reference_log_scores,
            self.closest,
        )
        self._item_log_scores.append(item_log_scores)

    @property
    def item_scores(self) -> np.ndarray:
        """Each item's best score against any reference, from 0 to 100."""
        return _convert_log_to_percent(np.concatenate(self._item_log_scores))

    @property
    def reference_scores(self) -> np.ndarray:
        """The best score that any item has against each reference."""
        return _convert_log_to_percent(self._reference_log_scores)


def _build_index(references: Sequence[Tokens], ngrams: NgramIndex) -> _InvertedIndex:
    ngram_ids, reference_indices = ngrams.find_occurrences(references)
    pairs, counts = np.unique(ngram_ids * len(references) + reference_indices, return_counts=True)
    ngram_ids, reference_indices = np.divmod(pairs, len(references))
    starts = np.searchsorted(ngram_ids, np.arange(len(ngrams.orders) + 1))
    is_common = np.diff(starts) * _COMMON_NGRAM_RATIO > len(references)
    dense_rows, is_dense = np.where(is_common, is_common.cumsum() - 1, -1), is_common[ngram_ids]
    dense_counts = np.zeros((is_common.sum(), len(references)), np.int32)
    dense_counts[dense_rows[ngram_ids[is_dense]], reference_indices[is_dense]] = counts[is_dense]
    return _InvertedIndex(
        ngrams.orders,
        starts,
        reference_indices,
        counts,
        dense_rows,
        dense_counts,
        _get_lengths(references),
    )


def _get_lengths(sentences: Sequence[Tokens]) -> np.ndarray:
    return np.fromiter(map(len, sentences), np.int64)


def _convert_log_to_percent(logarithms: np.ndarray) -> np.ndarray:
    return (100 * np.exp(logarithms)).round(_DECIMALS)


@numba.njit(cache=True)
def _compare_items(
    ngrams: np.ndarray,
    item_starts: np.ndarray,
    item_lengths: np.ndarray,
    length_order: np.ndarray,
    orders: np.ndarray,
    starts: np.ndarray,
    reference_indices: np.ndarray,
    counts: np.ndarray,
    dense_rows: np.ndarray,
    dense_counts: np.ndarray,
    lengths: np.ndarray,
    first_item: int,
    reference_log_scores: np.ndarray,
    closest: np.ndarray,
) -> np.ndarray:
    """Return each item's best log BLEU. Update the last two arguments, which are (references,).

    A `power` is BLEU raised to the item's effective order, which takes no logarithm to compute.
    """
    item_log_scores = np.zeros(len(item_lengths))
    occurrence_counts = np.zeros(len(orders), np.int32)
    matches = np.zeros((MAX_NGRAM_ORDER, len(lengths)), np.int32)
    factors, thresholds = np.zeros(len(lengths)), np.zeros(len(lengths))
    powers = np.zeros(len(lengths))
    length = effective_order = -1
    for item in length_order:
        if item_lengths[item] != length:
            length = item_lengths[item]
            effective_order, totals = max(1, min(length, MAX_NGRAM_ORDER)), 1.0
            for order in range(min(length, MAX_NGRAM_ORDER)):
                totals *= length - order
            for reference in range(len(lengths)):
                brevity = min(0.0, 1 - lengths[reference] / max(length, 1))
                factors[reference] = max(
                    np.exp(effective_order * brevity) / totals, _MIN_BLEU_FACTOR
                )
                thresholds[reference] = _compute_power_threshold(
                    reference_log_scores[reference], effective_order
                )

        matches[:] = 0
        item_ngrams = ngrams[item_starts[item] : item_starts[item + 1]]
        for ngram in item_ngrams:
            occurrence_counts[ngram] += 1  # clipping: occurrence k needs a count of at least k
            order_matches, occurrence = matches[orders[ngram]], occurrence_counts[ngram]
            if dense_rows[ngram] >= 0:
                reference_counts = dense_counts[dense_rows[ngram]]
                for reference in range(len(reference_counts)):
                    order_matches[reference] += reference_counts[reference] >= occurrence
            else:
                for row in range(starts[ngram], starts[ngram + 1]):
                    order_matches[reference_indices[row]] += counts[row] >= occurrence
        for ngram in item_ngrams:
            occurrence_counts[ngram] = 0

        max_power, candidate_count = _compute_bleu_powers(
            matches, effective_order, factors, thresholds, powers
        )
        item_log_scores[item] = np.log(max_power) / effective_order
        for reference in range(len(lengths) if candidate_count else 0):
            if powers[reference] >= thresholds[reference]:
                score = np.log(powers[reference]) / effective_order
                # Of equally good items, the first one counts.
                margin = (
                    -_LOG_TIE_TOLERANCE
                    if first_item + item < closest[reference]
                    else _LOG_TIE_TOLERANCE
                )
                if score > reference_log_scores[reference] + margin:
                    reference_log_scores[reference], closest[reference] = score, first_item + item
                    thresholds[reference] = _compute_power_threshold(score, effective_order)
    return item_log_scores


@numba.njit(cache=True)
def _compute_power_threshold(log_bleu: float, effective_order: int) -> float:
    """Return a power just below that of `log_bleu`, and above that of no match."""
    return max(
        np.exp(effective_order * (log_bleu - 2 * _LOG_TIE_TOLERANCE)), _MIN_BLEU_FACTOR / 100
    )


@numba.njit(cache=True, fastmath=True)
def _compute_bleu_powers(
    matches: np.ndarray,
    effective_order: int,
    factors: np.ndarray,
    thresholds: np.ndarray,
    powers: np.ndarray,
) -> tuple[float, int]:
    """Fill `powers`. Return their maximum, and the number that reach their `thresholds`."""
    max_power, candidate_count = 0, 0
    for reference in range(len(powers)):
        product, smoothed = factors[reference] * matches[0, reference], 1.0
        for order in range(1, MAX_NGRAM_ORDER):
            count = matches[order, reference]
            # "exp" smoothing: half a match, then a quarter, then an eighth
            smoothed *= 0.5 if (count == 0) & (order < effective_order) else 1.0
            product *= count if count else smoothed if order < effective_order else 1.0
        powers[reference] = product
        candidate_count += product >= thresholds[reference]
    bits = powers.view(np.int64)  # ordered as the numbers are, and their maximum vectorises
    for reference in range(len(bits)):
        max_power = max(max_power, bits[reference])
    return np.int64(max_power).view(np.float64), candidate_count
