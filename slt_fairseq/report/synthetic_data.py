"""Describes the synthetic data that a model was trained on, from the records of its steps."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.report.lineage import StepRecords, get_record_flags, trace_lineage
from slt_fairseq.sentences import pairs, paraphrases
from slt_fairseq.workdir.experiment import ExperimentSettings
from slt_fairseq.workdir.migration import load_experiment

NO_SOURCE_MESSAGE = "had no source of synthetic data"

_LABELS_BY_SUBCOMMAND = {
    "prepare": "training sentences",
    "discover": "training sentences",
    "recombine": "recombined",
    "backtranslate": "back-translated",
    "generate": "LLM-written",
}


def list_synthetic_data(
    workdir: Path, steps: StepRecords, settings: ExperimentSettings
) -> list[str]:
    """Describe each set of pairs or paraphrases that a training step among `steps` used."""
    descriptions = []
    for flags in map(get_record_flags, steps.values()):
        if "--synthetic" in flags and not _is_zero(flags.get("--synthetic-ratio", "1")):
            directory = Path(flags["--synthetic"])
            descriptions.append(_describe_pairs(workdir, directory, steps, settings))
        # slt paraphrases has a flag of the same name, and no --task.
        if {"--task", "--paraphrases"} <= flags.keys() and flags.get("--paraphrase-count") != "0":
            descriptions.append(_describe_paraphrases(workdir / flags["--paraphrases"]))
    return list(dict.fromkeys(filter(None, descriptions)))


def list_checkpoint_synthetic_data(workdir: Path, checkpoint: Path) -> list[str] | None:
    """Return `list_synthetic_data` for `checkpoint`, or None if no step in `workdir` wrote it."""
    workdir, directory = workdir.resolve(), checkpoint.parent.resolve()
    if not directory.is_relative_to(workdir):
        return None
    if not (steps := trace_lineage(workdir, directory.relative_to(workdir))):
        return None
    return list_synthetic_data(workdir, steps, load_experiment(workdir, directory.parent.name))


def _is_zero(ratio: str) -> bool:
    return ratio != "all" and float(ratio) == 0


def _describe_pairs(
    workdir: Path, directory: Path, steps: StepRecords, settings: ExperimentSettings
) -> str:
    """Return the count and sources of the pairs in `directory`, or "" if there are none."""
    summary = _read_summary(pairs.FORMAT, workdir / directory / pairs.SUMMARY)
    if not summary or directory not in steps:
        if settings.sources and settings.parents.get("synthetic") == str(directory):
            return f"pairs ({', '.join(settings.sources)})"
        return f"pairs from {directory}"
    sources = ", ".join(_iterate_source_labels(steps[directory].options, steps)) or str(directory)
    control = "; blank input" if summary["draw"] == "blank" else ""
    if "--sign-dictionary" in steps[directory].options:
        sources += "; with a sign dictionary"
    return f"{summary['kept']:,} pairs ({sources}{control})" if summary["kept"] else ""


def _iterate_source_labels(pairs_command: list[str], steps: StepRecords) -> Iterator[str]:
    """Yield a label for each table that `slt pairs` read, from the step that wrote the table."""
    for flag, value in pairwise(pairs_command):
        if flag not in ("--pairs", "--recombined"):
            continue
        table = Path(value)
        record = steps.get(table.parent)
        subcommand = record.options[1] if record else ""
        if record and subcommand == "sentences":
            yield get_record_flags(record)["--source"]
        else:
            yield _LABELS_BY_SUBCOMMAND.get(subcommand, table.name)


def _describe_paraphrases(directory: Path) -> str:
    summary = _read_summary(paraphrases.FORMAT, directory / paraphrases.SUMMARY)
    return f"{summary['kept']:,} paraphrases" if summary else "paraphrases"


def _read_summary(file_format: FileFormat, path: Path) -> dict[str, Any] | None:
    """Return None if `path` is missing or corrupt, since the scores do not need dump/."""
    with suppress(SltError, OSError):
        return file_format.read_json(path)
    return None
