"""Patches `fairseq_cli.train`: early-stopping state, validation scores, and saving on SIGTERM."""

import logging
import signal
import sys
from threading import Event
from types import ModuleType
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from slt_fairseq.fairseq_patches.patch import Call, is_slt_task

logger = logging.getLogger(__name__)

_TRAIN_MODULE_NAME = "fairseq_cli.train"
_sigterm_received = Event()


def find_train_module() -> ModuleType | None:
    """Return `fairseq_cli.train` if it is loaded. Importing it would configure the root logger."""
    for name in ("__main__", "__mp_main__", _TRAIN_MODULE_NAME):  # `python -m` renames it
        module = sys.modules.get(name)
        if module and module.__spec__ and module.__spec__.name == _TRAIN_MODULE_NAME:
            return module
    return None


def get_early_stopping_state() -> dict[str, Any]:
    """Return the mutable best score (`best`) and count of validations since it (`num_runs`)."""
    module = find_train_module()
    return vars(module.should_stop_early) if module else {}


def save_on_sigterm() -> None:
    """Install the signal handler for `stop_after_sigterm`, if fairseq's training loop is loaded."""

    def handle_sigterm(*_: object) -> None:
        _sigterm_received.set()
        # A scheduler signals the loader workers too, and their exits must not abort the save.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    if find_train_module():
        _sigterm_received.clear()
        signal.signal(signal.SIGTERM, handle_sigterm)


def stop_after_sigterm(
    validate_and_save: Call,
    cfg: DictConfig,
    trainer: Trainer,
    task: FairseqTask,
    epoch_itr: Any,
    *args: Any,
) -> Any:
    """After the update in which SIGTERM arrived, save without validating and exit with 143."""
    losses, is_finished = validate_and_save(cfg, trainer, task, epoch_itr, *args)
    if not is_finished and is_slt_task(task) and _has_any_rank_received_sigterm(trainer):
        checkpoint_utils.save_checkpoint(cfg.checkpoint, trainer, epoch_itr, None)
        logger.warning(f"stopped by SIGTERM at update {trainer.get_num_updates()}")
        sys.exit(128 + signal.SIGTERM)
    return losses, is_finished


def _has_any_rank_received_sigterm(trainer: Trainer) -> bool:
    if trainer.data_parallel_world_size == 1:
        return _sigterm_received.is_set()
    rank_count = torch.tensor(int(_sigterm_received.is_set()), device=trainer.device)
    torch.distributed.all_reduce(rank_count)
    return bool(rank_count)


def report_score_to_scheduler(
    validate: Call, cfg: DictConfig, trainer: Trainer, *args: Any, **kwargs: Any
) -> Any:
    """Call the scheduler's `record_validation`, if it has one, before the checkpoint is saved."""
    scores = validate(cfg, trainer, *args, **kwargs)
    # CTC emits only blanks early in training, which is no plateau.
    is_all_blank = cfg.checkpoint.best_checkpoint_metric == "wer" and scores[0] == 100
    if hasattr(trainer.lr_scheduler, "record_validation") and not is_all_blank:
        sign = -1 if cfg.checkpoint.maximize_best_checkpoint_metric else 1
        trainer.lr_scheduler.record_validation(sign * float(scores[0]), trainer.get_num_updates())
    return scores
