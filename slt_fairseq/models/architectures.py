"""Registers a model class with fairseq, as one architecture per size."""

from dataclasses import fields

from fairseq import models

from slt_fairseq.models.base import SignModel
from slt_fairseq.models.config import EncoderConfig, SignTransformerConfig, override_config_defaults
from slt_fairseq.models.registry import declare_architectures, get_sized_architectures

SIZE_PRESETS = {
    "base": {},  # the config's own defaults
    "s": {"embed_dim": 256, "ffn_embed_dim": 1024, "attention_heads": 4},
    "xs": {
        "embed_dim": 128,
        "ffn_embed_dim": 256,
        "attention_heads": 4,
        "encoder_layers": 2,
        "decoder_layers": 2,
    },
}
BUILT_IN_OPTIONS = frozenset(option.name for option in fields(SignTransformerConfig))


def register_architectures(
    name: str, model_class: type[SignModel], config_class: type[EncoderConfig]
) -> dict[str, str]:
    """Register `name`, `name_s` and `name_xs` as `--arch`, and return them by size.

    `name` starts with `slt_`. Each field that the dataclass `config_class` adds needs a bool, int,
    float or str default, and becomes an option that checkpoints and packed models store.
    """
    added_options = (each for each in fields(config_class) if each.name not in BUILT_IN_OPTIONS)
    declare_architectures(name, {option.name: option.default for option in added_options})
    register_with_fairseq(name, model_class, config_class)
    return get_sized_architectures(name)


def register_with_fairseq(
    name: str, model_class: type[SignModel], config_class: type[EncoderConfig]
) -> None:
    """Register each size with its own config class, so that Hydra also sees its defaults."""
    for size, architecture in get_sized_architectures(name).items():
        # fairseq would ignore the new class of a plugin that is loaded again after an edit.
        models.MODEL_REGISTRY.pop(architecture, None)
        models.ARCH_MODEL_REGISTRY.pop(architecture, None)
        sized_config = override_config_defaults(config_class, SIZE_PRESETS[size])
        sized_model = type(model_class.__name__, (model_class,), {})
        models.register_model(architecture, dataclass=sized_config)(sized_model)
