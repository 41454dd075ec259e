"""Scores a workdir's experiments, and compares each translator with its baseline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.files import write_json
from slt_fairseq.metrics.significance import estimate_scores
from slt_fairseq.report.lineage import PLUGIN_KIND, StepRecords, get_record_flags, trace_lineage
from slt_fairseq.report.scoring import TextVariantScores, score_hypotheses, serialize_scores
from slt_fairseq.report.synthetic_data import list_synthetic_data
from slt_fairseq.workdir.experiment import ExperimentSettings
from slt_fairseq.workdir.step_record import (
    RUNTIME_FLAGS,
    STEP_FILE,
    StepRecord,
    is_up_to_date,
    parse_flags,
)

BASELINE_METHOD = "baseline"
# Flags that name an experiment's own files or define its method. All others should be equal.
EXPERIMENT_SPECIFIC_FLAGS = RUNTIME_FLAGS | {
    *("--save-dir", "--finetune-from-model", "--path", "--results-path"),
    *("--synthetic", "--bank", "--synthetic-ratio"),
    *("--paraphrases", "--paraphrase-count", "--real-repeats"),
}

type StageFlags = set[tuple[int, str, str]]  # stage, flag and value


@dataclass
class ExperimentResult:
    """The hypotheses and scores of one experiment on one split."""

    name: str
    settings: ExperimentSettings
    directory: Path  # of the decoding step, relative to the workdir
    hypotheses: list[str]
    variants: list[TextVariantScores]
    steps: StepRecords
    synthetic_data: list[str]
    baseline: str | None = None
    differing_flags: Sequence[str] = ()  # those whose values differ from the baseline's

    @property
    def is_translator(self) -> bool:
        return self.settings.task == "translation"

    @property
    def is_trained_as_baseline(self) -> bool:
        """Whether training saw each real clip once per epoch, and no other sample."""
        repeats = {get_record_flags(r).get("--real-repeats", "1") for r in self.steps.values()}
        return not self.synthetic_data and repeats == {"1"}

    @property
    def plugins(self) -> dict[str, str]:
        """The source hash of each plugin by name. The hashes in step records take precedence."""
        return self.settings.plugins | {
            entry.path.removeprefix(f"{PLUGIN_KIND}:"): entry.digest
            for record in self.steps.values()
            for entry in record.inputs
            if entry.kind == PLUGIN_KIND
        }


def score_split(
    workdir: Path, data: DataDirectory, experiments: Mapping[str, ExperimentSettings], split: str
) -> tuple[list[ExperimentResult], list[str]]:
    """Return the results of the `experiments` that decoded `split`, and the names of stale ones.

    A model that outputs discovered glosses has no result, since they are no reference.
    """
    results, stale_names = [], []
    has_glosses = any(clip.gloss for clip in data.read_clips(split))
    for name, settings in experiments.items():
        directory, outputs_glosses = Path("exp", name, split), settings.task != "translation"
        if not (workdir / directory / STEP_FILE).exists():
            continue
        if not is_up_to_date(workdir, directory):
            stale_names.append(name)
        elif not outputs_glosses or (has_glosses and not settings.has_discovered_glosses):
            hypotheses, variants = score_hypotheses(
                data, workdir / directory.parent, split, glosses=outputs_glosses
            )
            steps = trace_lineage(workdir, directory)
            synthetic_data = list_synthetic_data(workdir, steps, settings)
            results.append(
                ExperimentResult(
                    name, settings, directory, hypotheses, variants, steps, synthetic_data
                )
            )
    translators = [result for result in results if result.is_translator]
    for result in translators:
        _compare_with_baseline(workdir, result, _find_baseline(result, translators))
    return results, stale_names


def write_scores(workdir: Path, result: ExperimentResult, *, simulated: bool) -> None:
    """Write scores.json beside the hypotheses of `result`."""
    inputs = result.steps[result.directory].inputs
    checkpoints = {entry.path: entry.digest for entry in inputs if entry.path.endswith(".pt")}
    write_json(
        workdir / result.directory / "scores.json",
        {**serialize_scores(result.variants), "simulated": simulated, "checkpoints": checkpoints},
    )


def _find_baseline(
    result: ExperimentResult, translators: Sequence[ExperimentResult]
) -> ExperimentResult | None:
    """Return the baseline with the tag of `result`, or else the untagged one."""
    baselines = {
        other.settings.tag: other
        for other in translators
        if other.settings.method == BASELINE_METHOD and other is not result
    }
    return baselines.get(result.settings.tag) or baselines.get("")


def _compare_with_baseline(
    workdir: Path, result: ExperimentResult, baseline: ExperimentResult | None
) -> None:
    """Set the confidence intervals of `result`, and its differences from `baseline`."""
    if baseline:
        flags, baseline_flags = (
            _collect_flags(workdir, each.steps[each.directory]) for each in (result, baseline)
        )
        result.baseline = baseline.name
        result.differing_flags = sorted({flag for _, flag, _ in flags ^ baseline_flags})
        if result.settings.data_directory != baseline.settings.data_directory:
            result.differing_flags = ["its glosses", *result.differing_flags]
    for index, variant in enumerate(result.variants):
        baseline_sentences = baseline.variants[index].sentences if baseline else None
        variant.estimates = estimate_scores(variant.scorer, variant.sentences, baseline_sentences)


def _collect_flags(workdir: Path, record: StepRecord) -> StageFlags:
    """Return the method-independent flags of a step, and of those that trained its checkpoints."""
    values = {**parse_flags(record.commands[0]), "release": record.release}
    flags = {
        (record.stage, flag, values[flag]) for flag in values.keys() - EXPERIMENT_SPECIFIC_FLAGS
    }
    for entry in record.inputs:
        parent = entry.path.endswith(".pt") and StepRecord.load((workdir / entry.path).parent)
        if parent and parent.stage < record.stage:
            flags |= _collect_flags(workdir, parent)
        elif parent and Path(entry.path).parent.name == "vlp":  # also in stage 9
            flags.add((parent.stage, "VLP", str(sorted(_collect_flags(workdir, parent)))))
    return flags
