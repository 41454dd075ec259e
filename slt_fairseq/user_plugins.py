"""Imports users' plugins: those in `SLT_PLUGINS`, and the installed entry points."""

import os
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cache
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from slt_fairseq.errors import SltError

ENTRY_POINT_GROUP = "slt_fairseq.plugins"
PLUGINS_VARIABLE = "SLT_PLUGINS"  # one file or module per line; child processes inherit it
FILE_MODULE_PREFIX = "slt_plugin_"  # so that a file such as random.py shadows no module

_loaded_names: dict[str, None] = {}  # an ordered set
_loaded_sources: dict[Path, bytes] = {}


def load_plugin(file_or_module: str | os.PathLike[str]) -> None:
    """Import a plugin, as `--plugin` does. A file is executed again if its content has changed."""
    name = resolve_plugin(os.fspath(file_or_module))
    with _convert_import_errors(name):
        if Path(name).is_absolute():
            _execute_file(Path(name))
        else:
            import_module(name)
    _loaded_names[name] = None


def list_loaded_plugins() -> list[str]:
    """Return the plugins that a child process must load: those loaded here, and inherited ones."""
    present = (
        name for name in _loaded_names if not Path(name).is_absolute() or Path(name).exists()
    )
    return list(dict.fromkeys([*_list_exported_plugins(), *present]))


def resolve_plugin(file_or_module: str) -> str:
    """Return the absolute path of a plugin's file, or else its module name."""
    path = Path(file_or_module).expanduser()
    if path.is_dir() and (path / "__init__.py").is_file():
        return str(path.resolve() / "__init__.py")
    if path.suffix == ".py" or not all(map(str.isidentifier, file_or_module.split("."))):
        if not path.is_file():
            raise SltError(f"--plugin {file_or_module} is not a Python file")
        return str(path.resolve())
    return file_or_module


def export_plugins(files_or_modules: Iterable[str]) -> None:
    """Load the plugins, and add them to `SLT_PLUGINS` for this process's children."""
    names = [*_list_exported_plugins(), *map(resolve_plugin, files_or_modules)]
    for name in names:
        load_plugin(name)
    if names:
        os.environ[PLUGINS_VARIABLE] = "\n".join(dict.fromkeys(names))


@cache
def load_configured_plugins() -> None:
    """Load the plugins in `SLT_PLUGINS` and the installed ones, once per process."""
    from importlib.metadata import entry_points

    for name in _list_exported_plugins():
        load_plugin(name)
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        with _convert_import_errors(entry_point.value):
            entry_point.load()


def _list_exported_plugins() -> list[str]:
    return os.environ.get(PLUGINS_VARIABLE, "").splitlines()


def _execute_file(path: Path) -> None:
    source = path.read_bytes()
    if _loaded_sources.get(path) == source:
        return
    location = path.parent if path.name == "__init__.py" else path
    name = FILE_MODULE_PREFIX + location.stem.replace(".", "_")
    previous = getattr(sys.modules.get(name), "__file__", path)
    if Path(previous) != path:
        raise SltError(f"{previous} has the same name; rename one of the two")
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec
    if str(location.parent) not in sys.path:
        sys.path.append(str(location.parent))  # for the modules beside it
    sys.modules[name] = module = module_from_spec(spec)
    _loaded_sources[path] = source  # set first, since a registration may load plugins again
    try:
        # Cached bytecode is validated by size and whole seconds, so it could miss an edit.
        exec(compile(source, path, "exec"), vars(module))
        _check_sibling_modules(path)
    except BaseException:
        del _loaded_sources[path], sys.modules[name]
        raise


def _check_sibling_modules(path: Path) -> None:
    """Refuse a module beside `path` whose name a module beside another plugin has taken."""
    other_directories = {other.parent for other in _loaded_sources} - {path.parent}
    for sibling in path.parent.glob("*.py") if other_directories else ():
        imported = Path(getattr(sys.modules.get(sibling.stem), "__file__", None) or sibling)
        if imported.parent in other_directories:
            raise SltError(f"{sibling} has the same name as {imported}; rename one of the two")


@contextmanager
def _convert_import_errors(name: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # the output of some commands is parsed
            yield
    except (Exception, SystemExit) as error:
        raise SltError(f"cannot load plugin {name}: {describe_plugin_error(error)}") from error


def describe_plugin_error(error: BaseException) -> str:
    """Return the error's type and message, with the plugin's line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    excluded = (str(Path(__file__).parent) + os.sep, str(Path(os.__file__).parent) + os.sep, "<")
    frame = next((each for each in frames if not each.filename.startswith(excluded)), None)
    location = f" ({frame.filename}, line {frame.lineno})" if frame else ""
    cause = str(error) if isinstance(error, SltError) else f"{type(error).__name__}: {error}"
    return cause + location
