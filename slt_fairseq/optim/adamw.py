"""`--optimizer slt_adamw`: fairseq's Adam and its options, on PyTorch's fused kernel."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from inspect import unwrap
from typing import Any, List  # noqa: UP035

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.optim import FairseqOptimizer, register_optimizer
from omegaconf import II
from torch import Tensor

from slt_fairseq.errors import SltError
from slt_fairseq.fairseq_patches.async_host_copy import AsyncHostCopy


@dataclass
class FusedAdamWConfig(FairseqDataclass):
    adam_betas: str = field(default="(0.9, 0.98)", metadata={"help": "decay of Adam's moments"})
    adam_eps: float = field(default=1e-8, metadata={"help": "added to Adam's denominator"})
    weight_decay: float = field(default=0.0, metadata={"help": "decoupled weight decay"})
    lr: List[float] = II("optimization.lr")  # noqa: UP006  (fairseq cannot read `list[float]`)
    half_precision: bool = II("common.fp16")
    mixed_precision: bool = II("common.amp")


class _UncompiledAdamW(torch.optim.AdamW):
    """Without the decorators for `torch.compile`, whose imports add seconds to every training."""

    add_param_group = unwrap(torch.optim.AdamW.add_param_group)
    load_state_dict = unwrap(torch.optim.AdamW.load_state_dict)
    state_dict = unwrap(torch.optim.AdamW.state_dict)
    step = torch.no_grad()(unwrap(torch.optim.AdamW.step))
    zero_grad = unwrap(torch.optim.AdamW.zero_grad)


@register_optimizer("slt_adamw", dataclass=FusedAdamWConfig)
class FusedAdamW(FairseqOptimizer):
    """Scaling and clipping only set a factor, which the kernel applies as it reads the gradients.

    On a GPU each gradient norm is returned one update late, which avoids a host
    synchronization. An update whose norm is not finite leaves the weights as they are.
    """

    supports_flat_params = True

    def __init__(self, cfg: FusedAdamWConfig, params: Iterable[torch.nn.Parameter]) -> None:
        super().__init__(cfg)
        try:
            self._optimizer = _UncompiledAdamW(params, fused=True, **self.optimizer_config)
        except (ValueError, SyntaxError, TypeError, IndexError) as error:
            raise SltError(
                f"bad --lr, --adam-betas, --adam-eps or --weight-decay: {error}"
            ) from None
        self._gradient_factor: Tensor | float = 1.0
        self._async_host_copy = AsyncHostCopy()
        # fairseq's loss scaling reads the gradients, and must detect an overflow immediately.
        self._scales_loss = cfg.half_precision or cfg.mixed_precision

    def multiply_grads(self, c: Tensor | float) -> None:
        if self._scales_loss:
            super().multiply_grads(c)
        else:
            self._gradient_factor = self._gradient_factor * c

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        gradients = [weight.grad for weight in self.params if weight.grad is not None]
        norm = (
            torch.nn.utils.get_total_norm(gradients, foreach=True).float() * self._gradient_factor
        )
        norm = aggregate_norm_fn(norm) if aggregate_norm_fn else norm
        if max_norm > 0:
            self.multiply_grads((max_norm / (norm + 1e-6)).clamp_(max=1))
        if self._scales_loss or not norm.is_cuda:
            return norm
        vars(self._optimizer)["found_inf"] = (~norm.isfinite()).float()
        return self._async_host_copy(norm)

    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        one = torch.ones((), device=next(self.params).device)
        vars(self._optimizer)["grad_scale"] = (
            one * scale / self._gradient_factor
        )  # as a GradScaler does
        self._optimizer.step(closure)

    def zero_grad(self) -> None:
        self._optimizer.zero_grad()
        self._gradient_factor = 1.0

    @property
    def optimizer_config(self) -> dict[str, Any]:
        return {
            "lr": self.cfg.lr[0],
            "betas": tuple(map(float, ast.literal_eval(self.cfg.adam_betas))),
            "eps": self.cfg.adam_eps,
            "weight_decay": self.cfg.weight_decay,
        }
