"""Restricts a checkpoint's config to the options of our own tasks, models and criteria.

fairseq builds any class that it names, some of which evaluate their options as Python, and lets
OmegaConf resolve whatever it holds.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.dataclass.configs import FairseqConfig
from fairseq.dataclass.utils import overwrite_args_by_name
from fairseq.models import MODEL_DATACLASS_REGISTRY
from fairseq.tasks import TASK_DATACLASS_REGISTRY
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from slt_fairseq.errors import SltError
from slt_fairseq.fairseq_patches.patch import Call
from slt_fairseq.models.checkpoint import has_gloss_information, read_checkpoint
from slt_fairseq.models.settings import BeamSize, InvalidSettingError, validate_setting

ORIGINAL_LOADER = checkpoint_utils.load_checkpoint_to_cpu
# By section of the config: the registry of its dataclasses, and the allowed names.
CONFIG_SECTIONS = {
    "task": (TASK_DATACLASS_REGISTRY, r"slt_\w+"),
    "model": (MODEL_DATACLASS_REGISTRY, r"slt_\w+"),
    "criterion": (CRITERION_DATACLASS_REGISTRY, r"slt_\w+|(label_smoothed_)?cross_entropy"),
}
# These name files or downloads that only training needs, and are left at their defaults.
TRAINING_ONLY_OPTIONS = {
    *("init_model", "synthetic", "bank", "paraphrases", "text_encoder"),
    *("backbone_weights", "checkpoints"),
}


def report_weight_mismatch(
    load_models: Call, filenames: Sequence[str], *args: Any, **kwargs: Any
) -> Any:
    try:
        return load_models(filenames, *args, **kwargs)
    except RuntimeError as error:
        if "loading state_dict" not in str(error):
            raise
        cause = str(error).splitlines()[1].strip()
        source = " or ".join(filenames)
        raise SltError(f"{source} has weights that do not fit its model: {cause:.200}") from None


@contextmanager
def override_checkpoint_loader(loader: Call) -> Iterator[None]:
    """Within the block, fairseq gets its checkpoints from `loader`."""
    previous_loader = checkpoint_utils.load_checkpoint_to_cpu
    checkpoint_utils.load_checkpoint_to_cpu = loader
    try:
        yield
    finally:
        checkpoint_utils.load_checkpoint_to_cpu = previous_loader


def to_fairseq_checkpoint(state: dict[str, Any], path: Path, overrides: Any) -> dict[str, Any]:
    """Return `state` with a validated config, to which `overrides` are applied."""
    defaults: Any = OmegaConf.to_container(OmegaConf.structured(FairseqConfig), enum_to_str=True)
    saved = {
        section: _parse_config_section(state["cfg"].get(section), section, path)
        for section in CONFIG_SECTIONS
    }
    beam = saved["task"].get("valid_beam") or 1
    validate_setting(BeamSize, beam, "valid_beam", path)
    cfg = OmegaConf.create({**defaults, **saved}, flags={"allow_objects": True})
    overwrite_args_by_name(cfg, overrides or {})
    # A task receives only `task_state`, and this value depends on the criterion's config.
    task_state = {**state["task_state"], "knows_glosses": has_gloss_information(state)}
    return {**state, "args": None, "cfg": cfg, "task_state": task_state}


def load_checkpoint(
    path: str, arg_overrides: Any = None, load_on_all_ranks: bool = False
) -> dict[str, Any]:
    return to_fairseq_checkpoint(read_checkpoint(Path(path)), Path(path), arg_overrides)


def load_ema(path: str) -> dict[str, Any]:
    """Return the averaged weights for --ema-seed-model."""
    if not (ema_weights := read_checkpoint(Path(path))["extra_state"].get("ema")):
        raise SltError(f"--ema-seed-model {path} was not trained with --store-ema")
    return {"model": ema_weights}


def _parse_config_section(saved: Any, section: str, path: Path) -> dict[str, Any]:
    registry, name_pattern = CONFIG_SECTIONS[section]
    name = str(saved.get("_name") if isinstance(saved, Mapping) else None)
    if name not in registry or not re.fullmatch(name_pattern, name):
        raise SltError(f"{path} asks for the {section} {name!r:.60}, which is not one of ours")
    option_names = {option.name for option in fields(registry[name])} - TRAINING_ONLY_OPTIONS
    options = {key: value for key, value in saved.items() if key in option_names}
    for key, value in options.items():
        if not _is_literal_scalar(value):
            raise InvalidSettingError(path, f"{section}.{key}", value)
    try:
        typed_options: Any = OmegaConf.to_container(OmegaConf.merge(registry[name], options))
    except OmegaConfBaseException as error:
        cause = str(error).partition("\n")[0]
        raise SltError(f"{path} has a bad {section}.{error.key}: {cause:.100}") from None
    return typed_options


def _is_literal_scalar(value: Any) -> bool:
    """Return whether `value` is a scalar, and no OmegaConf interpolation or missing value."""
    if isinstance(value, str):
        return "${" not in value and value != "???"
    return value is None or isinstance(value, int | float)
