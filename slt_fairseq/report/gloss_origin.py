"""Sentences about the result of gloss discovery, for the reports and the model card."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from slt_fairseq.discovery.summary import DISCOVERY_FILE, DiscoverySummary
from slt_fairseq.workdir.experiment import ExperimentSettings


def describe_discovery(directory: Path, subject: str) -> list[str]:
    """Return whether the models named by `subject` use the glosses in `directory`, and why."""
    if not (directory / DISCOVERY_FILE).exists():
        return []
    summary = DiscoverySummary.load(directory)
    if not summary.found:
        return [f"No glosses were discovered for {subject}: {summary.reason}"]
    return [
        f"Glosses were discovered from the translations for {subject}: {summary.reason}",
        "Discovered glosses are no reference, so no recognition accuracy is reported.",
    ]


def describe_discoveries(workdir: Path, experiments: Mapping[str, ExperimentSettings]) -> list[str]:
    """Return `describe_discovery` for each discovery that one of `experiments` depends on."""
    names_by_directory = defaultdict(list)
    for name, settings in experiments.items():
        if directory := settings.parents.get("discovery"):
            names_by_directory[directory].append(name)
    notes = (
        note
        for directory, names in names_by_directory.items()
        for note in describe_discovery(workdir / directory, ", ".join(names))
    )
    return list(dict.fromkeys(notes))
