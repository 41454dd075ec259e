"""The tables of scores in RESULTS.md and report.html."""

from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from slt_fairseq.metrics.scorer import DOT_LABELS, METRIC_LABELS
from slt_fairseq.metrics.significance import INTERVAL_LEGEND, SIGNIFICANCE_SIGNATURE
from slt_fairseq.report.experiments import ExperimentResult
from slt_fairseq.report.markdown import TextTable
from slt_fairseq.report.scoring import TextVariantScores
from slt_fairseq.report.seeds import find_seed_groups

TEXT_METRIC_LABELS = {
    key: label for key, label in METRIC_LABELS.items() if key not in ("bleu2", "bleu3")
} | {"exact_match": "Exact %"}
_EDIT_COUNT_KEYS = ("deletions", "insertions")
_EDIT_METRIC_LABELS = {"wer": "Gloss WER", "deletions": "Deleted %", "insertions": "Inserted %"}
# The heading and the metric labels of each task whose output is glosses.
_GLOSS_TABLES = {
    "recognition": ("Recogniser", {**_EDIT_METRIC_LABELS, "exact_match": "Exact %"}),
    "glossing": ("Text to gloss", {"bleu4": "Gloss BLEU-4", **_EDIT_METRIC_LABELS}),
}


class ComparisonTables(NamedTuple):
    """The translators' scores on one variant of the text."""

    label: str  # empty unless the corpus has two variants
    systems: TextTable
    seed_statistics: TextTable


def build_comparison_tables(translators: Sequence[ExperimentResult]) -> list[ComparisonTables]:
    groups = find_seed_groups(translators)
    variant_count = len(translators[0].variants) if translators else 0
    return [
        ComparisonTables(
            DOT_LABELS[index] if variant_count > 1 else "",
            _build_translation_table(translators, index),
            _build_seed_statistics_table(groups, index),
        )
        for index in range(variant_count)
    ]


def format_paired_test(result: ExperimentResult, variant_index: int, key: str) -> str:
    """Return the difference from the baseline in the metric `key`, or "" without a baseline."""
    if not result.baseline:
        return ""
    flags = ", ".join(result.differing_flags)
    difference = result.variants[variant_index].estimates[key].format_difference()
    return f"{difference} against {result.baseline}{flags and f', which differs in {flags}'}"


def build_gloss_tables(results: Sequence[ExperimentResult]) -> list[TextTable]:
    tables = []
    for task, (heading, labels) in _GLOSS_TABLES.items():
        rows = [
            [result.name, *_format_score_cells(result.variants[0], labels)]
            for result in results
            if result.settings.task == task
        ]
        if rows:
            tables.append(TextTable([heading, *labels.values()], rows))
    return tables


def collect_signatures(results: Sequence[ExperimentResult]) -> list[tuple[str, str]]:
    """Return the label and the signature of each metric in the tables."""
    signatures = set()
    for result in results:
        task = result.settings.task
        labels = TEXT_METRIC_LABELS if result.is_translator else _GLOSS_TABLES[task][1]
        for key in labels.keys() - {"bleu1", "exact_match", *_EDIT_COUNT_KEYS}:
            for variant in result.variants:
                signatures.add((labels[key], variant.scores["signatures"][key]))
    return [*sorted(signatures), (INTERVAL_LEGEND, SIGNIFICANCE_SIGNATURE)]


def _build_translation_table(results: Sequence[ExperimentResult], variant_index: int) -> TextTable:
    rows = [
        [
            result.name,
            *_format_score_cells(result.variants[variant_index], TEXT_METRIC_LABELS),
            ", ".join(result.synthetic_data) or "none",
            format_paired_test(result, variant_index, "bleu4"),
        ]
        for result in results
    ]
    header = ["System", *TEXT_METRIC_LABELS.values(), "Synthetic data", "BLEU-4 difference"]
    return TextTable(header, rows)


def _build_seed_statistics_table(
    groups: Sequence[Mapping[int, ExperimentResult]], variant_index: int
) -> TextTable:
    """Return three rows for each group, under the name of the experiment with the lowest seed."""
    rows = []
    for group in groups:
        members = list(group.values())
        scores = [result.variants[variant_index].scores for result in members]
        columns = [[each[key] for each in scores] for key in TEXT_METRIC_LABELS]
        seeds = ", ".join(map(str, group))
        rows += [
            [members[0].name, seeds, "mean", *(f"{fmean(column):.2f}" for column in columns)],
            ["", "", "SD", *(f"{stdev(column):.2f}" for column in columns)],
            ["", "", "range", *(f"{min(column):.2f}–{max(column):.2f}" for column in columns)],
        ]
    return TextTable(["Over seeds", "Seeds", "Figure", *TEXT_METRIC_LABELS.values()], rows)


def _format_score_cells(variant: TextVariantScores, labels: Mapping[str, str]) -> list[str]:
    intervals = {key: estimate.format_ci() for key, estimate in variant.estimates.items()}
    token_count = variant.scores["ref_tokens"]
    rates = {key: 100 * variant.scores[key] / token_count for key in _EDIT_COUNT_KEYS}
    scores = variant.scores | rates
    return [f"{scores[key]:.2f}{intervals.get(key, '')}" for key in labels]
