"""ImageNet networks from torchvision and timm, by name and without their classifiers."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from slt_fairseq.errors import SltError, format_suggestion

TIMM_PREFIX = "timm/"
CLASSIFIER_HEAD_NAMES = ("fc", "classifier", "head", "heads")  # in torchvision's networks
AUXILIARY_HEADS = {"googlenet": ("aux1", "aux2"), "inception_v3": ("AuxLogits",)}


class ImageNetwork(NamedTuple):
    module: nn.Module  # (N, 3, side, side) to average-pooled features
    mean: Sequence[float]  # for normalising RGB values in [0, 1]
    std: Sequence[float]
    removed_modules: tuple[str, ...]  # submodules that a weights file may still contain


def build_image_network(name: str, pretrained: bool = False) -> ImageNetwork:
    """Return the network `name`. Weights are downloaded only if `pretrained` is set."""
    if name.startswith(TIMM_PREFIX):
        return _build_timm_network(name, pretrained)
    return _build_torchvision_network(name, pretrained)


def _build_torchvision_network(name: str, pretrained: bool) -> ImageNetwork:
    from torchvision import models

    if name not in (known_names := models.list_models(models)):
        raise SltError(
            f"--backbone {name} is not a torchvision classifier, and timm's names start with "
            f"{TIMM_PREFIX}{format_suggestion(name, known_names)}"
        )
    weights = models.get_model_weights(name).DEFAULT
    mean, std = weights.transforms().mean, weights.transforms().std
    options = {}
    if name in AUXILIARY_HEADS:
        # Equivalent to `transform_input`, whose code would undo the channels-last layout.
        mean = std = (0.5, 0.5, 0.5)
        options = {"transform_input": False, "aux_logits": pretrained, "init_weights": False}
    module = models.get_model(name, weights=weights if pretrained else None, **options)
    head = next(head for head in CLASSIFIER_HEAD_NAMES if hasattr(module, head))
    head_has_pooling = any(
        isinstance(submodule, nn.AdaptiveAvgPool2d) for submodule in getattr(module, head).modules()
    )
    setattr(module, head, nn.AdaptiveAvgPool2d(1) if head_has_pooling else nn.Identity())
    if hasattr(module, "avgpool"):  # VGG's and AlexNet's output a spatial grid
        module.avgpool = nn.AdaptiveAvgPool2d(1)
    return ImageNetwork(module, mean, std, (head, *AUXILIARY_HEADS.get(name, ())))


def _build_timm_network(name: str, pretrained: bool) -> ImageNetwork:
    import timm

    # Only timm's own list: a hub address would need the network each time the model is built.
    timm_name = name.removeprefix(TIMM_PREFIX)
    known_names = timm.list_models() + timm.list_models(include_tags=True)
    if timm_name not in known_names:
        hint = format_suggestion(name, (TIMM_PREFIX + known_name for known_name in known_names))
        raise SltError(f"--backbone {name} is not among timm's models{hint}")
    module = timm.create_model(timm_name, pretrained=pretrained, num_classes=0)
    config = module.pretrained_cfg
    heads = config.get("classifier") or ()
    removed_modules = (heads,) if isinstance(heads, str) else tuple(heads)
    return ImageNetwork(module, config["mean"], config["std"], removed_modules)
