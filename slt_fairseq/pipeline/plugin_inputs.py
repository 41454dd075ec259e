"""Finds the plugins whose source code is an input of a step."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from slt_fairseq.installation import PACKAGE_DIRECTORY
from slt_fairseq.models.registry import MODELS
from slt_fairseq.plugin_source import PluginSource
from slt_fairseq.user_plugins import load_configured_plugins
from slt_fairseq.workdir.step_record import parse_flags


def find_flag_plugins(workdir: str, *flag_texts: str) -> list[PluginSource]:
    """Return the plugins that define a value in extra fairseq flags, such as an optimiser."""
    flags = parse_flags(shlex.split(" ".join(flag_texts)))
    if not flags:
        return []
    load_configured_plugins()
    plugins = [
        MODELS.get_plugin(name)
        for name, spec in MODELS.items()
        if flags.get("--arch") in spec.architectures.values()
    ]
    for registry in _list_fairseq_registries():
        for entry in filter(None, map(registry.get, flags.values())):
            if entry.__module__.partition(".")[0] not in ("fairseq", PACKAGE_DIRECTORY.name):
                plugins.append(PluginSource.from_module(entry.__module__))
    user_directory = Path(workdir, flags.get("--user-dir", PACKAGE_DIRECTORY)).resolve()
    if user_directory.is_dir() and user_directory != PACKAGE_DIRECTORY.resolve():
        plugins.append(PluginSource.from_path(user_directory.name, user_directory))
    return [plugin for plugin in plugins if plugin]


def format_plugin_flags(plugins: Iterable[PluginSource | None]) -> list[str]:
    """Return the flags that declare `plugins` as inputs of `slt step`."""
    return sorted(
        {f"--plugin-source={plugin.name}={plugin.sha256}" for plugin in plugins if plugin}
    )


def _list_fairseq_registries() -> list[dict[str, type]]:
    """Return fairseq's registries, which hold a plugin's entries only if one imported fairseq."""
    if "fairseq" not in sys.modules:
        return []
    from fairseq import models, registry, tasks

    others = [entry["registry"] for entry in registry.REGISTRIES.values()]
    return [models.ARCH_MODEL_REGISTRY, models.ARCH_CONFIG_REGISTRY, tasks.TASK_REGISTRY, *others]
