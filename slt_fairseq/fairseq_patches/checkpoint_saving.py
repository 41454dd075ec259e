"""Writes checkpoints atomically.

fairseq copies most of a save's files in place, and retries a failed write without rewinding.
"""

import logging
import shutil
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fairseq.trainer import Trainer

from slt_fairseq.errors import SltError
from slt_fairseq.fairseq_patches.patch import Call
from slt_fairseq.files import write_atomically
from slt_fairseq.models.checkpoint import is_valid_archive

logger = logging.getLogger(__name__)

LAST_CHECKPOINT_FILE = "checkpoint_last.pt"
MAX_WRITE_ATTEMPTS = 3
RETRY_SECONDS = 2.5


def remove_namespaces(get_state_dict: Call, trainer: Trainer) -> dict[str, Any]:
    """The options of legacy optimizers, such as sgd, would not load with `weights_only`."""
    state = get_state_dict(trainer)
    for section in ("optimizer", "lr_scheduler"):  # resuming reads them from the command line
        if isinstance(options := state["cfg"][section], Namespace):
            state["cfg"][section] = {"_name": options._name}
    return state


def save_checkpoint(state: dict[str, Any], path: Path, *, overwrite: bool = False) -> None:
    """Write `state` to `path`. Unless `overwrite` is set, a user's file there raises SltError."""

    def write_state(temporary_path: Path) -> None:
        with temporary_path.open("wb") as file:
            torch.save(state, file)
        if not is_valid_archive(temporary_path):
            raise OSError("the written file fails its checksums")

    _write_with_retries(path, write_state, overwrite)


def save_for_trainer(obj: dict[str, Any], filename: str, async_write: bool = False) -> None:
    save_checkpoint(obj, Path(filename), overwrite=_is_last_checkpoint(filename))


def copy_for_trainer(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """fairseq always sets `overwrite`, so it is ignored."""
    copy_source = partial(shutil.copyfile, src_path)
    _write_with_retries(Path(dst_path), copy_source, _is_last_checkpoint(dst_path))
    return True


def _is_last_checkpoint(path: str) -> bool:
    """Training may overwrite this file, since it has resumed from it or found it corrupt."""
    return Path(path).name == LAST_CHECKPOINT_FILE


def _write_with_retries(path: Path, write: Callable[[Path], object], overwrite: bool) -> None:
    for attempt in range(1, MAX_WRITE_ATTEMPTS + 1):
        try:
            with write_atomically(path, overwrite=overwrite) as temporary_path:
                write(temporary_path)
            return
        except (OSError, RuntimeError) as error:
            # torch wraps the OSError in a RuntimeError.
            root_error = error.__context__ if isinstance(error.__context__, OSError) else error
            cause = getattr(root_error, "strerror", None) or root_error
            if attempt == MAX_WRITE_ATTEMPTS:
                raise SltError(
                    f"cannot write {path}: {cause}; earlier checkpoints are intact, so fix the "
                    "cause and run the same command to resume"
                ) from error
            logger.warning(f"cannot write {path} ({cause}); retrying")
            time.sleep(RETRY_SECONDS)
