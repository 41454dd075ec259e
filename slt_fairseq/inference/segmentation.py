"""Divides a scanned recording into sentences. Lengths and spans count `ACTIVITY_FPS` samples."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from slt_fairseq.inference import pauses
from slt_fairseq.inference.pauses import ACTIVITY_FPS, MotionActivity, Span

if TYPE_CHECKING:
    from slt_fairseq.inference.boundary_model import BoundaryModel

MIN_ABSENCE_SECONDS = 1.0  # without a person in view, which always ends a sentence
MIN_SENTENCE_SECONDS = 1.2  # of movement, if the corpus's durations are unknown
# A sentence's maximum length has this many candidate cuts, and a candidate sentence spans
# `CANDIDATE_LENGTHS` of their intervals.
CANDIDATE_CUT_COUNT, CANDIDATE_LENGTHS = 16, range(3, 13)


class Scan(NamedTuple):
    activity: MotionActivity
    components: np.ndarray  # (T, n) input of the boundary model; n is 0 without one


def find_sentences(
    scan: Scan, model: BoundaryModel, pause: float | None, max_length: int, *, is_short: bool
) -> list[Span]:
    """Return the sentences that `model` finds. A rest of `pause` seconds also ends one.

    Input that `is_short` may be a single clip, so the model cuts it only at the boundaries that
    reach its `cut_threshold`.
    """
    present, motion = scan.activity
    logits = model.compute_logits(scan.components)
    min_length = min(model.min_step_count, max_length // 5)
    if pause:
        regions = pauses.find_signing_regions(scan.activity, pause, min_length)
    else:
        regions = pauses.find_runs(present, MIN_ABSENCE_SECONDS)
    is_signing = present & (motion >= pauses.STATIC_MOTION_THRESHOLD) & (logits.gap < 0)
    sentences: list[Span] = []
    for region in regions:
        spans = [
            (start, end)
            for start, end in model.decode_spans(logits, region, max_length)
            if _measure_extent(is_signing[start:end]) >= max(1, min_length)
        ]
        if pause and not spans:
            spans = list(pauses.split_long_span(motion, *region, max_length))
        sentences += spans[:1]
        for span, score in zip(spans[1:], logits.compute_cut_scores(spans), strict=True):
            if is_short and score < model.cut_threshold:
                span = sentences.pop()[0], span[1]
            sentences.append(span)
    return sentences


def find_sentences_by_pauses(
    activity: MotionActivity,
    pause: float,
    max_length: int,
    score_span: Callable[[Span], float] | None = None,
) -> list[Span]:
    """Segment without a boundary model, at rests of `pause` seconds.

    A region over `max_length` is split by the translator's `score_span`, or else at motion minima.
    """
    min_length = min(round(MIN_SENTENCE_SECONDS * ACTIVITY_FPS), max_length // 5)
    sentences: list[Span] = []
    for start, end in pauses.find_signing_regions(activity, pause, min_length):
        if score_span and end - start > max_length >= CANDIDATE_CUT_COUNT:
            sentences += _split_by_score(start, end, max_length, score_span)
        else:
            sentences += pauses.split_long_span(activity.motion, start, end, max_length)
    return sentences


def _split_by_score(
    start: int, end: int, max_length: int, score_span: Callable[[Span], float]
) -> list[Span]:
    """Return the division of the region with the highest mean score per sample."""
    interval_count = math.ceil((end - start) * CANDIDATE_CUT_COUNT / max_length)
    cuts = np.linspace(start, end, interval_count + 1).round().astype(int).tolist()
    best = {0: (0.0, 0)}  # by cut index: the total score up to it, and the previous cut's index
    for last in range(CANDIDATE_LENGTHS[0], len(cuts)):
        best[last] = max(
            (
                best[first][0] + (cuts[last] - cuts[first]) * score_span((cuts[first], cuts[last])),
                first,
            )
            for length in CANDIDATE_LENGTHS
            if (first := last - length) in best
        )
    spans, last = [], interval_count
    while last:
        first = best[last][1]
        spans.append((cuts[first], cuts[last]))
        last = first
    return spans[::-1]


def _measure_extent(mask: np.ndarray) -> int:
    """Return the length from the first to the last true value of `mask`."""
    return len(np.trim_zeros(mask))
