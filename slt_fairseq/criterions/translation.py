"""Label-smoothed cross-entropy on the sentence, with an optional CTC term on its glosses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.dataclass import FairseqDataclass
from fairseq.tasks import FairseqTask
from torch import Tensor

from slt_fairseq.criterions.ctc import compute_ctc_loss, log_bits_per_token
from slt_fairseq.errors import SltError
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.layers import PackedLayout
from slt_fairseq.text.vocabulary import PAD


class LabelSmoothedCrossEntropy(torch.autograd.Function):
    """Summed cross-entropy of (N, symbols) logits, with and without label smoothing.

    Its gradient is the softmax minus the smoothed target, which takes two passes over the logits
    where autograd takes eight.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, target: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        log_probs = logits.log_softmax(-1, dtype=torch.float32)
        nll = -log_probs.gather(1, target[:, None]).sum()
        ctx.save_for_backward(log_probs, target)
        ctx.smoothing = smoothing
        ctx.mark_non_differentiable(nll)
        return (1 - smoothing) * nll - smoothing * log_probs.sum() / logits.size(1), nll

    @staticmethod
    def backward(ctx: Any, scale: Tensor, _: Tensor) -> tuple[Tensor, None, None]:
        log_probs, target = ctx.saved_tensors
        gradient = log_probs.exp().sub_(ctx.smoothing / log_probs.size(1))
        gradient[torch.arange(len(target), device=target.device), target] -= 1 - ctx.smoothing
        return gradient.mul_(scale), None, None


@dataclass
class TranslationLossConfig(FairseqDataclass):
    label_smoothing: float = field(
        default=0.1, metadata={"help": "probability mass spread uniformly over the vocabulary"}
    )
    ctc_weight: float = field(
        default=0.0,
        metadata={"help": "weight of a CTC loss on the encoder, for the samples that have glosses"},
    )


@register_criterion("slt_cross_entropy", dataclass=TranslationLossConfig)
class SignTranslationCriterion(FairseqCriterion):
    def __init__(self, task: FairseqTask, label_smoothing: float, ctc_weight: float) -> None:
        super().__init__(task)
        if not (0 <= label_smoothing < 1 and ctc_weight >= 0):
            raise SltError("--label-smoothing must be in [0, 1), and --ctc-weight at least 0")
        self.label_smoothing, self.ctc_weight = label_smoothing, ctc_weight

    def forward(
        self, model: SignModel, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        target_mask = sample["target"] != PAD
        target_positions, with_glosses = (
            PackedLayout(target_mask, sample["ntokens"]),
            self.ctc_weight > 0,
        )
        logits, extra = model(
            **sample["net_input"], with_glosses=with_glosses, target_positions=target_positions
        )
        loss, nll = LabelSmoothedCrossEntropy.apply(
            logits, target_positions.pack(sample["target"]), self.label_smoothing
        )

        log = {"nll_loss": nll.detach()}
        if self.ctc_weight > 0:
            # Once per target, as if each were a sample of its own.
            target_counts = target_mask[:, 0].view(len(sample["gloss"]), -1).sum(1)
            gloss_output = extra["glosses"]
            ctc_loss = compute_ctc_loss(
                gloss_output.logits, gloss_output.lengths, sample["gloss"], target_counts
            )
            loss = loss + self.ctc_weight * ctc_loss
            log["ctc_loss"] = ctc_loss.detach()
        else:  # data parallelism needs a gradient for every weight
            loss = loss + 0 * sum(p.float().sum() for p in model.gloss_output.parameters())
        sizes = {"ntokens": sample["ntokens"], "nsentences": sample["nsentences"]}
        return loss, sample["ntokens"], {"loss": loss.detach(), **log, **sizes}

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[dict[str, Any]]) -> None:
        for key in ("loss", "nll_loss", "ctc_loss"):
            if any(key in output for output in logging_outputs):
                log_bits_per_token(logging_outputs, key)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
