"""The content that RESULTS.md and report.html share, computed once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.summary import Statistics, read_summary
from slt_fairseq.errors import SltError
from slt_fairseq.metrics.significance import describe_sample_size
from slt_fairseq.report import caveats, tables
from slt_fairseq.report.copies import describe_copies
from slt_fairseq.report.experiments import BASELINE_METHOD, ExperimentResult, score_split
from slt_fairseq.report.gloss_origin import describe_discoveries
from slt_fairseq.report.judge_tables import build_judge_tables
from slt_fairseq.report.markdown import TextTable
from slt_fairseq.report.synthetic_data import NO_SOURCE_MESSAGE
from slt_fairseq.workdir.experiment import ExperimentSettings
from slt_fairseq.workdir.migration import load_experiments

EVALUATION_SPLITS = ("dev", "test")
SIMULATED_WARNING = (
    "The signer in this corpus is simulated: these scores say nothing about real signing."
)
CHARACTER_LEVEL_WARNING = (
    "Text scores are over characters, punctuation included; WER is the character error rate."
)
STALE_RESULTS_MESSAGE = "Left out, because unfinished or made from data that has changed"


@dataclass
class SplitReport:
    name: str
    clips: list[Clip]
    caveats: list[str]
    translators: list[ExperimentResult]
    comparisons: list[tables.ComparisonTables]
    gloss_tables: list[TextTable]

    @classmethod
    def from_results(
        cls,
        data: DataDirectory,
        summary: Statistics | None,
        name: str,
        results: list[ExperimentResult],
    ) -> Self:
        clips = data.read_clips(name)
        translators = [result for result in results if result.is_translator]
        notes = caveats.list_split_caveats(summary, name, len(clips))
        notes += caveats.list_undetected_signer_caveats(data, clips)
        notes += describe_copies(data, name, {r.name: r.variants for r in translators})
        comparisons = tables.build_comparison_tables(translators)
        return cls(name, clips, notes, translators, comparisons, tables.build_gloss_tables(results))

    @property
    def comparison_notes(self) -> list[str]:
        """The sentences below the translators' tables."""
        if not self.translators:
            return []
        notes = [describe_sample_size(self.translators[0].variants[0].scores["distinct_sentences"])]
        hypotheses = {result.name: result.hypotheses for result in self.translators}
        for result in self.translators:
            if result.settings.method != BASELINE_METHOD and result.is_trained_as_baseline:
                conclusion = "so it was trained exactly as a baseline is"
                notes.append(f"{result.name} {NO_SOURCE_MESSAGE}, {conclusion}.")
                if result.baseline and result.hypotheses == hypotheses[result.baseline]:
                    notes.append(f"Its outputs equal those of {result.baseline}.")
            if plugins := sorted(result.plugins.items()):
                labels = (f"{name} (source {digest[:12]})" for name, digest in plugins)
                notes.append(f"Plugins of {result.name}: {', '.join(labels)}.")
        return notes


@dataclass
class ReportData:
    workdir: Path
    data: DataDirectory
    experiments: dict[str, ExperimentSettings]
    warnings: list[str]
    caveats: list[str]
    splits: list[SplitReport]  # only those with results
    results: list[ExperimentResult]  # of all splits
    judge_tables: dict[str, list[TextTable]]
    stale_names: list[str]
    signatures: list[tuple[str, str]]

    @property
    def title_suffix(self) -> str:
        return " (simulated)" if self.data.simulated else ""

    @classmethod
    def from_workdir(cls, workdir: Path) -> Self:
        """Score every up-to-date experiment. Write nothing."""
        data, experiments = DataDirectory(workdir / "data"), load_experiments(workdir)
        summary = read_summary(data.path)
        judge_tables, stale_names = build_judge_tables(workdir, data, experiments)
        splits, results = [], []
        for name in EVALUATION_SPLITS:
            split_results, split_stale_names = score_split(workdir, data, experiments, name)
            results += split_results
            stale_names += split_stale_names
            if split_results:
                splits.append(SplitReport.from_results(data, summary, name, split_results))
        if not results:
            raise SltError(f"{workdir / 'exp'} holds no up-to-date hypotheses; run from --stage 1")
        return cls(
            workdir,
            data,
            experiments,
            list_warnings(data, results),
            describe_discoveries(workdir, {result.name: result.settings for result in results})
            + caveats.list_corpus_caveats(summary),
            splits,
            results,
            judge_tables,
            sorted(set(stale_names)),
            tables.collect_signatures(results),
        )


def list_warnings(data: DataDirectory, results: list[ExperimentResult]) -> list[str]:
    """Return the warnings that must precede any table of `results`."""
    by_character = any(result.variants[0].scorer.by_character for result in results)
    return [SIMULATED_WARNING] * data.simulated + [CHARACTER_LEVEL_WARNING] * by_character
