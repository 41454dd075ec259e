"""The front end for RGB frames: SignBT's BN-TIN (Zhou et al., 2021)."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.models.backbone import Backbone
from slt_fairseq.models.config import EncoderConfig
from slt_fairseq.models.frontends import Frontend
from slt_fairseq.models.layers import TimeStepBatchNorm, build_length_mask


class PoolingBlock(nn.Module):
    """A convolution of kernel size 5, optional batch norm, ReLU, and max pooling of stride 2."""

    def __init__(self, dim: int, width: int, use_batch_norm: bool) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(dim, width, 5, padding=2, bias=not use_batch_norm)
        self.norm = TimeStepBatchNorm(width) if use_batch_norm else nn.Identity()

    def forward(self, x: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map (B, T, dim) to (B, ceil(T / 2), width). Padding is 0 in both."""
        length_mask = build_length_mask(lengths, x.size(1))
        x = self.convolution(x.mT).mT
        # Values are non-negative after the ReLU, so zero padding does not change a maximum.
        x = x.new_zeros(x.shape).index_put_((length_mask,), F.relu(self.norm(x[length_mask])))
        return F.max_pool1d(x.mT, 2, ceil_mode=True).mT, -(-lengths // 2)


class VideoFrontend(Frontend):
    downsample = 4

    def __init__(self, cfg: EncoderConfig, settings: Mapping[str, Any]) -> None:
        super().__init__()
        if cfg.downsample != self.downsample:
            raise SltError(f"--downsample is {cfg.downsample}; for RGB frames it must be 4")
        self.backbone = Backbone(cfg, settings["size"])
        self.blocks = nn.ModuleList(
            PoolingBlock(dim, cfg.embed_dim, cfg.temporal_norm == "batch")
            for dim in (self.backbone.dim, cfg.embed_dim)
        )

    def initialize(self, store: FeatureStore) -> None:
        self.backbone.initialize(store)

    def forward(self, frames: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        x = self.backbone(frames, lengths)
        for block in self.blocks:
            x, lengths = block(x, lengths)
        return x, lengths
