from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from slt_fairseq.discovery.confidence import ConfidenceEstimator
from slt_fairseq.discovery.spotting import Segment, spot_units

PRIORS = np.array([0.2, 0.2, 0.2, 1.0])


def create_probabilities(classes):
    return np.eye(4)[classes] * 0.96 + 0.01


def test_repeated_units_are_ordered_and_rests_and_unsigned_units_are_left_out():
    probabilities = create_probabilities([3, 3, 1, 1, 1, 0, 0, 0, 1, 1, 3])
    segments = spot_units(probabilities, PRIORS, np.array([0, 1, 1, 2]))
    assert [segment[:3] for segment in segments] == [(2, 5, 1), (5, 8, 0), (8, 10, 1)]


def test_a_required_unit_is_inserted_at_its_most_probable_step():
    probabilities = create_probabilities([0] * 5 + [1] * 4)
    probabilities[4] = 0.8, 0.01, 0.18, 0.01
    segments = spot_units(probabilities, PRIORS, np.arange(3), np.ones(3, bool))
    assert [segment[:3] for segment in segments] == [(0, 4, 0), (4, 5, 2), (5, 9, 1)]


@pytest.mark.parametrize("seed", range(5))
def test_segments_are_disjoint_and_a_subset_of_the_sentence(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        probabilities = rng.dirichlet(np.full(4, 0.3), rng.integers(1, 12))
        units = rng.integers(3, size=rng.integers(6))
        segments = spot_units(probabilities, PRIORS, units, rng.random(3) < 0.5)
        assert all(0 <= s.start < s.end <= len(probabilities) for s in segments)
        assert all(first.end <= second.start for first, second in pairwise(segments))
        assert Counter(segment.unit for segment in segments) <= Counter(units.tolist())


def test_confidence_is_low_where_decoys_are_as_frequent_as_targets():
    weak, strong = Segment(0, 1, 0, 1.0, 0.02), Segment(0, 1, 0, 1.0, 0.9)
    estimator = ConfidenceEstimator([weak, strong] * 100, [weak] * 400 + [strong] * 40, 0.25)
    assert estimator.estimate_confidence(weak) < 0.05
    assert estimator.estimate_confidence(strong) == pytest.approx(0.9, abs=0.03)
