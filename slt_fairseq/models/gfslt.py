"""GFSLT (Zhou et al., ICCV 2023): a ResNet-18, temporal convolutions and mBART's layout."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from slt_fairseq.errors import SltError
from slt_fairseq.models.architectures import register_architectures
from slt_fairseq.models.config import EncoderConfig, SignTransformerConfig, override_config_defaults
from slt_fairseq.models.decoder import TextDecoder
from slt_fairseq.models.encoder import EncoderOutput, SignEncoder
from slt_fairseq.models.layers import compute_sinusoidal_positions
from slt_fairseq.models.transformer import SignTransformer

GFSLT_CONFIG = override_config_defaults(
    SignTransformerConfig, {"embed_dim": 1024, "ffn_embed_dim": 4096, "backbone": "resnet18"}
)
MAX_POSITIONS = 1024


class LearnedPositionalEmbedding(nn.Module):
    """Learned positions, then layer norm. All positions past the table share its last row."""

    def __init__(self, width: int) -> None:
        super().__init__()
        # Sinusoidal initialisation gives rarely trained positions a usable encoding.
        self.table = nn.Parameter(
            compute_sinusoidal_positions(0, MAX_POSITIONS, torch.empty(width))
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, first_position: int = 0) -> Tensor:
        """Add the positions from `first_position` on to the (B, T, width) steps `x`."""
        positions = torch.arange(first_position, first_position + x.size(1), device=x.device)
        return self.norm(x + self.table.index_select(0, positions.clamp_(max=MAX_POSITIONS - 1)))


class GfsltEncoder(SignEncoder):
    defaults = GFSLT_CONFIG

    def __init__(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> None:
        super().__init__(cfg, settings)
        if not self.uses_attention or self.window:
            raise SltError("GFSLT has no --encoder-type and no --attention-window")
        width = cfg.embed_dim
        self.projection = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU())
        self.positions = LearnedPositionalEmbedding(width)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, class_token: Tensor | None = None, **_: Any
    ) -> EncoderOutput:
        """Prepend any (width,) `class_token` to each clip, after adding the positions."""
        x, lengths = self.frontend(src_tokens, src_lengths)
        x = self.positions(self.projection(x))
        if class_token is not None:
            x, lengths = torch.cat([class_token.expand(len(x), 1, -1), x], 1), lengths + 1
        return self.apply_layers(x, lengths)


class GfsltDecoder(TextDecoder):
    def __init__(
        self, vocabulary_size: int, layer_count: int, width: int, *layer_arguments: Any
    ) -> None:
        super().__init__(vocabulary_size, layer_count, width, *layer_arguments)
        self.positions = LearnedPositionalEmbedding(width)
        self.output = nn.Linear(width, vocabulary_size, bias=False)

    def embed_tokens(self, tokens: Tensor, first_position: int) -> Tensor:
        x = self.embedding(tokens) * math.sqrt(self.embedding.embedding_dim)
        return self.positions(x, first_position)


class Gfslt(SignTransformer):
    encoder_class = GfsltEncoder
    decoder_class = GfsltDecoder

    def upgrade_state_dict(self, state_dict: dict[str, Tensor]) -> None:
        """Remove the pre-training modules' weights, unless this model has those modules."""
        if not hasattr(self, "pretraining"):
            for name in [name for name in state_dict if name.startswith("pretraining.")]:
                del state_dict[name]


register_architectures("slt_gfslt", Gfslt, GFSLT_CONFIG)
