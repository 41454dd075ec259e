"""The steps that a result depends on, directly or transitively."""

from pathlib import Path

from slt_fairseq.workdir.step_record import StepRecord, parse_flags

PLUGIN_KIND = "plugin"  # the kind of step input that is a plugin's source hash, and not a file

# By directory relative to the workdir, in topological order.
type StepRecords = dict[Path, StepRecord]


def trace_lineage(workdir: Path, directory: Path) -> StepRecords:
    """Return the record in `directory` and those of its ancestors, except deleted ones."""
    steps: StepRecords = {}
    visited = set()

    def visit_step(directory: Path) -> None:
        visited.add(directory)
        if record := StepRecord.load(workdir / directory):
            for entry in record.inputs:
                parent = Path(entry.path).parent
                if entry.kind != PLUGIN_KIND and not parent.is_absolute() and parent not in visited:
                    visit_step(parent)
            steps[directory] = record

    visit_step(directory)
    return steps


def get_record_flags(record: StepRecord) -> dict[str, str]:
    """Return the flags of all of a step's commands."""
    return {flag: value for words in record.commands for flag, value in parse_flags(words).items()}
