import itertools

import numpy as np
import pytest

from slt_fairseq.signs.forward_backward import LOG_ZERO, compute_occupancy


@pytest.mark.parametrize("seed", range(10))
def test_the_occupancy_equals_the_sum_over_all_paths(seed):
    rng = np.random.default_rng(seed)
    step_count, state_count = rng.integers(3, 6), rng.integers(1, 6)
    emissions = rng.normal(size=(step_count, state_count))
    transitions, (initial, final) = rng.normal(size=(3, state_count)), rng.normal(size=(2, 5))
    initial, final = initial[:state_count], final[:state_count]
    transitions[2, ::2] = initial[2:] = final[:-2] = LOG_ZERO
    expected = np.zeros_like(emissions)
    for path in map(np.array, itertools.product(range(state_count), repeat=step_count)):
        if set(jumps := np.diff(path)) <= {0, 1, 2}:
            cells = np.arange(step_count), path
            score = initial[path[0]] + transitions[jumps, path[1:]].sum() + final[path[-1]]
            expected[cells] += np.exp(score + emissions[cells].sum())
    occupancy = compute_occupancy(emissions, transitions, initial, final)
    np.testing.assert_allclose(occupancy, expected / expected[0].sum(), atol=1e-4)
