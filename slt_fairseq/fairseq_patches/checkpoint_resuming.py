"""Selects and validates the checkpoint from which training resumes or fine-tunes."""

import logging
import re
import sys
from pathlib import Path
from typing import Any

from fairseq.trainer import Trainer
from omegaconf import DictConfig

from slt_fairseq.errors import SltError
from slt_fairseq.fairseq_patches import checkpoint_loading, training_loop
from slt_fairseq.fairseq_patches.checkpoint_saving import LAST_CHECKPOINT_FILE
from slt_fairseq.fairseq_patches.patch import Call, is_slt_task
from slt_fairseq.files import TEMPORARY_SUFFIX, compute_sha256
from slt_fairseq.files.ownership import check_replaceable
from slt_fairseq.models.backbone_weights import find_state_dict_mismatch
from slt_fairseq.models.checkpoint import CorruptCheckpointError, is_valid_archive, read_checkpoint

logger = logging.getLogger(__name__)

EXTRA_STATE_KEY = "slt_fairseq"  # our entry in a checkpoint's extra_state
CHECKPOINT_FILE_PATTERN = re.compile(r"checkpoint(\d+|_\d+_\d+|_best|\.best_.+)\.pt")


def start_training(load: Call, cfg: DictConfig, trainer: Trainer, **kwargs: Any) -> Any:
    """Validate the options, and give fairseq's `load` the validated checkpoint, if there is one."""
    if not is_slt_task(trainer.task):
        with checkpoint_loading.override_checkpoint_loader(checkpoint_loading.ORIGINAL_LOADER):
            return load(cfg, trainer, **kwargs)
    trainer.task.check_training(trainer.cfg)
    state, trainer.slt_parent_sha256 = _prepare_checkpoint(cfg, trainer)
    training_loop.save_on_sigterm()
    with checkpoint_loading.override_checkpoint_loader(lambda *_, **__: state):
        return load(cfg, trainer, **kwargs)


def add_resume_state(
    save: Call, trainer: Trainer, filename: str, extra_state: dict[str, Any]
) -> Any:
    """Store the hash of --finetune-from-model and the early-stopping state."""
    if hasattr(trainer, "slt_parent_sha256"):
        resume_state = {
            "parent": trainer.slt_parent_sha256,
            "patience": dict(training_loop.get_early_stopping_state()),
        }
        extra_state = {**extra_state, EXTRA_STATE_KEY: resume_state}
    return save(trainer, filename, extra_state)


def _prepare_checkpoint(
    cfg: DictConfig, trainer: Trainer
) -> tuple[dict[str, Any] | None, str | None]:
    """Return the checkpoint to load and the SHA-256 of the run's parent. Either may be None."""
    save_directory = Path(cfg.save_dir)
    if trainer.is_data_parallel_master:
        for temporary_path in save_directory.glob(f"checkpoint*.pt{TEMPORARY_SUFFIX}"):
            temporary_path.unlink()
        # fairseq replaces and prunes these by name.
        check_replaceable(*_list_checkpoints(save_directory))
    parent_path = cfg.finetune_from_model
    parent_sha256 = (
        compute_sha256(_require_file(parent_path, "--finetune-from-model")) if parent_path else None
    )

    resume_path = _find_checkpoint_to_resume(cfg, trainer.checkpoint_suffix)
    if not (path := resume_path or cfg.continue_once or parent_path):
        return None, None
    is_fine_tuning = not (resume_path or cfg.continue_once)
    try:
        state = read_checkpoint(Path(path), mmap=False)  # the file is about to be replaced
    except CorruptCheckpointError:
        if not resume_path or cfg.restore_file != LAST_CHECKPOINT_FILE:
            raise
        path = resume_path = _find_latest_valid_checkpoint(resume_path)
        cfg.restore_file, cfg.finetune_from_model = str(resume_path), None
        state = read_checkpoint(resume_path, mmap=False)
    _validate_and_upgrade_state(state, trainer, str(path), is_fine_tuning)
    if not resume_path:
        return state, parent_sha256

    resume_state = state["extra_state"].get(EXTRA_STATE_KEY, {"parent": None, "patience": {}})
    if parent_sha256 and parent_sha256 != resume_state["parent"]:
        raise SltError(
            f"{resume_path} was not fine-tuned from {parent_path}, and resuming it would "
            "ignore that model; choose a new --save-dir"
        )
    if not (cfg.reset_optimizer or cfg.reset_meters):
        training_loop.get_early_stopping_state().update(resume_state["patience"])
    if not cfg.reset_optimizer:
        _exit_if_finished(trainer.cfg, state["optimizer_history"][-1]["num_updates"])
        _check_optimizer(state, trainer, resume_path)
    return state, resume_state["parent"]


def _require_file(path: str, flag: str) -> Path:
    if not Path(path).is_file():
        raise SltError(f"{flag} {path} does not exist")
    return Path(path)


def _find_checkpoint_to_resume(cfg: DictConfig, suffix: str) -> Path | None:
    if cfg.restore_file != LAST_CHECKPOINT_FILE:
        return _require_file(cfg.restore_file.replace(".pt", f"{suffix}.pt"), "--restore-file")
    last_path = Path(cfg.save_dir, f"checkpoint_last{suffix}.pt")
    return last_path if last_path.exists() else None


def _list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoints that fairseq names, except the last."""
    return [path for path in directory.glob("*.pt") if CHECKPOINT_FILE_PATTERN.fullmatch(path.name)]


def _find_latest_valid_checkpoint(last_path: Path) -> Path:
    other_paths = _list_checkpoints(last_path.parent)
    for path in sorted(other_paths, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        if is_valid_archive(path):
            logger.warning(f"{last_path} is damaged; resuming from {path}")
            return path
    raise SltError(
        f"{last_path} is damaged and no other checkpoint is readable; remove it to restart"
    )


def _validate_and_upgrade_state(
    state: dict[str, Any], trainer: Trainer, path: str, is_fine_tuning: bool
) -> None:
    model = trainer.get_model()
    trainer.task.check_checkpoint(state, model, path, is_fine_tuning)
    model.upgrade_state_dict(state["model"])
    if fault := find_state_dict_mismatch(model, state["model"]):
        raise SltError(f"{path} has weights that do not fit its model: {fault}")
    if trainer.cfg.ema.store_ema:  # fairseq's own fallback reads the weights after deleting them
        state["extra_state"].setdefault("ema", state["model"])


def _check_optimizer(state: dict[str, Any], trainer: Trainer, path: Path) -> None:
    if "last_optimizer_state" not in state:
        logger.warning(f"{path} holds no optimizer, so updates and schedule start again from 0")
        return
    for component, current in (
        ("criterion", trainer.get_criterion()),
        ("optimizer", trainer.optimizer),
    ):
        if (saved_name := state["optimizer_history"][-1][f"{component}_name"]) != type(
            current
        ).__name__:
            raise SltError(
                f"{path} was trained with the {component} {saved_name}, "
                f"not {type(current).__name__}; repeat its options, or add --reset-optimizer"
            )


def _exit_if_finished(cfg: DictConfig, update_count: int) -> None:
    """fairseq would train a finished run further, and could overwrite its best checkpoint."""
    stalled_count = training_loop.get_early_stopping_state().get("num_runs", 0)
    if (
        0 < cfg.optimization.max_update <= update_count
        or 0 < cfg.checkpoint.patience <= stalled_count
    ):
        logger.info(f"training already finished at update {update_count}")
        sys.exit(0)
