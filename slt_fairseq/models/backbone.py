"""The backbone: an image network that turns each RGB frame into one vector."""

from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from slt_fairseq.errors import SltError
from slt_fairseq.features.frame_augmentation import get_center_crop_slice
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.models.backbone_weights import (
    download_weights,
    find_state_dict_mismatch,
    read_weights,
)
from slt_fairseq.models.config import EncoderConfig, will_load_checkpoint
from slt_fairseq.models.image_networks import build_image_network
from slt_fairseq.models.layers import build_length_mask
from slt_fairseq.models.tiny_network import TINY_BACKBONE_NAME, build_tiny_network

CALIBRATION_FRAME_COUNT = 128


class Backbone(nn.Module):
    """Maps (B, T, size, size, 3) bytes and their (B,) lengths to (B, T, dim), with 0 as padding.

    The network stays in evaluation mode while its weights train: no dropout, and batch norms with
    fixed statistics. So a frame's vector depends on no other frame, however they are chunked.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, cfg: EncoderConfig, size: int) -> None:
        super().__init__()
        self.cfg, self.crop_slice = cfg, get_center_crop_slice(size)
        image_network = (
            build_tiny_network()
            if cfg.backbone == TINY_BACKBONE_NAME
            else build_image_network(cfg.backbone)
        )
        self.network, mean, std, self.removed_modules = image_network
        self.network.requires_grad_(not cfg.freeze_backbone).eval()
        self.register_buffer("mean", 255 * torch.tensor(mean))
        self.register_buffer("std", 255 * torch.tensor(std))
        crop = torch.zeros(1, size, size, 3)[:, self.crop_slice, self.crop_slice]
        try:
            self.dim = self._embed_crops(crop).size(1)
        except RuntimeError, AssertionError, ValueError:
            raise SltError(
                f"--backbone {cfg.backbone} cannot take crops of {crop.size(1)} pixels; "
                "they are 7/8 of the --frame-size of slt features"
            ) from None

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        return self

    def initialize(self, store: FeatureStore) -> None:
        """Load or initialise the weights as `--backbone-weights` specifies."""
        name, source = self.cfg.backbone, self.cfg.backbone_weights
        if will_load_checkpoint(self.cfg):  # a checkpoint is about to replace them
            return
        if name == TINY_BACKBONE_NAME and source in ("imagenet", "random"):
            return  # it has no ImageNet weights and no batch norms
        if source == "random":
            self._calibrate_batch_norms(store)
            return
        weights = download_weights(name) if source == "imagenet" else read_weights(Path(source))
        removed_prefixes = tuple(f"{head}." for head in self.removed_modules)
        weights = {
            key: weight for key, weight in weights.items() if not key.startswith(removed_prefixes)
        }
        if mismatch := find_state_dict_mismatch(self.network, weights):
            raise SltError(
                f"--backbone-weights {source} does not fit --backbone {name}: {mismatch}"
            )
        self.network.load_state_dict(weights, strict=False)  # num_batches_tracked may be missing

    @torch.no_grad()
    def _calibrate_batch_norms(self, store: FeatureStore) -> None:
        """Set the batch norms' statistics from evenly spaced frames of `store`."""
        clip_indices = np.arange(len(store.ids))
        spans = np.stack([clip_indices, np.zeros_like(clip_indices), store.n_frames], 1)
        frame_indices = np.linspace(0, store.n_frames.sum() - 1, CALIBRATION_FRAME_COUNT).astype(
            np.int64
        )
        frames = torch.from_numpy(store.read_spans(spans, frame_indices))
        for module in self.network.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.train().momentum = 1.0
        self._embed_crops(frames[:, self.crop_slice, self.crop_slice])
        self.network.eval()

    def forward(self, frames: Tensor, lengths: Tensor) -> Tensor:
        length_mask = build_length_mask(lengths, frames.size(1))
        chunks = frames[:, :, self.crop_slice, self.crop_slice][length_mask].split(
            self.cfg.frame_chunk
        )
        if self.cfg.checkpoint_activations and torch.is_grad_enabled():
            vectors = [
                checkpoint(self._embed_crops, chunk, use_reentrant=False) for chunk in chunks
            ]
        else:
            vectors = [self._embed_crops(chunk) for chunk in chunks]
        x = vectors[0].new_zeros(*length_mask.shape, self.dim)
        return x.index_put_((length_mask,), torch.cat(vectors))

    def _embed_crops(self, crops: Tensor) -> Tensor:
        """Map (N, side, side, 3) to (N, dim), in the faster channels-last memory format."""
        return self.network(((crops - self.mean) / self.std).permute(0, 3, 1, 2)).flatten(1)
