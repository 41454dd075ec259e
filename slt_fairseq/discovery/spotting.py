"""Locates the units of one sentence in its clip."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

# A step raises the score of a unit's segment if it exceeds both of these.
MIN_POSTERIOR = 0.4  # given the sentence
MIN_PEAK_FRACTION = 0.35  # of the unit's highest probability in the clip
PRIOR_EXPONENT = 0.5  # at 1, as in training, rare units spread over their neighbours
_MIN_PROBABILITY = 1e-6
_OCCUPIED_SCORE = -1e4


class Segment(NamedTuple):
    """One occurrence of a unit, from step `start` to step `end` (excluded) of its clip."""

    start: int
    end: int
    unit: int
    score: float  # the sum of its steps' log ratios to the two thresholds; 0 if inserted
    probability: float  # the mean of p(unit | window), which does not depend on the sentence


def spot_units(
    probabilities: np.ndarray,
    priors: np.ndarray,
    units: np.ndarray,
    is_required: np.ndarray | None = None,
) -> list[Segment]:
    """Return at most one segment for each item of `units`, disjoint and in temporal order.

    `probabilities` is (steps, classes) and `priors` (classes,); the last class is background.
    Segments are taken greedily, best first, as long as one has a positive score. A unit that is
    still missing is inserted at its most probable step if the (units,) mask `is_required` has it.
    """
    distinct, remaining = np.unique(units, return_counts=True)
    unit_probabilities = probabilities[:, distinct].astype(np.float64) + _MIN_PROBABILITY
    ratios = unit_probabilities / priors[distinct] ** PRIOR_EXPONENT
    posteriors = ratios / (ratios.sum(1, keepdims=True) + probabilities[:, -1:])
    smoothed = uniform_filter1d(unit_probabilities, 3, axis=0, mode="nearest")
    peak_fractions = unit_probabilities / smoothed.max(0)
    step_scores = np.log(np.minimum(posteriors / MIN_POSTERIOR, peak_fractions / MIN_PEAK_FRACTION))
    segments = []
    while remaining.any():
        sums = np.concatenate([np.zeros((1, len(distinct))), step_scores.cumsum(0)])
        scores_by_end = (sums - np.minimum.accumulate(sums)) * (remaining > 0)
        end, column = divmod(int(scores_by_end.argmax()), len(distinct))
        if (score := float(scores_by_end[end, column])) <= 0:
            break
        start, unit = int(sums[:end, column].argmin()), int(distinct[column])
        probability = float(probabilities[start:end, unit].mean())
        segments.append(Segment(start, end, unit, score, probability))
        step_scores[start:end] = _OCCUPIED_SCORE
        remaining[column] -= 1
    if is_required is not None:
        for unit in distinct.repeat(remaining * is_required[distinct]).tolist():
            segments = _insert_unit(segments, unit, probabilities)
    return sorted(segments)


def _insert_unit(segments: list[Segment], unit: int, probabilities: np.ndarray) -> list[Segment]:
    """Add a one-step segment of `unit`. A segment that holds the step keeps its better side."""
    scores = gaussian_filter1d(np.log(probabilities[:, unit] + _MIN_PROBABILITY), 0.8)
    for segment in segments:
        if segment.unit == unit:  # a repetition is not adjacent to the first occurrence
            scores[max(0, segment.start - 1) : segment.end + 1] = -np.inf
        elif segment.end - segment.start == 1:
            scores[segment.start] = -np.inf
    if scores[step := int(scores.argmax())] == -np.inf:
        return segments
    result = [Segment(step, step + 1, unit, 0.0, float(probabilities[step, unit]))]
    for segment in segments:
        if segment.start <= step < segment.end:
            before = probabilities[segment.start : step, segment.unit]
            after = probabilities[step + 1 : segment.end, segment.unit]
            keeps_start = (before.sum(), len(before)) > (after.sum(), len(after))
            segment = (
                segment._replace(end=step) if keeps_start else segment._replace(start=step + 1)
            )
        result.append(segment)
    return result
