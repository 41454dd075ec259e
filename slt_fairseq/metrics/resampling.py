"""Confidence intervals and paired tests for any metric of summed statistics, by whole groups."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

ALPHA = 0.05
MIN_GROUPS = 12  # the smallest count for which docs/scoring.md gives measured error rates
TRIAL_COUNT = 9999
SEED = 12345

_DECIMALS = 9  # removes floating-point noise, so that exact ties compare as equal
_MAX_MASK_SIZE = 2**21  # elements of the swap masks that are in memory at once

Metric = Callable[[np.ndarray], np.ndarray]  # from (..., columns) sums to (...) scores


class PairedResult(NamedTuple):
    p_value: float  # two-sided
    interval: tuple[float, float]  # of the system's score minus the baseline's


def compute_half_width(metric: Metric, sums: np.ndarray, weights: np.ndarray) -> float | None:
    """Return half the width of the score's 95 % interval, or None below `MIN_GROUPS`.

    `sums` is (groups, columns), and `weights` the groups' sizes. This is the leave-one-group-out
    jackknife with Student's t. Unequal sizes lower its degrees of freedom (Kish's effective count).
    """
    from scipy.special import stdtrit  # slow to import, and plain scoring does not need it

    if (group_count := len(sums)) < MIN_GROUPS:
        return None
    standard_error = np.sqrt((group_count - 1) * metric(sums.sum(0) - sums).var())
    degrees_of_freedom = max(1, weights.sum() ** 2 / (weights**2).sum() - 1)
    return round(float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2) * standard_error), _DECIMALS)


def run_paired_test(
    metric: Metric, system: np.ndarray, baseline: np.ndarray, weights: np.ndarray
) -> PairedResult | None:
    """Test by approximate randomisation, or return None below `MIN_GROUPS`.

    `system` and `baseline` are (groups, columns) sums, and `weights` the groups' sizes. Each trial
    swaps the two systems' outputs in a random subset of the groups. That splits the observed
    difference into the part of the swapped groups and that of the others, and each part divided
    by its share of the weight estimates the difference. A trial is at least as extreme as the
    observation if these two estimates enclose the hypothesised difference. The interval holds all
    differences that are not rejected (Hartigan 1969), so it excludes 0 if and only if p <= ALPHA.
    """
    if len(weights) < MIN_GROUPS:
        return None
    swapped_sums = _sum_random_subsets(np.column_stack([weights, system - baseline]))
    shares, shifts = swapped_sums[:, 0] / weights.sum(), swapped_sums[:, 1:]
    system_total, baseline_total = system.sum(0), baseline.sum(0)
    observed = metric(system_total) - metric(baseline_total)
    permuted = metric(system_total - shifts) - metric(baseline_total + shifts)

    parts = np.stack([observed - permuted, observed + permuted]) / 2
    part_shares = np.stack([shares, 1 - shares])
    # A trial that swaps no group or all groups rejects no difference.
    estimates = np.array([[-np.inf], [np.inf]]).repeat(TRIAL_COUNT, axis=1)
    np.divide(parts, part_shares, out=estimates, where=part_shares.all(0))
    lows, highs = np.sort(estimates.round(_DECIMALS) + 0.0, axis=0)  # + 0.0 turns -0.0 into 0.0

    extreme_count = int(((lows <= 0) & (highs >= 0)).sum())
    rank = round(ALPHA * (TRIAL_COUNT + 1))
    interval = float(np.sort(lows)[rank - 1]), float(np.sort(highs)[-rank])
    return PairedResult((extreme_count + 1) / (TRIAL_COUNT + 1), interval)


def _sum_random_subsets(rows: np.ndarray) -> np.ndarray:
    """Return (TRIAL_COUNT, columns) sums, each of which includes a row with probability 1/2."""
    rng, row_count = np.random.default_rng(SEED), len(rows)
    batch_size = max(1, _MAX_MASK_SIZE // row_count)
    sums = []
    for start in range(0, TRIAL_COUNT, batch_size):
        shape = min(batch_size, TRIAL_COUNT - start), row_count
        sums.append(rng.integers(2, size=shape, dtype=bool).astype(np.float64) @ rows)
    return np.concatenate(sums)
