"""Identifies a plugin by its name and the hash of its source code."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from slt_fairseq.user_plugins import FILE_MODULE_PREFIX

_LIBRARY_DIRECTORIES = frozenset({"site-packages", "dist-packages"})


@dataclass(frozen=True)
class PluginSource:
    name: str  # the file's stem, or the top-level module
    sha256: str  # of its Python files and the local modules that they import; independent of paths

    @classmethod
    def from_module(cls, module_name: str) -> Self:
        """Return the source of the plugin that contains the imported module `module_name`."""
        module = sys.modules.get(module_name.partition(".")[0])
        if not getattr(module, "__file__", None):  # a namespace package, or a notebook
            module = sys.modules.get(module_name)
        file = getattr(module, "__file__", None)
        name = getattr(module, "__name__", module_name).removeprefix(FILE_MODULE_PREFIX)
        return cls.from_path(name, Path(file)) if file else cls(name, "")

    @classmethod
    def from_path(cls, name: str, location: Path) -> Self:
        """Return the source of a module's file or a package's directory."""
        pending, contents = _list_source_files(location), {}
        while pending:
            if (path := pending.pop()) not in contents:
                contents[path] = path.read_bytes()
                pending += _iterate_local_imports(contents[path])
        digests = sorted(hashlib.sha256(content).digest() for content in contents.values())
        return cls(name, hashlib.sha256(b"".join(digests)).hexdigest())


def _list_source_files(location: Path) -> list[Path]:
    """Return a module's file, or all Python files in a package's directory."""
    location = location.resolve()
    if location.name == "__init__.py":
        location = location.parent
    return list(location.rglob("*.py")) if location.is_dir() else [location]


def _iterate_local_imports(source: bytes) -> Iterator[Path]:
    """Yield the files of the modules that `source` imports, except those of installed libraries."""
    for name in {name.partition(".")[0] for name in _iterate_imported_names(source)}:
        if name in sys.stdlib_module_names or name in (__package__, "__main__"):
            continue
        if spec := find_spec(name):
            for location in spec.submodule_search_locations or [spec.origin or ""]:
                if location and _LIBRARY_DIRECTORIES.isdisjoint(Path(location).parts):
                    yield from _list_source_files(Path(location))


def _iterate_imported_names(source: bytes) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:  # an extension module, or a file that is never imported
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
