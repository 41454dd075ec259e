"""Finds the installed library that causes a version conflict or an import failure.

Run as a script, it imports the modules in its arguments, and exits with the diagnosis of the first
that fails. It prints each name first, so that a crash can be attributed too.
"""

import sys
import traceback
from functools import cache
from importlib import import_module, metadata
from types import ModuleType

from packaging.requirements import Requirement


def find_version_conflicts() -> list[str]:
    """Describe each dependency that is absent, or whose version is outside our requirement."""
    conflicts = []
    for requirement in map(Requirement, metadata.requires("slt_fairseq") or []):
        try:
            version = metadata.version(requirement.name)
        except metadata.PackageNotFoundError:
            if not requirement.marker:  # extras are optional
                conflicts.append(f"{requirement.name} is not installed")
        else:
            if not requirement.specifier.contains(version, prereleases=True):
                conflicts.append(f"{requirement.name} {version} is outside {requirement.specifier}")
    return list(dict.fromkeys(conflicts))


_get_distributions = cache(metadata.packages_distributions)


def describe_library(module_name: str) -> str | None:
    """Return the name and version of the distribution that provides a module, if one does."""
    names = _get_distributions().get(module_name.partition(".")[0], [])
    return " and ".join(f"{name} {metadata.version(name)}" for name in sorted(set(names))) or None


def diagnose_import_error(error: BaseException) -> str:
    """Name the library that raised `error`, and any library that lacks what that one uses."""
    frames = traceback.walk_tb(error.__traceback__)
    modules = [frame.f_globals.get("__name__", "") for frame, _ in frames]
    libraries = [*filter(None, map(describe_library, modules))][-1:]
    if isinstance(error, ImportError) and error.name:
        libraries.append(describe_library(error.name) or "")
    elif isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        libraries.append(describe_library(error.obj.__name__) or "")
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    library_names = " with ".join(dict.fromkeys(filter(None, libraries)))
    return f"{library_names} fails: {cause}" if library_names else cause


if __name__ == "__main__":
    for name in sys.argv[1:]:
        print(name, flush=True)
        try:
            import_module(name)
        except Exception as error:
            sys.exit(diagnose_import_error(error))
