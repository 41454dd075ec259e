"""How much of each method's synthetic data passed each filter, from the steps' summaries."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from slt_fairseq.report.experiments import ExperimentResult
from slt_fairseq.sentences import (
    monolingual,
    pair_filter,
    pair_generation,
    pairs,
    paraphrase_generation,
    paraphrases,
)
from slt_fairseq.signs import bank


class FilterCounts(NamedTuple):
    """The item counts of one filtering step."""

    title: str
    input_count: int
    kept_count: int
    details: tuple[str, ...]


def collect_filter_counts(
    workdir: Path, results: Sequence[ExperimentResult]
) -> dict[tuple[FilterCounts, ...], list[str]]:
    """Return the names of the experiments that share each sequence of counts."""
    names_by_counts: dict[tuple[FilterCounts, ...], list[str]] = {}
    for result in results:
        directories = [workdir / directory for directory in result.steps]
        if counts := tuple(_iterate_filter_counts(directories)):
            names_by_counts.setdefault(counts, []).append(result.name)
    return names_by_counts


def _iterate_filter_counts(directories: Sequence[Path]) -> Iterator[FilterCounts]:
    def iterate_summaries(module: Any) -> Iterator[dict[str, Any]]:
        paths = (directory / module.SUMMARY for directory in directories)
        return map(module.FORMAT.read_json, filter(Path.exists, paths))

    for summary in iterate_summaries(monolingual):
        yield _build_filter_counts("Sentences selected", summary, monolingual.REJECTION_REASONS)
    for summary in iterate_summaries(pair_generation):  # the next step filters all of its pairs
        detail = f"in {summary['requests']:,} requests to {summary['llm']['model']}"
        yield FilterCounts("Pairs written", summary["read"], summary["read"], (detail,))
    for summary in iterate_summaries(pairs):
        yield _build_filter_counts("Pairs kept", summary, pair_filter.REJECTION_REASONS, "with ")
    for summary in iterate_summaries(paraphrase_generation):
        detail = f"by {summary['llm']['model']}, for {summary['paraphrased_sentences']:,} sentences"
        yield FilterCounts("Paraphrases written", summary["rows"], summary["rows"], (detail,))
    for summary in iterate_summaries(paraphrases):
        yield _build_filter_counts(
            "Paraphrases kept", summary, paraphrases.REJECTION_REASONS, "with "
        )
    for summary in iterate_summaries(bank):
        detail = f"the bank holds {summary['signs']:,} signs of {summary['glosses']:,} glosses"
        clip_count = summary["clips"]
        yield FilterCounts(
            "Training clips aligned", clip_count + summary["unaligned"], clip_count, (detail,)
        )


def _build_filter_counts(
    title: str, summary: Mapping[str, Any], reasons: Mapping[str, str], prefix: str = ""
) -> FilterCounts:
    details = tuple(
        f"dropped {count:,} {prefix}{reasons.get(reason, reason)}"
        for reason, count in summary["dropped"].items()
        if count
    )
    return FilterCounts(title, summary["read"], summary["kept"], details)
