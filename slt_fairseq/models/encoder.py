"""The encoder: a front end for the feature kind, then layers that add temporal context."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from fairseq.models import FairseqEncoder
from torch import Tensor, nn

from slt_fairseq.models import frontends
from slt_fairseq.models.config import EncoderConfig, validate_encoder_config
from slt_fairseq.models.layers import (
    PADDED_LAYOUT,
    ConvolutionLayer,
    Dropout,
    EncoderLayer,
    PackedLayout,
    RecurrentLayer,
    build_length_mask,
    compute_sinusoidal_positions,
)
from slt_fairseq.models.video_frontend import VideoFrontend

# By feature kind.
FRONTENDS: dict[str, Callable[[EncoderConfig, Mapping[str, Any]], frontends.Frontend]] = {
    "pose": frontends.FeatureFrontend,
    "imported": frontends.FeatureFrontend,
    "rgb": VideoFrontend,
    "embedding": frontends.EmbeddingFrontend,
    "gloss": frontends.TokenFrontend,
    "recognized": frontends.TokenFrontend,
    "text": frontends.TokenFrontend,
}


@dataclass
class EncoderOutput:
    states: Tensor  # (B, T, width)
    lengths: Tensor  # (B,)

    @cached_property
    def mask(self) -> Tensor:
        """The (B, 1, 1, T) attention mask, which is False at padding."""
        return build_length_mask(self.lengths, self.states.size(1))[:, None, None, :]


class SignEncoder(FairseqEncoder):
    """A subclass may override `build_frontend`, `build_layer` or `forward`."""

    defaults = EncoderConfig  # an option that differs from these was set by the user

    def __init__(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> None:
        super().__init__(None)
        validate_encoder_config(cfg, settings["kind"], self.defaults)
        self.uses_attention = cfg.encoder_type == "transformer"
        self.window = cfg.attention_window
        self.frontend = self.build_frontend(cfg, settings)
        self.layers = self.build_layers(cfg)
        self.norm = nn.LayerNorm(cfg.embed_dim)
        self.dropout = Dropout(cfg.dropout)

    def build_frontend(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> frontends.Frontend:
        return FRONTENDS[settings["kind"]](cfg, settings)

    def build_layers(self, cfg: EncoderConfig) -> nn.ModuleList:
        return nn.ModuleList(self.build_layer(cfg) for _ in range(cfg.encoder_layers))

    def build_layer(self, cfg: EncoderConfig) -> nn.Module:
        if cfg.encoder_type == "bigru":
            return RecurrentLayer(cfg.embed_dim, cfg.dropout)
        if cfg.encoder_type == "conv":
            return ConvolutionLayer(cfg.embed_dim, cfg.dropout)
        return EncoderLayer(cfg.embed_dim, cfg.ffn_embed_dim, cfg.attention_heads, cfg.dropout)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, **_: Any) -> EncoderOutput:
        """Encode (B, T, ...) features, frames or symbols."""
        x, lengths = self.frontend(src_tokens, src_lengths)
        if self.uses_attention:
            x = x + compute_sinusoidal_positions(0, x.size(1), x)
        return self.apply_layers(x, lengths)

    def apply_layers(self, x: Tensor, lengths: Tensor) -> EncoderOutput:
        """Apply dropout, the layers and the final norm to the (B, T, width) steps `x`."""
        length_mask = build_length_mask(lengths, x.size(1))
        layout = PackedLayout(length_mask) if self.uses_attention and x.is_cpu else PADDED_LAYOUT
        context = (
            (self._build_attention_mask(length_mask), layout) if self.uses_attention else (lengths,)
        )
        x = self.dropout(layout.pack(x))
        for layer in self.layers:
            x = layer(x, *context)
        return EncoderOutput(layout.unpack(self.norm(x)), lengths)

    def _build_attention_mask(self, length_mask: Tensor) -> Tensor:
        """Convert a (B, T) `length_mask` to a mask that broadcasts to (B, heads, T, T)."""
        mask = length_mask[:, None, None, :]
        if self.window:
            positions = torch.arange(length_mask.size(1), device=length_mask.device)
            in_window = (positions[:, None] - positions).abs() <= self.window
            # A padded query needs at least one key, or its softmax is NaN.
            mask = mask & (in_window | ~length_mask[:, None, :, None])
        return mask

    def reorder_encoder_out(self, encoder_out: EncoderOutput, new_order: Tensor) -> EncoderOutput:
        """Return it unchanged: a sentence's beams share its row, and `DecoderCache` reorders."""
        return encoder_out
