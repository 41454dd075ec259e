"""Groups the experiments that differ only in their seed."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from slt_fairseq.files import hash_lines
from slt_fairseq.report.experiments import ExperimentResult
from slt_fairseq.workdir.step_record import StepRecord, parse_flags

SEED_FLAG = "--seed"
_PATH_SEPARATOR = re.compile("([=:])")  # as in --path=first.pt:second.pt


def find_seed_groups(results: Sequence[ExperimentResult]) -> list[dict[int, ExperimentResult]]:
    """Return each group of two or more results, by seed. A repeated seed counts once."""
    groups: defaultdict[tuple[str, str], dict[int, ExperimentResult]] = defaultdict(dict)
    for result in results:
        if result.settings.seed is not None:
            step_keys: dict[Path, str] = {}
            for directory, record in result.steps.items():
                step_keys[directory] = _compute_step_key(directory, record, step_keys)
            group = groups[result.settings.method, step_keys[result.directory]]
            group.setdefault(result.settings.seed, result)
    return [dict(sorted(group.items())) for group in groups.values() if len(group) > 1]


def _compute_step_key(
    directory: Path, record: StepRecord, ancestor_keys: Mapping[Path, str]
) -> str:
    """Return a hash of a step and its ancestors, independent of seeds and of directory names.

    An input is identified by the key of the step that wrote it. Where no such record exists, as
    for a user's file, a plugin or a deleted dump/, it is identified by its content hash.
    """
    roles = {}
    for entry in record.inputs:
        path = Path(entry.path)
        parent_key = ancestor_keys.get(path.parent)
        roles[path] = f"{parent_key}/{path.name}" if parent_key else entry.digest

    def replace_path(text: str) -> str:
        if Path(text).is_relative_to(directory):
            return f"<output>/{Path(text).relative_to(directory)}"
        matches = sorted(role for path, role in roles.items() if path.is_relative_to(text))
        return "+".join(matches) if text and matches else text

    words = [
        "".join(map(replace_path, _PATH_SEPARATOR.split(word)))
        for previous, word in pairwise(["", *record.options])
        if SEED_FLAG not in (previous, *parse_flags([word]))
    ]
    return hash_lines([record.release, *words, *sorted(roles.values())])
