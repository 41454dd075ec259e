"""Signformer (arXiv 2411.12901): a small translator with deformable attention and convolution."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from slt_fairseq.errors import SltError
from slt_fairseq.models.architectures import register_architectures
from slt_fairseq.models.config import EncoderConfig, SignTransformerConfig, override_config_defaults
from slt_fairseq.models.decoder import TextDecoder
from slt_fairseq.models.deformable_attention import DeformableAttention
from slt_fairseq.models.encoder import EncoderOutput, SignEncoder
from slt_fairseq.models.frontends import EmbeddingFrontend, Frontend
from slt_fairseq.models.input_spec import ModelInputSpec
from slt_fairseq.models.layers import (
    DecoderLayer,
    Dropout,
    PackedLayout,
    TimeStepBatchNorm,
    build_feed_forward,
    build_length_mask,
    compute_sinusoidal_positions,
)
from slt_fairseq.models.transformer import SignTransformer
from slt_fairseq.text.vocabulary import PAD

CONFIG_DEFAULTS = {
    "embed_dim": 256,
    "ffn_embed_dim": 1024,
    "encoder_layers": 1,
    "decoder_layers": 1,
}
UNUSED_OPTIONS = ("encoder_type", "frame_layers", "downsample", "attention_window")
KERNEL_SIZE = 31


class InputNorm(TimeStepBatchNorm):
    def normalize_and_add_positions(
        self, x: Tensor, length_mask: Tensor, first_position: int = 0
    ) -> Tensor:
        """Apply batch norm to the unpadded (B, T, width) steps, then softsign and positions."""
        layout = PackedLayout(length_mask)
        x = layout.unpack(F.softsign(self(layout.pack(x))))
        return x + compute_sinusoidal_positions(first_position, x.size(1), x)


class ConvolutionBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.widen = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width))
        self.depthwise = nn.Conv1d(
            2 * width, 2 * width, KERNEL_SIZE, padding="same", groups=2 * width
        )
        self.narrow = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU6(), nn.LayerNorm(width))

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, width) to the same shape. Padding is zeroed before the convolution."""
        x = self.widen(x) * build_length_mask(lengths, x.size(1))[..., None]
        return self.narrow(self.depthwise(x.mT).mT)


class SignformerLayer(nn.Module):
    def __init__(self, width: int, ffn_width: int, head_count: int, dropout: float) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = DeformableAttention(width, head_count)
        self.convolution = ConvolutionBlock(width)
        self.feed_forward = build_feed_forward(width, ffn_width)
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map (B, T, width) to the same shape."""
        x = x + self.dropout(self.attention(self.attention_norm(x), lengths))
        x = x + self.dropout(self.convolution(x, lengths))
        return self.norm(x + 0.5 * self.dropout(self.feed_forward(x)))


class SignformerEncoder(SignEncoder):
    def __init__(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> None:
        for name in UNUSED_OPTIONS:
            if getattr(cfg, name) != getattr(EncoderConfig, name):
                raise SltError(f"Signformer has no --{name.replace('_', '-')}")
        super().__init__(cfg, settings)
        self.input_norm = InputNorm(cfg.embed_dim)

    def build_frontend(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> Frontend:
        """Project feature vectors with one linear layer, without downsampling."""
        if "dim" in settings:
            return EmbeddingFrontend(cfg, settings)
        return super().build_frontend(cfg, settings)

    def build_layer(self, cfg: EncoderConfig) -> nn.Module:
        return SignformerLayer(cfg.embed_dim, cfg.ffn_embed_dim, cfg.attention_heads, cfg.dropout)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, **_: Any) -> EncoderOutput:
        x, lengths = self.frontend(src_tokens, src_lengths)
        x = self.dropout(
            self.input_norm.normalize_and_add_positions(x, build_length_mask(lengths, x.size(1)))
        )
        for layer in self.layers:
            x = layer(x, lengths)
        return EncoderOutput(self.norm(x), lengths)


class NestedResidual(nn.Module):
    """An additional layer norm before a block, and an additional residual connection."""

    def __init__(self, width: int, block: nn.Module) -> None:
        super().__init__()
        self.norm, self.block = nn.LayerNorm(width), block

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        return x + self.block(x)


class SignformerDecoder(TextDecoder):
    def __init__(
        self, vocabulary_size: int, layer_count: int, width: int, *layer_arguments: Any
    ) -> None:
        super().__init__(vocabulary_size, layer_count, width, *layer_arguments)
        self.input_norm = InputNorm(width)
        self.output = nn.Linear(width, vocabulary_size, bias=False)
        for layer in cast(list[DecoderLayer], self.layers):
            layer.feed_forward = NestedResidual(width, layer.feed_forward)

    def embed_tokens(self, tokens: Tensor, first_position: int) -> Tensor:
        return self.input_norm.normalize_and_add_positions(
            self.embedding(tokens), tokens != PAD, first_position
        )


class Signformer(SignTransformer):
    encoder_class = SignformerEncoder
    decoder_class = SignformerDecoder

    def __init__(self, cfg: SignTransformerConfig, spec: ModelInputSpec) -> None:
        super().__init__(cfg, spec)
        for name, weight in self.named_parameters():
            if weight.ndim == 2 and ".backbone." not in name:
                torch.nn.init.xavier_uniform_(weight)


register_architectures(
    "slt_signformer", Signformer, override_config_defaults(SignTransformerConfig, CONFIG_DEFAULTS)
)
