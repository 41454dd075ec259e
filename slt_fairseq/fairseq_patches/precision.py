"""Reduced precision: bfloat16 products with float32 weights, and raw features under --fp16."""

from typing import Any

import torch
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.trainer import Trainer

from slt_fairseq.fairseq_patches.patch import Call, is_slt_task
from slt_fairseq.models.base import SignModel


def wrap_with_autocast(forward: Call, model: SignModel) -> Call:
    """Return `forward` with its matrix products in bfloat16, if --precision selects that."""
    if model.get_matmul_dtype() == torch.bfloat16:
        return torch.autocast(next(model.parameters()).device.type, torch.bfloat16)(forward)
    return forward


def step_amp_optimizer(optimizer: AMPOptimizer) -> None:
    """fairseq passes the scaler another object than it unscaled, so it would unscale twice."""
    optimizer.scaler.step(optimizer.optimizer)
    optimizer.scaler.update()


def convert_bf16_option(parse: Call, *args: Any, **kwargs: Any) -> Any:
    """Convert --bf16 to --precision bf16. fairseq would enable TPU mode."""
    parsed = parse(*args, **kwargs)
    if getattr(parsed, "bf16", False) and getattr(parsed, "task", "").startswith("slt_"):
        parsed.bf16 = parsed.memory_efficient_bf16 = parsed.tpu = False
        parsed.precision = "bf16"
    return parsed


def keep_feature_dtype(convert: Call, trainer: Trainer, sample: Any) -> Any:
    """Under --fp16, raw features could overflow. Our encoders cast them after standardizing."""
    return sample if is_slt_task(trainer.task) else convert(trainer, sample)
