"""The CTC loss on glosses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask
from torch import Tensor
from torch.nn import functional as F

from slt_fairseq.models.base import SignModel
from slt_fairseq.text.vocabulary import BLANK, PAD


def compute_ctc_loss(
    logits: Tensor, lengths: Tensor, glosses: Tensor, weights: Tensor | int = 1
) -> Tensor:
    """Return the summed loss of (B, T, V) logits for padded (B, U) glosses, with (B,) weights.

    A sample with no glosses, or with fewer steps than CTC needs for them, has a loss of 0.
    """
    gloss_counts = (glosses != PAD).sum(1)
    log_probs = logits.float().log_softmax(-1).transpose(0, 1)
    losses = F.ctc_loss(
        log_probs, glosses, lengths, gloss_counts, BLANK, "none", zero_infinity=True
    )
    return (losses * (gloss_counts > 0) * weights).sum()


def compute_flat_start_loss(logits: Tensor, lengths: Tensor, glosses: Tensor) -> Tensor:
    """Return the cross-entropy, over the non-blank classes, against a uniform segmentation.

    Shapes are as for `compute_ctc_loss`. Each gloss has weight 1, divided among its steps.
    """
    gloss_counts = (glosses != PAD).sum(1, keepdim=True)  # (B, 1)
    step_centers = (torch.arange(logits.size(1), device=logits.device) + 0.5) / lengths[:, None]
    labels = glosses.gather(
        1, (step_centers * gloss_counts).long().clamp(max=glosses.size(1) - 1)
    )  # (B, T)
    gloss_logits = logits[..., BLANK + 1 :].float().transpose(1, 2)
    losses = F.cross_entropy(gloss_logits, labels - BLANK - 1, reduction="none")
    return (losses * (step_centers < 1) * gloss_counts / lengths[:, None]).sum()


def log_bits_per_token(outputs: Sequence[dict[str, Any]], key: str) -> None:
    """Log a summed loss as fairseq does: in bits per target token."""
    total = sum(output.get(key, 0) for output in outputs)
    token_count = sum(output.get("ntokens", 0) for output in outputs)
    metrics.log_scalar(key, total / max(token_count, 1) / math.log(2), token_count, round=3)


@dataclass
class GlossCtcConfig(FairseqDataclass):
    flat_start_updates: int = field(
        default=200,
        metadata={
            "help": "for this many updates, add a decaying loss against a uniform segmentation "
            "of each clip, so that CTC emits glosses near their signs"
        },
    )


@register_criterion("slt_ctc", dataclass=GlossCtcConfig)
class GlossCtcCriterion(FairseqCriterion):
    def __init__(self, task: FairseqTask, flat_start_updates: int) -> None:
        super().__init__(task)
        self.flat_start_updates = flat_start_updates

    def forward(
        self, model: SignModel, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        output = model(**sample["net_input"])
        loss = compute_ctc_loss(output.logits, output.lengths, sample["gloss"])
        token_count = sample["ntokens"] - sample["nsentences"]  # CTC has no end symbol
        log = {"loss": loss.detach(), "ntokens": token_count, "nsentences": sample["nsentences"]}
        if model.training and model.num_updates < self.flat_start_updates:
            weight = 1 - model.num_updates / self.flat_start_updates
            loss = loss + weight * compute_flat_start_loss(
                output.logits, output.lengths, sample["gloss"]
            )
        return loss, token_count, log

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[dict[str, Any]]) -> None:
        log_bits_per_token(logging_outputs, "loss")

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
