"""Runs a recipe from Python, by starting its run.sh."""

import os
import signal
import subprocess
import sysconfig
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory

from slt_fairseq.errors import ERROR_PREFIX, SltError
from slt_fairseq.installation import find_recipe, get_resource_directory
from slt_fairseq.pipeline.option_types import format_value
from slt_fairseq.pipeline.planner import WORKDIR_REPORT_VARIABLE
from slt_fairseq.results.workdir import Workdir, load_workdir
from slt_fairseq.user_plugins import PLUGINS_VARIABLE, list_loaded_plugins


def run_recipe(
    recipe: str | os.PathLike[str], *, verbose: bool = False, **options: object
) -> Workdir:
    """Run a recipe, or resume it, and return its results.

    `recipe` is the name of one of ours, such as "custom", or a directory from `slt init`. `options`
    are those of its run.sh; a list stands for a quoted list. Plugins from `load_plugin` are passed
    on. `verbose` prints the progress. A failure raises `SltError`.
    """
    directory = find_recipe(recipe)
    configs = options.pop("config", None) or []
    arguments = [
        f"--config={c}" for c in (configs if isinstance(configs, list | tuple) else [configs])
    ]
    arguments += [f"--{name}={format_value(v)}" for name, v in options.items() if v is not None]
    if directory.parent == get_resource_directory("egs") and not options.get("workdir"):
        raise SltError(f'run_recipe("{recipe}") needs workdir, the directory for its outputs')
    with TemporaryDirectory() as temporary_directory:
        workdir_file = Path(temporary_directory, "workdir")
        environment = {
            **os.environ,
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
            PLUGINS_VARIABLE: "\n".join(list_loaded_plugins()),
            WORKDIR_REPORT_VARIABLE: str(workdir_file),
        }
        _run_script(["bash", str(directory / "run.sh"), *arguments], environment, verbose)
        return load_workdir(os.fsdecode(workdir_file.read_bytes()))


def _run_script(command: list[str], environment: dict[str, str], verbose: bool) -> None:
    last_lines: deque[str] = deque(maxlen=1)
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            for line in process.stdout or ():
                last_lines.append(line.strip())
                if verbose:
                    print(line, end="", flush=True)
        except BaseException:  # such as a notebook's interrupt; training saves on SIGTERM
            process.send_signal(signal.SIGTERM)
            process.communicate()
            raise
    if process.returncode:
        line = "".join(last_lines)
        is_ours = line.startswith(ERROR_PREFIX)
        failure = f"run.sh exited with status {process.returncode}: {line}"
        raise SltError(line.removeprefix(ERROR_PREFIX) if is_ours else failure)
