"""Stops a run on NaN, infinity or GPU memory exhaustion, and reports the cause.

fairseq writes crash.pt and fails in its NaN detector, continues after a NaN validation loss, and
skips each batch that does not fit in memory, however many there are.
"""

import re
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.fairseq_patches.patch import Call, is_slt_task

OUT_OF_MEMORY_HINT = "lower --batch-size or --max-tokens"
DIVERGENCE_HINT = (
    "the features are finite, so lower --lr, add --clip-norm 1 or use --precision fp32"
)


def diagnose_update_failure(
    train_step: Call, trainer: Trainer, samples: list[Any], raise_oom: bool = False
) -> Any:
    if not is_slt_task(trainer.task):
        return train_step(trainer, samples, raise_oom)
    batch_ids = [sample["id"] for sample in samples if sample]
    # On a GPU, slt_adamw reports a gradient norm one update late.
    previous_batch_ids = getattr(trainer, "slt_batch_ids", []) if trainer.cuda else []
    trainer.slt_batch_ids = batch_ids
    update = trainer.get_num_updates() + 1
    try:
        return train_step(trainer, samples, True)
    except torch.OutOfMemoryError:
        raise SltError(
            f"the GPU ran out of memory in update {update}, on "
            f"{_format_batch_clips(trainer, batch_ids)}; {OUT_OF_MEMORY_HINT}, "
            "and raise --update-freq to keep the effective batch size"
        ) from None
    except FloatingPointError as error:
        if "inconsistent" in str(error) and not re.search("= -?(nan|inf)", str(error)):
            raise
        _check_finite_features(trainer.task)
        raise SltError(
            f"the gradient is NaN or infinite in update {update}"
            f"{' or the one before' if previous_batch_ids else ''}, on "
            f"{_format_batch_clips(trainer, previous_batch_ids + batch_ids)}; {DIVERGENCE_HINT}"
        ) from None


def skip_crash_checkpoint(
    save: Call, trainer: Trainer, filename: str, extra_state: dict[str, Any]
) -> Any:
    if is_slt_task(trainer.task) and Path(filename).name == "crash.pt":
        raise  # the error that fairseq is handling, before it starts its NaN detector
    return save(trainer, filename, extra_state)


def check_validation_loss(valid_step: Call, task: FairseqTask, *args: Any, **kwargs: Any) -> Any:
    loss, sample_size, log = valid_step(task, *args, **kwargs)
    if is_slt_task(task) and not loss.isfinite():
        _check_finite_features(task)
        raise SltError(f"the validation loss is {loss.item()}; {DIVERGENCE_HINT}")
    return loss, sample_size, log


def check_inference_input(
    inference_step: Call,
    task: FairseqTask,
    generator: Any,
    models: Any,
    sample: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if is_slt_task(task):
        check_finite_input(task, sample)
    return inference_step(task, generator, models, sample, *args, **kwargs)


def check_finite_input(task: FairseqTask, batch: Mapping[str, Any]) -> None:
    rows = batch["net_input"]["src_tokens"]
    if rows.is_floating_point() and not rows.sum().isfinite():
        _check_finite_features(task)


def _check_finite_features(task: FairseqTask) -> None:
    """No store is written with NaN or infinity, so stores are scanned only after a failure."""
    for dataset in task.datasets.values():
        store = dataset.store
        if store.rows.dtype.kind == "f":
            corrupt_ids = [
                clip_id
                for clip_id, (start, end) in zip(store.ids, pairwise(store.offsets), strict=True)
                if not np.isfinite(store.rows[start:end]).all()
            ]
            if corrupt_ids:
                raise SltError(
                    f"{store.path} is damaged: it has NaN or infinity in "
                    f"{format_truncated_list(corrupt_ids)}; delete it and run its stage again"
                ) from None


def _format_batch_clips(trainer: Trainer, batch_ids: list[torch.Tensor]) -> str:
    clips = trainer.task.dataset(trainer.cfg.dataset.train_subset).clips
    indices = [index for batch in batch_ids for index in batch.tolist()]
    clip_ids = [clips[index].id for index in indices if index < len(clips)]
    descriptions = [format_truncated_list(clip_ids, 8)] if clip_ids else []
    if synthetic_count := len(indices) - len(clip_ids):
        descriptions.append(f"{synthetic_count} synthetic samples")
    return ", and ".join(descriptions) or "no samples"
