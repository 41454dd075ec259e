"""Vision-language pre-training of GFSLT, which `slt_translation` then fine-tunes."""

import logging
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from fairseq.tasks import register_task
from omegaconf import DictConfig
from torch import Tensor

from slt_fairseq.criterions.all_gather import all_gather_values
from slt_fairseq.criterions.vlp import METRIC_SCALES, compute_contrastive_metrics
from slt_fairseq.errors import SltError
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.config import EncoderConfig
from slt_fairseq.models.gfslt import Gfslt
from slt_fairseq.models.gfslt_vlp import GfsltVlp
from slt_fairseq.models.language_tags import select_language_tag
from slt_fairseq.models.text_encoder import (
    RANDOM_ENCODER_NAME,
    PretrainedTextEncoder,
    SmallTextEncoder,
    TextEncoder,
    load_tokenizer,
)
from slt_fairseq.tasks.translation import SignTranslationConfig, SignTranslationTask

logger = logging.getLogger(__name__)

TRANSLATION_METRICS = ("bleu", "wer", "nll_loss", "ctc_loss")
TOKENIZER_CHECK_SENTENCE_COUNT = 100
VALIDATION_CHUNK_SIZE = 256  # pairs that are compared with the whole split at once


@dataclass
class VlpConfig(SignTranslationConfig):
    text_encoder: str = field(
        default="facebook/mbart-large-cc25",
        metadata={"help": f"a transformers model's name or directory, or {RANDOM_ENCODER_NAME}"},
    )
    freeze_text_encoder: bool = field(default=False, metadata={"help": "do not train it"})
    mask_share: float = field(
        default=0.15, metadata={"help": "maximum fraction of a sentence to mask, from its end"}
    )


@register_task("slt_vlp", dataclass=VlpConfig)
class VlpTask(SignTranslationTask):
    criterions = ("slt_vlp",)
    parent_tasks = ()
    validation_beam = 0
    validation_metrics = ("contrastive_loss", "masked_loss", "retrieval")
    with_text_weights = True  # if False, only the text encoder's tokenizer is loaded

    def __init__(self, cfg: VlpConfig, **options: Any) -> None:
        super().__init__(cfg, **options)
        self._validation_outputs: dict[
            int, tuple[Tensor, str]
        ] = {}  # vectors and sentence, by clip

    def create_model(self, model_class: type[SignModel], cfg: EncoderConfig) -> SignModel:
        if not issubclass(model_class, Gfslt):
            raise SltError("--task slt_vlp needs --arch slt_gfslt, slt_gfslt_s or slt_gfslt_xs")
        build_text_encoder = partial(self.build_text_encoder, cfg.dropout)
        return GfsltVlp(cfg, self.input_spec, build_text_encoder, self.cfg.mask_share)

    def build_text_encoder(self, dropout: float) -> TextEncoder:
        name, freeze = self.cfg.text_encoder, self.cfg.freeze_text_encoder
        if name != RANDOM_ENCODER_NAME:
            clips = self.data.read_clips(self.cfg.train_subset)[:TOKENIZER_CHECK_SENTENCE_COUNT]
            tokenizer = load_tokenizer(name, self.data.lang, [clip.text for clip in clips])
            omitted_id = select_language_tag(tokenizer, self.data.lang)
            if self.with_text_weights:
                return PretrainedTextEncoder(name, tokenizer, omitted_id, freeze)
        return SmallTextEncoder(self.target_vocabulary, dropout).requires_grad_(not freeze)

    def check_training(self, cfg: DictConfig) -> None:
        checkpoint_config = cfg.checkpoint
        if (metric := checkpoint_config.best_checkpoint_metric) in TRANSLATION_METRICS:
            logger.info(f"pre-training has no {metric}; its best checkpoint is chosen by loss")
            (
                checkpoint_config.best_checkpoint_metric,
                checkpoint_config.maximize_best_checkpoint_metric,
            ) = "loss", False
        super().check_training(cfg)
        if not 0 <= self.cfg.mask_share <= 1:
            raise SltError("--mask-share must be between 0 and 1")
        if cfg.dataset.batch_size == 1:
            raise SltError("the contrastive loss needs --batch-size 2 or more, got 1")

    # Checkpoints

    @property
    def _text_encoder_flags(self) -> str:
        freeze_flag = " --freeze-text-encoder" * self.cfg.freeze_text_encoder
        return f"--text-encoder {self.cfg.text_encoder}{freeze_flag}"

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "text_encoder": self._text_encoder_flags}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        raise SltError(
            "--task slt_vlp cannot translate; fine-tune its checkpoint with "
            "--task slt_translation --finetune-from-model, and use that task"
        )

    def check_checkpoint(
        self, state: Mapping[str, Any], model: SignModel, path: str, fine_tuning: bool = False
    ) -> None:
        super().check_checkpoint(state, model, path, fine_tuning)
        if (saved_flags := state["task_state"]["text_encoder"]) != self._text_encoder_flags:
            raise SltError(
                f"{path} was trained with {saved_flags}, not with {self._text_encoder_flags}"
            )

    # Steps

    def train_step(self, sample: dict[str, Any], *args: Any, **options: Any) -> Any:
        """Mark the dummy batch, with `ignore_grad`, of a process that has no batches left."""
        return super().train_step({**sample, "dummy": options.get("ignore_grad")}, *args, **options)

    def valid_step(
        self, sample: dict[str, Any], model: SignModel, criterion: Any
    ) -> tuple[Any, int, dict[str, Any]]:
        loss, sample_size, log = super().valid_step(sample, model, criterion)
        pairs = zip(map(Tensor.clone, log.pop("vectors").cpu()), sample["references"], strict=True)
        self._validation_outputs.update(zip(sample["id"].tolist(), pairs, strict=True))
        return loss, sample_size, log

    def post_validate(self, model: SignModel, stats: Any, agg: Any) -> None:
        """Compute the contrastive metrics over the whole split, independently of the batches."""
        outputs, self._validation_outputs = (
            ChainMap(*all_gather_values(self._validation_outputs)),
            {},
        )
        rows, sentences = zip(*(outputs[clip] for clip in sorted(outputs)), strict=True)
        vectors = torch.stack(rows)
        chunk_sums = [
            compute_contrastive_metrics(
                vectors, sentences, slice(start, start + VALIDATION_CHUNK_SIZE)
            )
            for start in range(0, len(rows), VALIDATION_CHUNK_SIZE)
        ]
        for key in chunk_sums[0]:
            stats[key] = round(
                METRIC_SCALES[key] * sum(chunk[key].item() for chunk in chunk_sums) / len(rows), 3
            )
        stats["loss"] = round(stats["contrastive_loss"] + stats["masked_loss"], 3)
        for key in METRIC_SCALES:
            stats.pop(f"best_{key}", None)  # fairseq took it from the batches' scores
        super().post_validate(model, stats, agg)
