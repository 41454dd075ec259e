"""Checks that a step's outputs are usable, and otherwise names the stage to rerun."""

from pathlib import Path

from slt_fairseq.errors import SltError
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import STEP_FILE, StepRecord, is_up_to_date


def load_current_record(
    workdir: Path, directory: Path, stage: int, *, check_media: bool = False
) -> StepRecord:
    """Return the record of the step in `directory`. Raise SltError unless it is up to date.

    `stage` is named in the error if the record is missing. With `check_media`, the media files of
    the corpus must be unchanged too.
    """
    record = StepRecord.load(workdir / directory)
    if record is None:
        raise SltError(f"{workdir / directory} is missing; run the recipe through stage {stage}")
    if not record.finished:
        state = "is unfinished"
    elif missing := [name for name in record.outputs if not (workdir / directory / name).exists()]:
        state = f"lacks {missing[0]}"
    elif not is_up_to_date(workdir, directory):
        directory = _find_first_stale_step(workdir, directory)
        state, record = "is out of date", StepRecord.load(workdir / directory) or record
    elif entry := _find_changed_external_input(workdir, record, check_media):
        prefix = "the media of " if entry.kind == "media" else ""
        state = f"is out of date, as {prefix}{entry.path} changed"
    else:
        return record
    raise SltError(f"{workdir / directory} {state}; run the recipe from --stage {record.stage}")


def _find_first_stale_step(workdir: Path, directory: Path) -> Path:
    """Return the earliest stale step among the one in `directory` and its ancestors."""
    record = StepRecord.load(workdir / directory)
    for entry in record.inputs if record else ():
        parent = Path(entry.path).parent
        is_step = parent != directory and (workdir / parent / STEP_FILE).exists()
        if is_step and not is_up_to_date(workdir, parent):
            return _find_first_stale_step(workdir, parent)
    return directory


def _find_changed_external_input(
    workdir: Path, record: StepRecord, check_media: bool
) -> StepInput | None:
    """Return a changed input of the kinds that `is_up_to_date` ignores, such as a user's pairs."""
    for entry in record.inputs:
        path = Path(entry.path)
        is_media = entry.kind in ("media", "listed")
        if check_media if is_media else path.is_absolute() and path.exists():
            current = StepInput.from_path(entry.kind, entry.path, workdir, [entry])
            if current.digest != entry.digest:
                return entry
    return None
