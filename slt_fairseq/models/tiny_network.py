"""`--backbone tiny`: an image network for frames of 32 to 64 pixels, to train on a CPU."""

from torch import nn

from slt_fairseq.models.image_networks import ImageNetwork

TINY_BACKBONE_NAME = "tiny"
CHANNEL_COUNT, GRID_SIZE, OUTPUT_DIM = 32, 4, 128


def build_tiny_network() -> ImageNetwork:
    """Return a network whose last layer reads a spatial grid, so it preserves positions."""
    module = nn.Sequential(
        nn.Conv2d(3, CHANNEL_COUNT, 6, stride=4, padding=1),
        nn.ReLU(inplace=True),
        nn.Conv2d(CHANNEL_COUNT, CHANNEL_COUNT, 3, stride=2, padding=1),
        nn.ReLU(inplace=True),
        nn.AdaptiveAvgPool2d(GRID_SIZE),
        nn.Flatten(),
        nn.Linear(CHANNEL_COUNT * GRID_SIZE**2, OUTPUT_DIM),
    )
    for layer in module:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return ImageNetwork(module, (0.5, 0.5, 0.5), (0.25, 0.25, 0.25), ())
