"""exp/old: moves replaced steps there, and restores those that a later run needs again."""

import logging
import shutil
from itertools import count
from pathlib import Path

from slt_fairseq.workdir.step_record import EXPERIMENT_FILE, STEP_FILE, StepRecord

logger = logging.getLogger(__name__)

EXPERIMENTS_DIRECTORY = Path("exp")
ARCHIVE_DIRECTORY = EXPERIMENTS_DIRECTORY / "old"


def archive_step(directory: Path, run_name: str) -> None:
    """Move a step's directory, and first those of its experiment that were made from it."""
    for path in sorted(directory.parent.glob(f"*/{STEP_FILE}")):
        dependent = StepRecord.load(path.parent)
        if (
            dependent
            and path.parent != directory
            and any(Path(entry.path).parent == directory for entry in dependent.inputs)
        ):
            archive_step(path.parent, run_name)
    destination = choose_archive_path(directory.relative_to(EXPERIMENTS_DIRECTORY), run_name)
    logger.info(f"  {directory}: moved to {directory.rename(destination)}")
    if (settings_path := directory.parent / EXPERIMENT_FILE).exists():
        shutil.copy(settings_path, destination)


def choose_archive_path(name: Path, run_name: str) -> Path:
    """Return an unused path for `name` under exp/old/`run_name`, and create its parent."""
    paths = (ARCHIVE_DIRECTORY / (f"{run_name}.{n}" if n else run_name) / name for n in count())
    path = next(path for path in paths if not path.exists())
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def find_archived_step(directory: Path, expected: StepRecord, *, finished: bool) -> Path | None:
    """Return the newest archive of `directory` that has the options and inputs of `expected`."""
    if not directory.is_relative_to(EXPERIMENTS_DIRECTORY):
        return None
    for run_directory in sorted(filter(Path.is_dir, ARCHIVE_DIRECTORY.glob("*")), reverse=True):
        archived = run_directory / directory.relative_to(EXPERIMENTS_DIRECTORY)
        record = StepRecord.load(archived)
        if (
            record
            and record.finished == finished
            and not record.describe_difference(expected, archived)
        ):
            return archived
    return None


def restore_step(archived: Path, directory: Path) -> None:
    """Move `archived` back to `directory`, which must be absent or empty."""
    directory.parent.mkdir(parents=True, exist_ok=True)
    archived.rename(directory)
    (directory / EXPERIMENT_FILE).unlink(missing_ok=True)  # the copy from archive_step
    logger.info(f"  {directory}: restored from {archived}")
    for parent in archived.parents:
        if (
            not parent.is_relative_to(ARCHIVE_DIRECTORY)
            or parent.is_symlink()
            or any(parent.iterdir())
        ):
            break
        parent.rmdir()
