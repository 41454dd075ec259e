"""Front ends: each maps one feature kind to steps of the encoder's width."""

import math
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from slt_fairseq.features.store import FeatureStore
from slt_fairseq.models.config import EncoderConfig
from slt_fairseq.models.layers import TemporalBlock
from slt_fairseq.models.standardizer import Standardizer


class Frontend(nn.Module):
    """Maps (B, T, ...) input and (B,) lengths to (B, ceil(T / downsample), width) and lengths.

    It is built from the model's config and the feature settings of its input store.
    """

    downsample = 1

    def initialize(self, store: FeatureStore) -> None:
        """Initialise a new model from its training store. Not called for a saved model."""


class TokenFrontend(Frontend):
    def __init__(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.embedding = nn.Embedding(settings["symbols"], cfg.embed_dim)
        nn.init.normal_(self.embedding.weight, std=cfg.embed_dim**-0.5)

    def forward(self, tokens: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.embedding(tokens) * math.sqrt(self.embedding.embedding_dim), lengths


class EmbeddingFrontend(Frontend):
    """For a recogniser's sign embeddings, which are already downsampled: one linear layer."""

    def __init__(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.standardizer = Standardizer(settings)
        self.projection = nn.Linear(settings["dim"], cfg.embed_dim)

    def initialize(self, store: FeatureStore) -> None:
        self.standardizer.fit(store.mean, store.std)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self.standardizer(features).to(self.projection.weight.dtype)
        return self.projection(x), lengths


class FeatureFrontend(Frontend):
    """For poses and imported features: a per-frame network, then strided convolutions."""

    def __init__(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> None:
        super().__init__()
        width, self.downsample = cfg.embed_dim, cfg.downsample
        self.standardizer = Standardizer(settings)
        self.frame_network = _build_frame_network(settings["dim"], width, cfg.frame_layers)
        dim = width if cfg.frame_layers else settings["dim"]
        strides = [2] * (cfg.downsample.bit_length() - 1)
        strides = [1] * (2 - len(strides)) + strides
        self.blocks = nn.ModuleList(
            TemporalBlock(width if index else dim, width, stride)
            for index, stride in enumerate(strides)
        )

    def initialize(self, store: FeatureStore) -> None:
        self.standardizer.fit(store.mean, store.std)

    def forward(self, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self.frame_network(self.standardizer(features).to(next(self.parameters()).dtype))
        for block in self.blocks:
            x, lengths = block(x, lengths)
        return x, lengths


def _build_frame_network(dim: int, width: int, layer_count: int) -> nn.Module:
    network = nn.Sequential()
    for _ in range(layer_count - 1):
        network.extend([nn.Linear(dim, 2 * width), nn.ReLU(inplace=True)])
        dim = 2 * width
    if layer_count:
        network.extend([nn.Linear(dim, width), nn.LayerNorm(width), nn.ReLU(inplace=True)])
    return network
