"""Skips, resumes or redoes a step. Paths are relative to the workdir, the current directory."""

import filecmp
import logging
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from slt_fairseq.errors import SltError
from slt_fairseq.files import copy_file
from slt_fairseq.files.ownership import check_replaceable, index_output
from slt_fairseq.pipeline.steps.archive import (
    EXPERIMENTS_DIRECTORY,
    archive_step,
    choose_archive_path,
    find_archived_step,
    restore_step,
)
from slt_fairseq.pipeline.steps.launcher import StepLauncher
from slt_fairseq.pipeline.steps.process import run_logged_command
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import (
    EXPERIMENT_FILE,
    EXPERIMENT_FORMAT,
    LOG_FILE,
    STEP_FILE,
    StepRecord,
    parse_flags,
)

logger = logging.getLogger(__name__)

_AUDIT_STAGE = 8
# The checkpoints that a command reads are its inputs, even if the user added the flag.
CHECKPOINT_FLAGS = ("--path", "--finetune-from-model", "--restore-file")


def plan_step(
    directory: Path,
    stage: int,
    commands: list[list[str]],
    inputs: Sequence[tuple[str, str]],
    outputs: list[str],
) -> StepRecord:
    """Return the record that running the step now would write. `inputs` are (kind, path)."""
    stored = StepRecord.load(directory)
    known = stored.inputs if stored else []
    for command in commands:
        flags = parse_flags(command)
        for flag in CHECKPOINT_FLAGS:
            paths = flags[flag].split(os.pathsep) if flags.get(flag) else []
            inputs = [*inputs, *(("file", path) for path in paths)]
    fingerprints = [StepInput.from_path(kind, path, Path(), known) for kind, path in inputs]
    return StepRecord(stage, commands, fingerprints, outputs)


def skip_step(directory: Path, expected: StepRecord, *, require: bool = False) -> bool:
    """Return whether `directory` is up to date. With `require`, raise `SltError` if it is not."""
    stored = StepRecord.load(directory)
    if stored is None or not stored.finished:
        state = "is missing" if stored is None else "is unfinished"
    elif difference := stored.describe_difference(expected, directory):
        state = f"is out of date, as {difference}"
    else:
        if stored.inputs != expected.inputs:  # touched or copied files need not be hashed again
            replace(stored, inputs=expected.inputs).save(directory)
        if not require:
            logger.info(f"  {directory}: up to date")
        return True
    if require:
        raise SltError(f"{directory} {state}; run from --stage {expected.stage}")
    return False


def run_step(
    directory: Path,
    expected: StepRecord,
    run_name: str,
    launcher: StepLauncher,
    keep: bool = False,
    experiment: tuple[Path, dict[str, Any]] | None = None,
) -> None:
    """Bring `directory` up to date, after `skip_step` has found that it is not.

    A replaced step of an experiment is moved to exp/old/`run_name`, and a matching step in exp/old
    is moved back. With `keep`, the outputs of another step are copied there too, once there are
    experiments. `experiment` is the directory and settings of the step's experiment.
    """
    stored, backup = StepRecord.load(directory), None
    if stored is None:
        for name in (*expected.outputs, LOG_FILE):
            if (directory / name).exists(follow_symlinks=False):
                raise SltError(
                    f"{(directory / name).absolute()} was not written by a recipe; "
                    "move it, or choose another --workdir"
                )
    elif difference := stored.describe_difference(expected, directory):
        logger.info(f"  {directory}: out of date, as {difference}")
        if directory.is_relative_to(EXPERIMENTS_DIRECTORY):
            archive_step(directory, run_name)
        elif stored.finished:
            check_replaceable(*(directory / name for name in expected.outputs))
            if keep and EXPERIMENTS_DIRECTORY.exists():
                backup = choose_archive_path(directory, run_name)
                backup.mkdir()
                for path in filter(Path.exists, (directory / name for name in stored.outputs)):
                    copy_file(path, backup / path.name)

    if experiment:
        _write_experiment_settings(*experiment, directory, expected.stage)
    if _restore_from_archive(directory, expected, run_name, finished=True):
        return
    if cached := _find_cached_step(directory, expected):
        expected.save(directory)
        for name in (*expected.outputs, LOG_FILE):
            copy_file(cached / name, directory / name)
        replace(expected, finished=True).save(directory)
        logger.info(f"  {directory}: the same as {cached}, and copied from it")
        return
    _restore_from_archive(directory, expected, run_name, finished=False)  # its command then resumes

    try:
        _run_commands(directory, expected, launcher)
        if backup and not any(
            filecmp.cmpfiles(backup, directory, expected.outputs, shallow=False)[1:]
        ):
            shutil.rmtree(backup)  # nothing was replaced after all
    finally:
        if backup and backup.exists():
            logger.info(f"  {directory}: its earlier outputs were copied to {backup}")


def _write_experiment_settings(
    experiment_directory: Path, settings: dict[str, Any], step_directory: Path, stage: int
) -> None:
    """Write experiment.json, unless it describes a model that this step leaves in place."""
    replaces_model = step_directory.parent == experiment_directory and stage != _AUDIT_STAGE
    if replaces_model or not any(experiment_directory.glob("*/checkpoint*.pt")):
        EXPERIMENT_FORMAT.write_json(experiment_directory / EXPERIMENT_FILE, settings)


def _restore_from_archive(
    directory: Path, expected: StepRecord, run_name: str, *, finished: bool
) -> bool:
    """Restore a matching step from exp/old. Only a finished one replaces an unfinished one."""
    archived = find_archived_step(directory, expected, finished=finished)
    if archived and finished and (directory / STEP_FILE).exists():
        archive_step(directory, run_name)
    if not archived or (directory.exists() and any(directory.iterdir())):
        return False
    restore_step(archived, directory)
    return True


def _run_commands(directory: Path, record: StepRecord, launcher: StepLauncher) -> None:
    logger.info(f"  {directory}: running (log: {directory / LOG_FILE})")
    record.save(directory)
    start_time, log = time.monotonic(), (directory / LOG_FILE).absolute()
    launcher.run(directory, record, log)
    for command in record.commands[1:]:
        run_logged_command(command, log)
    for name in record.outputs:
        if not (directory / name).exists():
            raise SltError(f"{directory / name} was not written; see {log}")
        index_output(directory / name)
    inputs = [
        StepInput.from_path(e.kind, e.path, Path()) if e.kind == "listed" else e
        for e in record.inputs
    ]
    replace(record, inputs=inputs, finished=True).save(directory)
    logger.info(f"  {directory}: done in {time.monotonic() - start_time:.0f} s")


def _find_cached_step(directory: Path, expected: StepRecord) -> Path | None:
    """Return another experiment's finished step with the same cache key, if any."""
    if directory.parent.parent != EXPERIMENTS_DIRECTORY:
        return None
    for other in sorted(EXPERIMENTS_DIRECTORY.glob(f"*/{directory.name}")):
        record = StepRecord.load(other)
        is_complete = all((other / name).exists() for name in (*expected.outputs, LOG_FILE))
        if (
            record
            and record.finished
            and is_complete
            and record.compute_cache_key(other) == expected.compute_cache_key(directory)
        ):
            return other
    return None
