"""The spotter's network, which classifies one window of frames as a unit or as background."""

import numpy as np
import torch
from torch import Tensor, nn

from slt_fairseq.discovery.windows import IMAGE_SIZE, WINDOW_LENGTH
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.models.standardizer import Standardizer

FRAME_DIM, HIDDEN_DIM, EMBEDDING_DIM = 96, 256, 128


class WindowEncoder(nn.Module):
    """Maps (B, WINDOW_LENGTH, ...) rows of `store` to (B, EMBEDDING_DIM)."""

    def __init__(self, store: FeatureStore) -> None:
        super().__init__()
        self.frontend = (
            _ImageFrontend() if store.settings["kind"] == "rgb" else _build_vector_frontend(store)
        )
        self.layers = nn.Sequential(
            nn.LayerNorm(HIDDEN_DIM),
            nn.ReLU(),
            nn.Linear(HIDDEN_DIM, EMBEDDING_DIM),
            nn.LayerNorm(EMBEDDING_DIM),
        )

    def forward(self, windows: Tensor) -> Tensor:
        return self.layers(self.frontend(windows.float()))


def _build_vector_frontend(store: FeatureStore) -> nn.Module:
    standardizer = Standardizer(store.settings)
    standardizer.fit(store.mean, store.std)
    return nn.Sequential(
        standardizer,
        nn.Linear(store.settings["dim"], FRAME_DIM),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(FRAME_DIM * WINDOW_LENGTH, HIDDEN_DIM),
    )


class _ImageFrontend(nn.Module):
    """Convolutions over a window's frames, stacked as channels."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3 * WINDOW_LENGTH, 24, 4, stride=4),
            nn.BatchNorm2d(24),
            nn.ReLU(),
            nn.Conv2d(24, 32, 3, stride=2, padding=1),
            nn.BatchNorm2d(32),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(32 * (IMAGE_SIZE // 8) ** 2, HIDDEN_DIM),
        )

    def forward(self, windows: Tensor) -> Tensor:
        """Map (B, WINDOW_LENGTH, H, W, 3) pixels to (B, HIDDEN_DIM)."""
        frames = windows.permute(0, 1, 4, 2, 3)
        mean = frames.mean(1, keepdim=True)
        # The middle frame gives the posture. The others lose the background and the clothing.
        channels = (frames - mean) / 16
        channels[:, WINDOW_LENGTH // 2] = frames[:, WINDOW_LENGTH // 2] / 128 - 1
        return self.layers(channels.flatten(1, 2))


def build_output_layer(class_priors: np.ndarray) -> nn.Linear:
    """Return a layer whose first outputs are close to the (classes,) `class_priors`."""
    layer = nn.Linear(EMBEDDING_DIM, len(class_priors))
    with torch.no_grad():
        layer.weight.mul_(0.1)
        layer.bias.copy_(torch.from_numpy(class_priors).log())
    return layer
