"""Import hooks that let fairseq load on current Python and PyTorch, and without its extensions.

`slt_fairseq_startup.pth` imports this package when Python starts, because fairseq's commands import
fairseq before `--user-dir`. It is outside `slt_fairseq` because fairseq skips a `--user-dir` that
is already imported. It imports nothing else until fairseq or Hydra is imported.
"""

import sys

TYPE_CHECKING = False  # importing `typing` would slow down every Python process
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    type Execute = Callable[[ModuleType], None]


def _execute_without_torchscript(module: ModuleType, execute: Execute) -> None:
    """PyTorch 2.16 has no `torch.jit.script`, so the functions it decorates run as plain Python."""
    import torch

    if hasattr(torch.jit, "script"):
        return execute(module)
    vars(torch.jit)["script"] = lambda function: function
    try:
        execute(module)
    finally:
        del vars(torch.jit)["script"]


def _execute_with_missing_type(module: ModuleType, execute: Execute) -> None:
    """Python 3.15 has no `dataclasses._MISSING_TYPE`, which two of fairseq's modules import."""
    import dataclasses

    vars(dataclasses).setdefault("_MISSING_TYPE", type(dataclasses.MISSING))
    execute(module)


def _execute_with_optional_fields(module: ModuleType, execute: Execute) -> None:
    """fairseq detects `Optional[X]` by its repr, which is `X | None` since Python 3.14."""
    from typing import Union, get_args, get_origin

    _execute_with_missing_type(module, execute)
    interpret_other_type = module.interpret_dc_type

    def interpret_dc_type(field_type: Any) -> Any:
        if get_origin(field_type) is Union and type(None) in get_args(field_type):
            return get_args(field_type)[0]
        return interpret_other_type(field_type)

    vars(module)["interpret_dc_type"] = interpret_dc_type


class _DeferredModule:
    """A proxy for a module of functions, which imports it when one of them is called."""

    def __init__(self, name: str, **submodules: _DeferredModule) -> None:
        vars(self).update(__name__=name, **submodules)

    def __getattr__(self, name: str) -> Any:
        from importlib import import_module

        if name.startswith("__"):
            raise AttributeError(name)
        return lambda *args, **kwargs: getattr(import_module(self.__name__), name)(*args, **kwargs)


def _execute_with_deferred_metrics(module: ModuleType, execute: Execute) -> None:
    """Two classification modules import scikit-learn, which adds a second to every command."""
    metrics = _DeferredModule("sklearn.metrics")
    proxies: list[Any] = [metrics, _DeferredModule("sklearn", metrics=metrics)]
    proxies.append(_DeferredModule("scipy.stats"))
    added = {proxy.__name__: proxy for proxy in proxies if proxy.__name__ not in sys.modules}
    sys.modules.update(added)
    try:
        execute(module)
    finally:
        for name in added:
            del sys.modules[name]


def _execute_without_side_effects(module: ModuleType, execute: Execute) -> None:
    """Importing fairseq changes the root logger, the environment and the process start method."""
    import logging
    import multiprocessing
    import os
    import warnings

    # fairseq has invalid escape sequences, which Python reports wherever it has no bytecode.
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=r"(.*/)?fairseq[./]")
    root = logging.root
    level, handlers, variables = root.level, set(root.handlers), set(os.environ)
    start_method = multiprocessing.get_start_method(allow_none=True)
    execute(module)
    if "fairseq_cli" in sys.modules:  # most commands log through that handler
        if root.level != level:
            root.setLevel(os.environ.get("LOGLEVEL", "INFO").upper())
    elif "slt_fairseq" in sys.modules:
        root.setLevel(level)
        for handler in set(root.handlers) - handlers:
            root.removeHandler(handler)
        for name in os.environ.keys() - variables:
            del os.environ[name]
        multiprocessing.set_start_method(start_method, force=True)


def _execute_with_unchecked_help(module: ModuleType, execute: Execute) -> None:
    """Hydra gives argparse a help object that is not a string, which Python 3.14 rejects."""
    import warnings

    callers = r"fairseq(_cli)?\.|hydra\.experimental"
    warnings.filterwarnings("ignore", r"\s*The version_base parameter", module=callers)
    execute(module)
    build_parser = module.get_args_parser

    def get_args_parser() -> Any:
        from unittest.mock import patch

        with patch("argparse.ArgumentParser._check_help"):
            return build_parser()

    vars(module)["get_args_parser"] = get_args_parser


_HOOKS = {
    "hydra._internal.utils": _execute_with_unchecked_help,
    "fairseq": _execute_without_side_effects,
    "fairseq.criterions.sentence_prediction": _execute_with_deferred_metrics,
    "fairseq.tasks.audio_classification": _execute_with_deferred_metrics,
    "fairseq.dataclass.configs": _execute_with_missing_type,
    "fairseq.dataclass.utils": _execute_with_optional_fields,
    "fairseq.models.model_utils": _execute_without_torchscript,
}
_BATCHING_EXTENSION = "fairseq.data.data_utils_fast"


class FairseqFinder:
    """Runs each module in `_HOOKS` through its hook, and supplies a missing batching extension."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in _HOOKS and name != _BATCHING_EXTENSION:
            return None
        from importlib.machinery import PathFinder
        from importlib.util import spec_from_file_location

        spec = PathFinder.find_spec(name, path)
        if name == _BATCHING_EXTENSION:
            return spec or spec_from_file_location(name, f"{__path__[0]}/batching.py")
        if spec and spec.loader:
            execute = spec.loader.exec_module
            vars(spec.loader)["exec_module"] = lambda module: _HOOKS[name](module, execute)
        return spec


sys.meta_path.insert(0, FairseqFinder)
