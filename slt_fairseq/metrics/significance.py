"""Confidence intervals of a system's scores, and its differences from a baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from slt_fairseq import __version__
from slt_fairseq.metrics import vectorized
from slt_fairseq.metrics.groups import assign_groups, sum_groups
from slt_fairseq.metrics.resampling import (
    MIN_GROUPS,
    SEED,
    TRIAL_COUNT,
    Metric,
    compute_half_width,
    run_paired_test,
)
from slt_fairseq.metrics.scorer import Scorer, SentenceStatistics

SIGNIFICANCE_SIGNATURE = (
    f"unit:distinct-sentence|ci:jackknife-t|test:paired-ar|sides:2|ar:{TRIAL_COUNT}|seed:{SEED}"
    f"|version:slt_fairseq-{__version__}"
)
INTERVAL_LEGEND = (
    "± and ranges span 95 % confidence intervals over distinct sentences, and p is two-sided"
)


@dataclass(frozen=True)
class ScoreEstimate:
    """All but `score` and `difference` are None with fewer than `MIN_GROUPS` distinct sentences."""

    score: float
    ci: float | None  # half the width of the 95 % confidence interval
    # These are None without a baseline.
    p_value: float | None = None
    difference: float | None = None  # `score` minus the baseline's
    difference_interval: tuple[float, float] | None = None

    def format_ci(self) -> str:
        """Return the suffix for the score. Equal scores on all sentences give no interval."""
        return f" ± {self.ci:.2f}" if self.ci and round(self.ci, 2) else ""

    def format_difference(self) -> str:
        """Return a string such as `+1.20 (-0.31 to +2.75), p = 0.1180`, if there is one."""
        if self.difference is None:
            return ""
        if self.difference_interval is None:
            return f"{self.difference:+.2f} (not tested)"
        low, high = self.difference_interval
        return f"{self.difference:+.2f} ({low:+.2f} to {high:+.2f}), p = {self.p_value:.4f}"


def estimate_scores(
    scorer: Scorer,
    system: Sequence[SentenceStatistics],
    baseline: Sequence[SentenceStatistics] | None = None,
) -> dict[str, ScoreEstimate]:
    """Estimate `bleu4`, `chrf` and `wer` from the per-clip statistics that `scorer` computed."""
    metrics: dict[str, tuple[Metric, Callable[[SentenceStatistics], list[int]]]] = {
        "bleu4": (
            partial(vectorized.compute_bleu, smooth=scorer.bleu.smooth_method),
            lambda clip: clip.counts,
        ),
        "chrf": (vectorized.compute_chrf, lambda clip: clip.chrf),
        "wer": (vectorized.compute_wer, lambda clip: clip.counts),
    }
    groups = assign_groups([clip.reference_keys for clip in system])
    scores, baseline_scores = (
        scorer.aggregate_statistics(system),
        scorer.aggregate_statistics(baseline) if baseline else {},
    )
    weights = sum_groups([[clip.get_count("ref_tokens")] for clip in system], groups)[:, 0]
    estimates = {}
    for key, (metric, get_statistics) in metrics.items():
        sums = sum_groups(list(map(get_statistics, system)), groups)
        estimate = ScoreEstimate(scores[key], compute_half_width(metric, sums, weights))
        if baseline:
            baseline_sums = sum_groups(list(map(get_statistics, baseline)), groups)
            result = run_paired_test(metric, sums, baseline_sums, weights)
            p_value, interval = result or (None, None)
            difference = scores[key] - baseline_scores[key]
            estimate = replace(
                estimate, p_value=p_value, difference=difference, difference_interval=interval
            )
        estimates[key] = estimate
    return estimates


def describe_sample_size(distinct_count: int) -> str:
    """State the number of distinct sentences, and whether it is below `MIN_GROUPS`."""
    shortage = f", too few for confidence intervals and paired tests, which need {MIN_GROUPS}"
    return f"Distinct sentences: {distinct_count:,}{shortage * (distinct_count < MIN_GROUPS)}."
