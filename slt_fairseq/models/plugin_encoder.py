"""Builds a translator around each torch module that a plugin gave to `register_encoder`."""

import inspect
from dataclasses import field, make_dataclass
from typing import Any

from torch import Tensor, nn

from slt_fairseq.errors import SltError
from slt_fairseq.models.architectures import BUILT_IN_OPTIONS, register_with_fairseq
from slt_fairseq.models.config import EncoderConfig, SignTransformerConfig
from slt_fairseq.models.encoder import EncoderOutput, SignEncoder
from slt_fairseq.models.layers import build_length_mask
from slt_fairseq.models.registry import ARCHITECTURES, ENCODER_ARGUMENTS, ENCODERS
from slt_fairseq.models.transformer import SignTransformer

_registered_classes: dict[str, type[nn.Module]] = {}  # by architecture


class PluginEncoder(SignEncoder):
    """The front end, one instance of `module_class`, and a layer norm."""

    module_class: type[nn.Module]

    def build_layers(self, cfg: EncoderConfig) -> nn.ModuleList:
        if not self.uses_attention or self.window:
            raise SltError(f"{cfg._name} has no --encoder-type and no --attention-window")
        parameters = inspect.signature(self.module_class).parameters
        names = parameters.keys() & {*ENCODER_ARGUMENTS, *ARCHITECTURES[cfg._name]}
        return nn.ModuleList([self.module_class(**{name: getattr(cfg, name) for name in names})])

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, **_: Any) -> EncoderOutput:
        steps, lengths = self.frontend(src_tokens, src_lengths)
        mask = build_length_mask(lengths, steps.size(1))
        padding = ~mask[..., None]
        states = self.layers[0](self.dropout(steps).masked_fill(padding, 0), mask)
        actual = tuple(states.shape) if isinstance(states, Tensor) else type(states).__name__
        if actual != tuple(steps.shape):
            raise SltError(
                f"{self.module_class.__name__}.forward must return a tensor of its input's shape "
                f"{tuple(steps.shape)}, got {actual}"
            )
        return EncoderOutput(self.norm(states.masked_fill(padding, 0)), lengths)


def register_plugin_encoders() -> None:
    """Load the configured plugins, and register each new or changed encoder with fairseq.

    `register_encoder` defers this, so that loading such a plugin does not import fairseq.
    """
    for architecture, module_class in ENCODERS.items():
        if _registered_classes.get(architecture) is module_class:
            continue
        defaults = ARCHITECTURES[architecture]
        if reserved := sorted(BUILT_IN_OPTIONS & defaults.keys()):
            raise SltError(
                f"parameter {reserved[0]} of {module_class.__name__} is a built-in option; rename "
                f"it, since an encoder receives only {', '.join(ENCODER_ARGUMENTS)}"
            )
        metadata = {"help": f"an argument of {module_class.__name__}"}
        added_fields = [
            (name, type(default), field(default=default, metadata=metadata))
            for name, default in defaults.items()
        ]
        config_class = make_dataclass("PluginConfig", added_fields, bases=(SignTransformerConfig,))
        encoder_class = type("PluginEncoder", (PluginEncoder,), {"module_class": module_class})
        model_class = type("PluginTranslator", (SignTransformer,), {"encoder_class": encoder_class})
        register_with_fairseq(architecture, model_class, config_class)
        _registered_classes[architecture] = module_class
