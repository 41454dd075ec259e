"""Estimates how likely a segment is to be its unit's sign, without any true gloss.

Units that a dev clip's sentence lacks are decoys: whatever is spotted for them is chance. At a
given strength, the confidence is 1 - (rate of decoy segments) / (rate of the sentence's segments),
the complement of the local false discovery rate.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import isotonic_regression

from slt_fairseq.discovery.spotting import Segment

BIN_EDGES = np.geomspace(0.004, 1, 13)  # of a segment's probability


class ConfidenceEstimator:
    def __init__(
        self, targets: Sequence[Segment], decoys: Sequence[Segment], decoy_weight: float
    ) -> None:
        """`decoy_weight` is the number of units searched for `targets` over that for `decoys`."""
        target_counts, decoy_counts = map(_count_by_bin, (targets, decoys))
        # One pseudo-observation for each bin, whose confidence is the bin's probability.
        self._centers = np.sqrt(BIN_EDGES[1:] * BIN_EDGES[:-1])
        true_counts = (target_counts - decoy_weight * decoy_counts).clip(0) + self._centers
        weights = target_counts + 1
        self._confidences = isotonic_regression(true_counts / weights, weights=weights).x

    def estimate_confidence(self, segment: Segment) -> float:
        return float(np.interp(segment.probability, self._centers, self._confidences))


def _count_by_bin(segments: Sequence[Segment]) -> np.ndarray:
    probabilities = np.clip([s.probability for s in segments], BIN_EDGES[0], BIN_EDGES[-1])
    return np.histogram(probabilities, BIN_EDGES)[0]
