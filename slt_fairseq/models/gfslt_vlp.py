"""GFSLT with the class token and text encoder of vision-language pre-training."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slt_fairseq.models.config import SignTransformerConfig
from slt_fairseq.models.encoder import EncoderOutput
from slt_fairseq.models.gfslt import Gfslt
from slt_fairseq.models.input_spec import ModelInputSpec
from slt_fairseq.models.layers import PackedLayout
from slt_fairseq.models.text_encoder import TextEncoder

INITIAL_LOGIT_SCALE, MAX_LOGIT_SCALE = 1 / 0.07, 100.0  # of the cosines, as in CLIP


class VlpOutput(NamedTuple):
    videos: Tensor  # (B, D), whose norm is the learned logit scale
    texts: Tensor  # (B, D), of norm 1
    logits: Tensor  # (target positions, symbols), for reconstructing the masked sentences


class PretrainingModules(nn.Module):
    """The modules that translation does not use."""

    def __init__(self, text_encoder: TextEncoder, width: int) -> None:
        super().__init__()
        self.text_encoder, text_width = text_encoder, text_encoder.width
        self.class_token = nn.Parameter(torch.randn(width))
        self.video_output = nn.Linear(width, text_width, bias=False)
        self.log_scale = nn.Parameter(torch.tensor([math.log(INITIAL_LOGIT_SCALE)]))
        self.bridge = nn.Identity() if text_width == width else nn.Linear(text_width, width)


class GfsltVlp(Gfslt):
    task_names = ("slt_vlp",)

    def __init__(
        self,
        cfg: SignTransformerConfig,
        spec: ModelInputSpec,
        build_text_encoder: Callable[[], TextEncoder],
        mask_share: float,
    ) -> None:
        super().__init__(cfg, spec)
        self.gloss_output.requires_grad_(False)
        self.pretraining = PretrainingModules(build_text_encoder(), cfg.embed_dim)
        self.mask_share = mask_share

    def forward(  # type: ignore[override]
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        sentences: Sequence[str],
        target_positions: PackedLayout,
    ) -> VlpOutput:
        """Encode B clips and their `sentences`. Other arguments are as in `SignTransformer`."""
        modules, text_encoder = self.pretraining, self.pretraining.text_encoder
        states = self.encoder(src_tokens, src_lengths, modules.class_token).states
        videos = F.normalize(modules.video_output(states[:, 0]).float())
        tokens = text_encoder.tokenize_batch(sentences)
        texts = F.normalize(text_encoder.embed_sentences(tokens).float())

        random_factors = torch.rand(len(texts)) if self.training else torch.full([len(texts)], 0.5)
        with torch.no_grad():
            masked_states = text_encoder(
                text_encoder.mask_suffixes(tokens, self.mask_share * random_factors.to(texts))
            )
        source = EncoderOutput(modules.bridge(masked_states), tokens.lengths)
        logits, _ = self.decoder(prev_output_tokens, source, target_positions=target_positions)
        return VlpOutput(modules.log_scale.exp().clamp(max=MAX_LOGIT_SCALE) * videos, texts, logits)
