"""Standardises input features. It needs torch, but not fairseq."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

# In standard deviations. Only a feature that was almost constant in training reaches it.
MAX_Z_SCORE = 100.0
# For x, y and presence. Shoulders hardly move in a normalised clip, and a body is rarely absent.
MIN_POSE_STD = (0.05, 0.05, 0.5)


class Standardizer(nn.Module):
    """Standardises (..., dim) features with the training split's mean and standard deviation."""

    mean: Tensor
    scale: Tensor

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.is_pose = settings["kind"] == "pose"
        self.register_buffer("mean", torch.zeros(settings["dim"]))
        self.register_buffer("scale", torch.ones(settings["dim"]))

    def fit(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Set the (dim,) statistics. A constant feature gets the scale 0."""
        is_variable = std > 1e-6 * np.abs(mean) + 1e-12
        if self.is_pose:
            std = np.maximum(std, np.resize(MIN_POSE_STD, len(std)))
        self.mean.copy_(torch.from_numpy(mean))
        self.scale.copy_(torch.from_numpy(is_variable / np.where(is_variable, std, 1)))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Keep the statistics in float32 under `half()`, in which a scale could overflow."""
        device = fn(self.mean).device
        self.mean, self.scale = self.mean.to(device), self.scale.to(device)
        return self

    def forward(self, features: Tensor) -> Tensor:
        x = (features - self.mean).mul_(self.scale).clamp_(-MAX_Z_SCORE, MAX_Z_SCORE)
        if self.is_pose:  # an absent point has no coordinates
            x[..., 0::3] *= features[..., 2::3]
            x[..., 1::3] *= features[..., 2::3]
        return x
