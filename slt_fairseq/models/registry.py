"""The models (`--model`) and their architectures (fairseq's `--arch`). This loads no torch."""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from slt_fairseq.errors import SltError
from slt_fairseq.plugin_source import PluginSource
from slt_fairseq.registry import Registry

if TYPE_CHECKING:
    from torch import nn

type OptionValue = bool | int | float | str

ARCHITECTURE_PATTERN = r"slt_\w+"
# The options that an encoder's constructor receives if it has parameters of these names.
ENCODER_ARGUMENTS = ("embed_dim", "ffn_embed_dim", "attention_heads", "encoder_layers", "dropout")


@dataclass(frozen=True)
class ModelSpec:
    """A translator that recipes can train."""

    name: str
    architectures: Mapping[str, str]  # fairseq's --arch for each --size: xs, s and base
    reads_recognized_glosses: bool = False
    has_vlp: bool = False  # whether stage 9 opens with vision-language pre-training


MODELS: Registry[ModelSpec] = Registry("model")
# For each --arch, the defaults of the options that it adds to the built-in ones.
ARCHITECTURES: Registry[Mapping[str, OptionValue]] = Registry("architecture")
ENCODERS: Registry[type[nn.Module]] = Registry("encoder")  # by the --arch of the base size


def register_model(spec: ModelSpec) -> ModelSpec:
    """Make `spec.name` a value of `--model`."""
    return MODELS.register(spec.name, spec)


def register_encoder[T: type[nn.Module]](name: str) -> Callable[[T], T]:
    """Return a class decorator that makes a torch module the encoder of `--model name`.

    The module replaces the Transformer layers between the front end and the final layer norm.

    Its constructor receives those of `embed_dim`, `ffn_embed_dim`, `attention_heads`,
    `encoder_layers` and `dropout` that it names. Each other parameter needs a bool, int, float or
    str default, and becomes an option of fairseq-train: `kernel_size` is `--kernel-size`.

    `forward(steps, mask)` receives the (B, T, embed_dim) steps, without positional encodings and
    zero at padding, and a (B, T) bool mask that is False at padding, which is on the right. It
    returns (B, T, embed_dim). The output at padding is ignored, and padding must not affect the
    other steps.
    """

    def register_class(module_class: T) -> T:
        architecture = f"slt_{name.replace('-', '_')}"
        defaults = {
            parameter.name: parameter.default
            for parameter in inspect.signature(module_class).parameters.values()
            if parameter.name not in ENCODER_ARGUMENTS
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        register_model(ModelSpec(name, get_sized_architectures(architecture)))
        declare_architectures(architecture, defaults)
        ENCODERS.register(architecture, module_class)
        return module_class

    return register_class


def get_sized_architectures(architecture: str) -> dict[str, str]:
    return {"xs": f"{architecture}_xs", "s": f"{architecture}_s", "base": architecture}


def declare_architectures(architecture: str, defaults: Mapping[str, Any]) -> None:
    """Record the calling plugin and the added options' `defaults` for each size."""
    if not re.fullmatch(ARCHITECTURE_PATTERN, architecture):
        raise SltError(f"architecture name {architecture!r} must match {ARCHITECTURE_PATTERN}")
    for name, default in defaults.items():
        if type(default) not in (bool, int, float, str):
            raise SltError(
                f"option {name} of {architecture} needs a bool, int, float or str default"
            )
    for sized_architecture in get_sized_architectures(architecture).values():
        ARCHITECTURES.register(sized_architecture, defaults)


def find_architecture_plugin(architecture: str) -> PluginSource | None:
    """Return the loaded plugin that registered `architecture`, or None."""
    return ARCHITECTURES.get_plugin(architecture) if architecture in ARCHITECTURES else None


def require_plugin(architecture: str, plugin_name: str, source: object) -> PluginSource:
    """Return the loaded plugin of the `architecture` that the file `source` stores."""
    if plugin := find_architecture_plugin(architecture):
        return plugin
    raise SltError(
        f"{source} needs the plugin {plugin_name}, which defines --arch {architecture}; give its "
        "file to --plugin, to slt_fairseq.load_plugin or, for fairseq's commands, in SLT_PLUGINS"
    )


def find_model(architecture: str, reads_recognized_glosses: bool) -> tuple[str, str]:
    """Return the `--model` and `--size` that train `architecture`, preferring built-in models."""
    matches = [
        (MODELS[name], size)
        for name in sorted(MODELS, key=lambda name: MODELS.get_plugin(name) is not None)
        for size, sized_architecture in MODELS[name].architectures.items()
        if sized_architecture == architecture
    ]
    for spec, size in matches:
        if spec.reads_recognized_glosses == reads_recognized_glosses:
            return spec.name, size
    if matches and reads_recognized_glosses:  # --train_args replaced the architecture of s2g2t
        return _S2G2T.name, matches[0][1]
    raise SltError(f"no --model has --arch {architecture}; add it with register_model")


_TRANSFORMER = get_sized_architectures("slt_transformer")
register_model(ModelSpec("transformer", _TRANSFORMER))
register_model(ModelSpec("signformer", get_sized_architectures("slt_signformer")))
register_model(ModelSpec("gfslt", get_sized_architectures("slt_gfslt"), has_vlp=True))
_S2G2T = register_model(ModelSpec("s2g2t", _TRANSFORMER, reads_recognized_glosses=True))
