"""Formats scores and comparisons as the text that `slt score` prints."""

from collections.abc import Mapping
from typing import Any

from slt_fairseq.metrics.scorer import DOT_LABELS, METRIC_LABELS, WITH_DOT_KEY
from slt_fairseq.metrics.significance import INTERVAL_LEGEND, ScoreEstimate, describe_sample_size


def format_scores(scores: Mapping[str, Any]) -> str:
    if WITH_DOT_KEY not in scores:
        return _format_variant_scores(scores)
    variants = zip(DOT_LABELS, (scores, scores[WITH_DOT_KEY]), strict=True)
    return "\n\n".join(
        f"{label}:\n{_format_variant_scores(variant)}" for label, variant in variants
    )


def _format_variant_scores(scores: Mapping[str, Any]) -> str:
    notes = {key: _format_estimate(value) for key, value in scores.get("bootstrap", {}).items()}
    width = max(map(len, notes.values()), default=0)
    lines = [
        f"{label:<8}{scores[key]:6.2f}{notes.get(key, ''):<{width}}  {scores['signatures'][key]}"
        for key, label in METRIC_LABELS.items()
    ]
    totals = (
        "sentences {sentences}, length ratio {length_ratio:.3f}, reference tokens {ref_tokens}, "
        "substitutions {substitutions}, deletions {deletions}, insertions {insertions}"
    )
    if "distinct_sentences" in scores:  # release 0.1.0 did not store it
        totals += ", distinct sentences {distinct_sentences}"
    return "\n".join([*lines, totals.format_map(scores)])


def _format_estimate(fields: Mapping[str, Any]) -> str:
    estimate = ScoreEstimate(**fields)
    return f"{estimate.format_ci()}  {estimate.format_difference()}".rstrip()


def format_comparison(comparison: Mapping[str, Any]) -> str:
    blocks = [f"{name}\n{format_scores(scores)}" for name, scores in comparison["systems"].items()]
    baseline = comparison["baseline"]
    footer = [
        describe_sample_size(comparison["systems"][baseline]["distinct_sentences"]),
        f"Differences are from {baseline}. {INTERVAL_LEGEND}.",
        comparison["signature"],
    ]
    return "\n\n".join([*blocks, "\n".join(footer)])
