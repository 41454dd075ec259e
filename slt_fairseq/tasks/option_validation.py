"""Validates the training options before the first update."""

from collections.abc import Sequence

import torch
from omegaconf import DictConfig

from slt_fairseq.errors import SltError
from slt_fairseq.models.settings import (
    ArchitectureSettings,
    InvalidSettingError,
    select_architecture_options,
    select_plugin_options,
    validate_plugin_options,
    validate_setting,
)


def check_training_options(
    cfg: DictConfig, criterions: Sequence[str], metric_names: Sequence[str]
) -> None:
    """Raise for invalid options. `metric_names` are what validation reports besides losses."""
    if cfg.criterion._name not in criterions:
        raise SltError(f"--task {cfg.task._name} needs --criterion {criterions[0]}")
    if cfg.optimizer is None:
        raise SltError("no optimizer is chosen; add --optimizer slt_adamw")
    sizes = {
        "--batch-size": cfg.dataset.batch_size,
        "--max-tokens": cfg.dataset.max_tokens,
        "--max-frames": cfg.task.max_frames,
    }
    for flag, size in sizes.items():
        if size is not None and size < 1:
            raise SltError(f"{flag} must be at least 1")
    for name in ("speed_jitter", "frame_drop", "frame_repeat", "pose_affine", "pose_mirror"):
        if not 0 <= cfg.task[name] < 1:
            raise SltError(f"--{name.replace('_', '-')} must be at least 0 and below 1")
    if not 0 <= cfg.task.frame_affine <= 1:
        raise SltError("--frame-affine must be between 0 and 1")
    if (cfg.common.fp16 or cfg.common.amp) and (cfg.common.cpu or not torch.cuda.is_available()):
        raise SltError("training with --fp16 or --amp needs a GPU")
    if cfg.common.seed < 0:
        raise SltError("--seed cannot be negative")
    for option in ("synthetic", "paraphrases"):
        if cfg.task.get(option) and cfg.task.train_subset in cfg.dataset.valid_subset.split(","):
            raise SltError(f"with --{option}, --valid-subset cannot name the training split")
    _check_best_checkpoint_metric(cfg, metric_names)
    _check_finetuning_options(cfg.checkpoint)
    _check_model_options(cfg.model)


def _check_model_options(cfg: DictConfig) -> None:
    """Raise for values with which the checkpoints could not be loaded or packed."""
    try:
        validate_setting(ArchitectureSettings, select_architecture_options(cfg), "", cfg._name)
        validate_plugin_options(cfg._name, select_plugin_options(cfg), cfg._name)
    except InvalidSettingError as error:
        raise InvalidSettingError(cfg._name, error.flag, error.value) from None


def _check_finetuning_options(cfg: DictConfig) -> None:
    reset_options = ("reset_optimizer", "reset_lr_scheduler", "reset_meters", "reset_dataloader")
    has_restore_file = cfg.restore_file != "checkpoint_last.pt"
    if cfg.finetune_from_model and (has_restore_file or any(cfg[name] for name in reset_options)):
        raise SltError("--finetune-from-model goes with no --restore-file and no --reset-* option")


def _check_best_checkpoint_metric(cfg: DictConfig, metric_names: Sequence[str]) -> None:
    valid_metrics = ["loss", *metric_names]
    if "label_smoothing" in cfg.criterion:
        valid_metrics.append("nll_loss")
    if cfg.criterion.get("ctc_weight"):
        valid_metrics.append("ctc_loss")
    metric = cfg.checkpoint.best_checkpoint_metric
    if metric not in valid_metrics:
        raise SltError(
            f"--best-checkpoint-metric is {metric}; choose from {', '.join(valid_metrics)}"
        )
    # fairseq would keep the worst checkpoint if the direction were left out or wrong.
    is_higher_better = metric in ("bleu", "retrieval")
    if not is_higher_better and cfg.checkpoint.maximize_best_checkpoint_metric:
        raise SltError(f"lower {metric} is better; leave out --maximize-best-checkpoint-metric")
    cfg.checkpoint.maximize_best_checkpoint_metric = is_higher_better
