"""step.json: the commands and inputs that made a directory, and whether they finished."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from decimal import Decimal
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Self

from slt_fairseq import __version__
from slt_fairseq.files import FileFormat
from slt_fairseq.workdir.step_inputs import StepInput

STEP_FORMAT = FileFormat("step", 1)
STEP_FILE = "step.json"
LOG_FILE = "log.txt"
EXPERIMENT_FORMAT = FileFormat("experiment", 1)
EXPERIMENT_FILE = "experiment.json"

# These options change where or how fast a command runs, not its result.
_RUNTIME_FLAGS_WITH_VALUE = frozenset(
    {"--user-dir", "--nj", "--num-workers", "--log-interval", "--tensorboard-logdir"}
    | {"--budget", "--concurrency", "--timeout", "--retries"}
)
RUNTIME_FLAGS = _RUNTIME_FLAGS_WITH_VALUE | {"--cpu", "--batch"}
_NUMBER = re.compile(r"(0|[1-9][0-9]{0,14}|)(\.[0-9]{1,20})?(?<=[0-9])([eE]-?[0-9]{1,2})?")
_CHANGE_PREFIX_BY_KIND = {"media": "the media of ", "listed": "a file in "}


def parse_flags(command: Sequence[str]) -> dict[str, str]:
    """Return each `--flag` of `command` with its last value, up to a bare `--`."""
    flags: dict[str, str] = {}
    flag = None
    for word in takewhile("--".__ne__, command):
        if word.startswith("--"):
            flag, _, flags[flag] = word.partition("=")
        elif flag:
            flags[flag], flag = word, None
    return flags


def _normalize_numbers(words: Sequence[str]) -> list[str]:
    """Return `words` with one spelling for each number, so that 2e-3 equals 0.002."""
    return [str(Decimal(word).normalize()) if _NUMBER.fullmatch(word) else word for word in words]


def _group_by_flag(words: Sequence[str]) -> dict[str, list[str]]:
    """Return the values of each occurrence of each `--flag`, joined by spaces."""
    groups: list[list[str]] = [["the command"]]
    for word in words:
        if word.startswith("--"):
            groups.append(word.split("=", 1))
        else:
            groups[-1].append(word)
    values: dict[str, list[str]] = {}
    for flag, *arguments in groups:
        values.setdefault(flag, []).append(" ".join(arguments) or "set")
    return values


def _describe_changes(old_words: Sequence[str], new_words: Sequence[str]) -> str:
    old, new = _group_by_flag(old_words), _group_by_flag(new_words)
    changes = [
        f"{flag} was {', '.join(old.get(flag, ['unset']))} and is now "
        f"{', '.join(new.get(flag, ['unset']))}"
        for flag in old | new
        if old.get(flag) != new.get(flag)
    ]
    return "; ".join(changes) or "only in order or spelling"


@dataclass
class StepRecord:
    stage: int
    commands: list[list[str]]
    inputs: list[StepInput]
    outputs: list[str]  # file names in the step's directory
    finished: bool = False
    release: str = __version__

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        if not (directory / STEP_FILE).exists():
            return None
        stored = STEP_FORMAT.read_json(directory / STEP_FILE)
        return cls(**{**stored, "inputs": [StepInput(**entry) for entry in stored["inputs"]]})

    def save(self, directory: Path) -> None:
        STEP_FORMAT.write_json(directory / STEP_FILE, asdict(self))

    @property
    def options(self) -> list[str]:
        """The words of the commands, without those that cannot affect the result."""
        words = [word for command in self.commands for word in command]
        return [
            word
            for previous, word in pairwise(["", *words])
            if word not in RUNTIME_FLAGS and previous not in _RUNTIME_FLAGS_WITH_VALUE
        ]

    def compute_cache_key(self, directory: Path) -> list[object]:
        """Return a cache key of the release, options and input hashes, independent of paths."""
        replacements = {str(directory): "."} | {e.path: e.digest for e in self.inputs}
        for entry in self.inputs:
            replacements.setdefault(str(Path(entry.path).parent), entry.digest)
        words = [replacements.get(word, word) for word in _normalize_numbers(self.options)]
        return [self.release, words, [entry.digest for entry in self.inputs], self.outputs]

    def describe_difference(self, expected: StepRecord, directory: Path) -> str | None:
        """Return how this record of `directory` differs from `expected`, or None."""
        if _normalize_numbers(self.options) != _normalize_numbers(expected.options):
            return f"its options changed ({_describe_changes(self.options, expected.options)})"
        digests = {(entry.kind, entry.path): entry.digest for entry in self.inputs}
        for entry in expected.inputs:
            if digests.get((entry.kind, entry.path)) != entry.digest:
                return f"{_CHANGE_PREFIX_BY_KIND.get(entry.kind, '')}{entry.path} changed"
        if removed := digests.keys() - {(entry.kind, entry.path) for entry in expected.inputs}:
            return f"{min(removed)[1]} is no longer read"
        missing = [
            name for name in self.outputs if self.finished and not (directory / name).exists()
        ]
        return f"{missing[0]} is missing" if missing else None


def invalidate_step(directory: Path, record: StepRecord) -> None:
    """Mark the inputs as changed. Unlike for an unfinished step, the old outputs are archived."""
    inputs = [replace(entry, digest="", stat="") for entry in record.inputs]
    replace(record, inputs=inputs).save(directory)


def is_up_to_date(workdir: Path, directory: Path) -> bool:
    """Return whether a step is finished, and its inputs in the workdir are unchanged, recursively.

    Inputs in dump/ may be missing, since they can be rebuilt.
    """
    record = StepRecord.load(workdir / directory)
    if record is None or not record.finished:
        return False
    sources = set()
    for entry in record.inputs:
        path = Path(entry.path)
        if path.is_absolute() or entry.kind in ("media", "listed", "plugin"):
            continue
        if (workdir / path).exists():
            if StepInput.from_path(entry.kind, entry.path, workdir, [entry]).digest != entry.digest:
                return False
            if (workdir / path.parent / STEP_FILE).exists():
                sources.add(path.parent)
        elif path.parts[0] != "dump":
            return False
    return all(is_up_to_date(workdir, source) for source in sources - {directory})
