"""--user-dir may be any path to the package's directory, such as a symbolic link.

fairseq would report that the name is not globally unique, or register everything twice.
"""

import sys
from argparse import Namespace
from pathlib import Path
from traceback import walk_stack

from omegaconf import DictConfig

from slt_fairseq.fairseq_patches.patch import Call

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]


def is_importing_user_dir() -> bool:
    """Return whether the caller runs inside fairseq's import of a --user-dir."""
    return any(
        (frame.f_globals.get("__name__"), frame.f_code.co_name)
        == ("fairseq.utils", "import_user_module")
        for frame, _ in walk_stack(sys._getframe())
    )


def skip_loaded_package(import_user_module: Call, args: Namespace | DictConfig) -> None:
    path = getattr(args, "user_dir", None)
    if path and path != PACKAGE_DIRECTORY.name and Path(path).resolve() != PACKAGE_DIRECTORY:
        import_user_module(args)


def register_module_aliases() -> None:
    """If fairseq is importing the package under a link's name, give it the loaded modules."""
    modules = dict(sys.modules)
    aliases = [name.removesuffix(".tasks") for name in modules if name.endswith(".tasks")]
    submodule_names = [name for name in modules if name.startswith(f"{PACKAGE_DIRECTORY.name}.")]
    for alias in aliases:
        paths = getattr(modules[alias], "__path__", ())
        if any(Path(path).resolve() == PACKAGE_DIRECTORY for path in paths):
            for name in submodule_names:
                aliased_name = alias + name.removeprefix(PACKAGE_DIRECTORY.name)
                sys.modules.setdefault(aliased_name, modules[name])
