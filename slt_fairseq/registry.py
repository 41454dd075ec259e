"""A registry of named choices, such as corpora or models, which plugins extend."""

import re
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from slt_fairseq.errors import SltError
from slt_fairseq.user_plugins import load_configured_plugins

if TYPE_CHECKING:
    from slt_fairseq.plugin_source import PluginSource

_NAME = re.compile(r"[a-z][a-z0-9_-]*")


class Registry[T](Mapping[str, T]):
    """Plugins are loaded when a name is not found, or when all names are listed."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._entries: dict[str, T] = {}
        self._modules: dict[str, str | None] = {}
        self._plugins: dict[str, PluginSource | None] = {}

    def register(self, name: str, entry: T) -> T:
        """Add `entry`, and record the calling plugin. Only that plugin may replace it."""
        if not _NAME.fullmatch(name):
            raise SltError(f"{self.kind} name {name!r} must match {_NAME.pattern}")
        module_name = _find_registering_module()
        if name in self._entries and not (module_name and self._modules[name] == module_name):
            owner = self._plugins[name]
            registrant = f"plugin {owner.name}" if owner else "slt_fairseq"
            raise SltError(f"{self.kind} {name} is already registered by {registrant}")
        self._entries[name], self._modules[name], self._plugins[name] = entry, module_name, None
        if module_name:
            from slt_fairseq.plugin_source import PluginSource

            self._plugins[name] = PluginSource.from_module(module_name)
        return entry

    def get_plugin(self, name: str) -> PluginSource | None:
        """Return the plugin that registered `name`, or None for a built-in entry."""
        self.get_entry(name)
        return self._plugins[name]

    def get_entry(self, name: str, option: str = "") -> T:
        """Return the entry, or raise `SltError` with the valid values of `option`."""
        if name not in self:
            raise SltError(
                f"{option or self.kind} is '{name}'; choose from: {' '.join(self)}, "
                "or add yours with --plugin"
            )
        return self[name]

    def __getitem__(self, name: str) -> T:
        if name not in self._entries:
            load_configured_plugins()
        return self._entries[name]

    def __iter__(self) -> Iterator[str]:
        load_configured_plugins()
        return iter(sorted(self._entries))

    def __len__(self) -> int:
        load_configured_plugins()
        return len(self._entries)


def _find_registering_module() -> str | None:
    """Return the module whose top-level code is running, or None if it is one of ours.

    It may register through a function of another module, which its hash covers as an import.
    """
    frame = sys._getframe()
    while frame.f_code.co_name != "<module>" and frame.f_back:
        frame = frame.f_back
    module_name = frame.f_globals.get("__name__", "__main__")
    return None if module_name.partition(".")[0] == __package__ else module_name
