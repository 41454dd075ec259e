"""CTC forced alignment: assigns the steps of a clip to its glosses.

Without blanks, signs cover the whole clip (SignBT). With them, transitions lie between signs (Zuo
et al.).
"""

from collections.abc import Sequence
from itertools import groupby

import numba
import numpy as np

from slt_fairseq.text.vocabulary import BLANK


def compute_min_step_count(glosses: Sequence[int], blanks: bool) -> int:
    """Return the length of the shortest path. With `blanks`, one separates repeated glosses."""
    repeat_count = len(glosses) - len(list(groupby(glosses)))
    return len(glosses) + (repeat_count if blanks else 0)


def find_best_path(log_probs: np.ndarray, glosses: Sequence[int], blanks: bool) -> np.ndarray:
    """Return the most probable path through (T, V) `log_probs` that collapses to `glosses`.

    The path (T,) holds each step's index in `glosses`, or -1 for a blank.
    """
    path = _run_viterbi(log_probs, np.array(glosses, np.int64), blanks)
    if not len(path):
        raise ValueError(
            f"CTC alignment failed: no path for gloss_count={len(glosses)}, "
            f"step_count={len(log_probs)}, blanks={blanks}"
        )
    return path


def align_glosses(log_probs: np.ndarray, glosses: Sequence[int], blanks: bool) -> np.ndarray:
    """Return (U, 2) half-open step ranges, one per gloss: ordered, disjoint and non-empty."""
    ranges = _convert_path_to_ranges(find_best_path(log_probs, glosses, blanks), len(glosses))
    if blanks:
        _expand_ranges(ranges, np.array(glosses), log_probs[:, BLANK + 1 :].argmax(1) + BLANK + 1)
    else:
        _split_repeats_evenly(ranges, glosses)
    return ranges


def compute_confidences(
    log_probs: np.ndarray, glosses: Sequence[int], ranges: np.ndarray
) -> list[float]:
    """Return each gloss's fraction of the non-blank probability mass in its range."""
    probs = np.exp(log_probs)
    non_blank_probs = probs[:, BLANK + 1 :].sum(1).tolist()
    return [
        sum(probs[start:end, gloss].tolist()) / max(sum(non_blank_probs[start:end]), 1e-300)
        for gloss, (start, end) in zip(glosses, ranges.tolist(), strict=True)
    ]


@numba.njit(cache=True)
def _run_viterbi(log_probs: np.ndarray, glosses: np.ndarray, blanks: bool) -> np.ndarray:
    """Return the path of `find_best_path`, or an empty array if there is none.

    Gloss u is state 2u + 1, and the even states around it are blanks.
    """
    step_count, gloss_count = len(log_probs), len(glosses)
    if not step_count or not gloss_count:
        return np.empty(0, np.int64)
    min_log_prob = -1e30  # replaces log 0, so that reachable states outscore unreachable ones
    gloss_scores, blank_scores = np.full(gloss_count, -np.inf), np.full(gloss_count + 1, -np.inf)
    blank_scores[0] = 0.0  # the initial state
    backpointers = np.empty((step_count, 2 * gloss_count + 1), np.int8)
    for step in range(step_count):
        blank_log_prob = max(log_probs[step, BLANK], min_log_prob) if blanks else -np.inf
        previous_score = -np.inf  # the score of gloss u - 1 at the previous step
        for u in range(gloss_count + 1):
            from_blank = blank_scores[u]
            backpointers[step, 2 * u] = previous_score > from_blank
            blank_scores[u] = max(previous_score, from_blank) + blank_log_prob
            if u == gloss_count:
                break
            skip_score = -np.inf if blanks and glosses[u] == glosses[u - 1] else previous_score
            previous_score = gloss_scores[u]
            no_skip_score = max(previous_score, from_blank)
            backpointers[step, 2 * u + 1] = max(
                2 * (skip_score > no_skip_score), int(from_blank > previous_score)
            )
            gloss_scores[u] = max(no_skip_score, skip_score) + max(
                log_probs[step, glosses[u]], min_log_prob
            )

    if max(gloss_scores[-1], blank_scores[-1]) == -np.inf:
        return np.empty(0, np.int64)
    state = 2 * gloss_count - (gloss_scores[-1] > blank_scores[-1])
    path = np.empty(step_count, np.int64)
    for step in range(step_count - 1, -1, -1):
        path[step] = state // 2 if state % 2 else -1
        state -= backpointers[step, state]
    return path


@numba.njit(cache=True)
def _convert_path_to_ranges(path: np.ndarray, gloss_count: int) -> np.ndarray:
    """Return the (gloss_count, 2) half-open step range of each gloss in `path`."""
    ranges = np.zeros((gloss_count, 2), np.int64)
    for step, position in enumerate(path):
        if position >= 0:
            if not ranges[position, 1]:
                ranges[position, 0] = step
            ranges[position, 1] = step + 1
    return ranges


@numba.njit(cache=True)
def _expand_ranges(ranges: np.ndarray, glosses: np.ndarray, best_classes: np.ndarray) -> None:
    """Extend each range over adjacent steps whose best non-blank class is its gloss."""
    gloss_count = len(glosses)
    for gap in range(gloss_count + 1):
        low = ranges[gap - 1, 1] if gap > 0 else 0
        high = ranges[gap, 0] if gap < gloss_count else len(best_classes)
        end, start = low, high
        while gap > 0 and end < high and best_classes[end] == glosses[gap - 1]:
            end += 1
        while gap < gloss_count and start > low and best_classes[start - 1] == glosses[gap]:
            start -= 1
        if end > start:  # the ranges of a repeated gloss overlap
            end = start = (low + high) // 2
        if gap > 0:
            ranges[gap - 1, 1] = end
        if gap < gloss_count:
            ranges[gap, 0] = start


def _split_repeats_evenly(ranges: np.ndarray, glosses: Sequence[int]) -> None:
    """Split runs of one gloss evenly, since without blanks all their boundaries score equally."""
    run_start = 0
    for _, run in groupby(glosses):
        run_length = len(list(run))
        if run_length > 1:
            run_ranges = ranges[run_start : run_start + run_length]
            boundaries = (
                run_ranges[0, 0]
                + np.arange(run_length + 1) * (run_ranges[-1, 1] - run_ranges[0, 0]) // run_length
            )
            run_ranges[:, 0], run_ranges[:, 1] = boundaries[:-1], boundaries[1:]
        run_start += run_length
