"""Reads a checkpoint, which may be corrupt or untrusted. This module loads no fairseq."""

import errno
import logging
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.files import FileFormat
from slt_fairseq.models.registry import require_plugin
from slt_fairseq.models.settings import (
    GLOSS_KINDS,
    RECOGNIZER,
    TRANSLATOR,
    ArchitectureSettings,
    MaxOutputTokens,
    PluginSettings,
    check_network_size,
    select_architecture_options,
    validate_setting,
)

logger = logging.getLogger(__name__)

FORMAT = FileFormat("checkpoint", 1)
MAX_WEIGHT_TO_FILE_SIZE_RATIO = 4  # above 1, since tied weights share their storage


class CorruptCheckpointError(SltError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged, or is not a checkpoint of slt_fairseq")


def is_valid_archive(path: Path) -> bool:
    """Return whether the archive is complete, uncompressed and matches its checksums."""
    try:
        with zipfile.ZipFile(path) as archive:
            uncompressed_size = sum(entry.file_size for entry in archive.infolist())
            return uncompressed_size <= path.stat().st_size and archive.testzip() is None
    except Exception as error:  # a corrupt archive can raise any exception
        _reraise_system_error(error, path)
        return False


def _reraise_system_error(error: Exception, path: Path) -> None:
    """Raise for a memory or I/O error, so that a valid file is not treated as corrupt."""
    if isinstance(error, MemoryError) or "allocate memory" in str(error):
        raise SltError(f"there is not enough memory to read {path}") from None
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):  # invalid offset
        raise OSError(error.errno, error.strerror, str(path)) from None


def read_checkpoint(path: Path, mmap: bool = True) -> dict[str, Any]:
    """Return the validated checkpoint. With `mmap`, its tensors are memory-mapped."""
    path.open("rb").close()  # raises OSError for a missing or unreadable file
    if not is_valid_archive(path):  # torch ignores the checksums
        raise CorruptCheckpointError(path)
    try:
        # An explicit weights_only also overrides TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD.
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    except pickle.UnpicklingError:
        raise SltError(
            f"{path} holds objects that could run code, so it is not a checkpoint of slt_fairseq"
        ) from None
    except Exception as error:
        _reraise_system_error(error, path)
        raise CorruptCheckpointError(path) from error
    try:
        _validate_checkpoint(state, path)
    except (LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise CorruptCheckpointError(path) from error
    return state


def has_gloss_information(state: dict[str, Any]) -> bool:
    """Return whether a translator reads glosses, or was last trained with joint CTC."""
    criterion = state["cfg"].get("criterion")
    has_joint_ctc = isinstance(criterion, dict) and criterion.get("ctc_weight")
    return bool(has_joint_ctc) or state["task_state"]["features"]["kind"] in GLOSS_KINDS


def _validate_checkpoint(state: Any, path: Path) -> None:
    task_state = state["task_state"]
    FORMAT.check_header(task_state, path)  # first, since a newer format may lack the other keys
    weights, file_size = state["model"], path.stat().st_size
    network_name = RECOGNIZER if task_state["task"] == "slt_recognition" else TRANSLATOR
    options = select_architecture_options(state["cfg"]["model"])
    architecture = validate_setting(ArchitectureSettings, options, "architecture", path)
    check_network_size(network_name, architecture, task_state["features"], file_size, path)
    max_output_tokens = task_state.get("max_output_tokens", 1)
    validate_setting(MaxOutputTokens, max_output_tokens, "max_output_tokens", path)
    if sum(each.nbytes for each in weights.values()) > MAX_WEIGHT_TO_FILE_SIZE_RATIO * file_size:
        raise SltError(f"{path} holds weights that are larger than their data")
    if names := [name for name, weight in weights.items() if not weight.isfinite().all()]:
        raise SltError(
            f"{path} has NaN or infinity in {format_truncated_list(names)}; "
            "use an earlier checkpoint"
        )
    if "plugin" in task_state:
        stored = validate_setting(PluginSettings, task_state["plugin"], "plugin", path)
        if require_plugin(architecture.arch, stored.name, path).sha256 != stored.sha256:
            logger.warning(f"the plugin {stored.name} has changed since {path} was saved")
