"""Vision-language pre-training: match clips with sentences, and reconstruct masked sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from fairseq.criterions import FairseqCriterion, register_criterion
from fairseq.logging import metrics
from fairseq.tasks import FairseqTask
from torch import Tensor
from torch.nn import functional as F

from slt_fairseq.criterions.all_gather import all_gather_rows
from slt_fairseq.criterions.translation import TranslationLossConfig
from slt_fairseq.errors import SltError
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.layers import PackedLayout
from slt_fairseq.text.vocabulary import PAD

# The factor that converts each logged sum to bits or percent.
METRIC_SCALES = {
    **dict.fromkeys(("loss", "contrastive_loss", "masked_loss"), 1 / math.log(2)),
    "retrieval": 100,
}


def compute_contrastive_metrics(
    vectors: Tensor, sentences: Sequence[str], rows: slice
) -> dict[str, Tensor]:
    """Return sums over `rows` of N pairs, whose (N, 2, D) `vectors` embed a clip and its sentence.

    Each clip is classified among all N sentences, and each sentence among all clips. Pairs with the
    same sentence are not negatives of each other. `retrieval` counts correctly classified clips.
    """
    index_by_sentence = {sentence: index for index, sentence in enumerate(sentences)}
    keys = torch.tensor(
        [index_by_sentence[sentence] for sentence in sentences], device=vectors.device
    )
    row_indices = torch.arange(len(keys), device=keys.device)[rows]
    duplicate_mask = (keys[rows, None] == keys).scatter_(1, row_indices[:, None], False)
    videos, texts = vectors.unbind(1)
    with torch.autocast(vectors.device.type, enabled=False):  # the scale magnifies rounding
        logits = torch.stack([videos[rows] @ texts.T, texts[rows] @ videos.T], 2)
    logits = logits.masked_fill(duplicate_mask[..., None], -math.inf)
    return {
        "contrastive_loss": -logits.log_softmax(1)[
            torch.arange(len(row_indices)), row_indices
        ].sum()
        / 2,
        "retrieval": (logits[..., 0].argmax(1) == row_indices).sum(),
    }


@dataclass
class VlpLossConfig(TranslationLossConfig):
    """Takes --ctc-weight without using it, so that one set of flags serves both phases."""

    masked_weight: float = field(
        default=1.0, metadata={"help": "weight of the loss on the masked sentences"}
    )


@register_criterion("slt_vlp", dataclass=VlpLossConfig)
class VlpCriterion(FairseqCriterion):
    def __init__(self, task: FairseqTask, label_smoothing: float, masked_weight: float) -> None:
        super().__init__(task)
        if task.cfg._name != "slt_vlp":
            raise SltError("--criterion slt_vlp needs --task slt_vlp")
        if not (0 <= label_smoothing < 1 and masked_weight >= 0):
            raise SltError("--label-smoothing must be in [0, 1), and --masked-weight at least 0")
        self.label_smoothing, self.masked_weight = label_smoothing, masked_weight

    def forward(
        self, model: SignModel, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """In training, the other processes' pairs are negatives too, unless they are a `dummy`.

        In validation, the log also holds the pairs' `vectors`.
        """
        sentences, target_mask = sample["references"], sample["target"] != PAD
        target_positions = PackedLayout(target_mask, sample["ntokens"])
        output = model(
            **sample["net_input"], sentences=sentences, target_positions=target_positions
        )
        losses = F.cross_entropy(
            output.logits.float(),
            target_positions.pack(sample["target"]),
            reduction="none",
            label_smoothing=self.label_smoothing,
        )
        clip_mask = target_mask.view(len(sentences), -1)
        masked_loss = (
            losses / clip_mask.sum(1, keepdim=True).expand_as(clip_mask)[clip_mask]
        ).sum()

        vectors = torch.stack([output.videos, output.texts], 1)
        pair_count = 0 if sample.get("dummy") else len(sentences)
        if model.training:
            log = compute_contrastive_metrics(
                *all_gather_rows(vectors[:pair_count], sentences[:pair_count])
            )
        else:
            log = {
                **compute_contrastive_metrics(vectors, sentences, slice(None)),
                "vectors": vectors,
            }
        log["masked_loss"] = self.masked_weight * masked_loss * bool(pair_count)
        loss = log["loss"] = log["contrastive_loss"] + log["masked_loss"]
        sizes = {"ntokens": sample["ntokens"] * bool(pair_count), "nsentences": pair_count}
        return loss, pair_count, {**{key: value.detach() for key, value in log.items()}, **sizes}

    @classmethod
    def reduce_metrics(cls, logging_outputs: Sequence[dict[str, Any]]) -> None:
        pair_count = sum(output["nsentences"] for output in logging_outputs)
        for key, scale in METRIC_SCALES.items():
            total = sum(output[key] for output in logging_outputs)
            metrics.log_scalar(key, scale * total / max(pair_count, 1), pair_count, round=3)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        return True
