"""Keeps two runs from sharing a workdir."""

import fcntl
import logging
import time
from pathlib import Path
from typing import BinaryIO

from slt_fairseq.errors import SltError

logger = logging.getLogger(__name__)

_LOCK_TIMEOUT_SECONDS = 2.0


def lock_workdir(workdir: Path) -> BinaryIO:
    """Create and lock `workdir`, and wait for the steps of a killed run. Return the lock's file."""
    try:
        workdir.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SltError(f"cannot create --workdir {workdir}: {error.strerror}") from None
    try:
        run_lock, step_lock = [(workdir / name).open("ab") for name in (".lock", ".lock.steps")]
    except OSError as error:
        raise SltError(f"cannot write in {workdir}: {error.strerror}") from None
    with step_lock:  # run.sh then takes this lock, and its steps inherit it
        if not _acquire_lock(run_lock):
            raise SltError(f"another run is using {workdir}")
        if not _acquire_lock(step_lock):
            message = "%s Waiting for the processes of a killed run, which hold %s"
            logger.info(message, time.strftime("%T"), step_lock.name)
            fcntl.flock(step_lock, fcntl.LOCK_EX)
    return run_lock


def _acquire_lock(file: BinaryIO) -> bool:
    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            time.sleep(0.05)
        else:
            return True
    return False
