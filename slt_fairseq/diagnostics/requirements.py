"""Checks which requirements of the recipes this machine meets."""

import platform
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from typing import NamedTuple

from slt_fairseq.diagnostics import libraries
from slt_fairseq.errors import SltError
from slt_fairseq.llm.endpoint import Endpoint
from slt_fairseq.pose.trackers import network_files

REINSTALL_HINT = (
    "in a clone, run bash tools/install.sh; otherwise install slt_fairseq again with pip"
)
# Each comes after those that it imports, so that a failure is attributed to the right one.
_TRAINING_MODULES = (
    *("numpy", "torch", "omegaconf", "hydra", "sacrebleu", "sentencepiece", "h5py", "numba"),
    *("fairseq", "slt_fairseq.plugin"),
)
_GPU_PROBE_SCRIPT = """import sys, torch
names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
cause = 'torch sees no GPU' if torch.version.cuda else 'this torch was built without CUDA'
print(', '.join(names)) if names else sys.exit(cause)"""
_BASH_PROBE_SCRIPT = "((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) && echo $BASH_VERSION"


class RequirementCheck(NamedTuple):
    name: str
    probe: Callable[[], str]  # describes what it found, or raises `SltError`
    fix: str
    needed_for: str = ""  # empty if every recipe needs it


class CheckResult(NamedTuple):
    check: RequirementCheck
    is_met: bool
    detail: str  # what was found, or the cause of the failure


def _run_probe_command(*command: str) -> str:
    """Return the last output line of a subprocess, which isolates a library that crashes."""
    process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    last_line = process.stdout.strip().rpartition("\n")[2]
    if process.returncode < 0:
        cause = signal.strsignal(-process.returncode)
        if not last_line:
            raise SltError(f"its probe crashed ({cause})")
        module_name = last_line  # printed by `libraries` before each import
        library = libraries.describe_library(module_name) or module_name
        raise SltError(f"{library} crashes on import ({cause})")
    if process.returncode:
        error_line = process.stderr.strip().rpartition("\n")[2]
        raise SltError(error_line or f"its probe exited with status {process.returncode}")
    return last_line


def _check_imports(*module_names: str, reported_names: tuple[str, ...] = ()) -> str:
    """Import modules in a subprocess. Return the versions of `reported_names`, by default all."""
    _run_probe_command(sys.executable, "-Pm", libraries.__name__, *module_names)
    names = reported_names or module_names
    return ", ".join(libraries.describe_library(name) or name for name in names)


def _check_versions() -> str:
    if conflicts := libraries.find_version_conflicts():
        raise SltError("; ".join(conflicts))
    return f"all as required, on Python {platform.python_version()}"


def _check_startup_hooks() -> str:
    if "slt_fairseq_startup" not in sys.modules:
        raise SltError("slt_fairseq_startup.pth is not in site-packages, so fairseq cannot load")
    return "installed"


def _check_tracker_networks() -> str:
    network_files.find_networks()
    return f"verified in {network_files.get_network_directory()}"


def _check_packages(*names: str) -> str:
    try:
        return " ".join(f"{name} {metadata.version(name)}" for name in names)
    except metadata.PackageNotFoundError as error:
        raise SltError(f"{error.name} is not installed") from None


def _check_programs(*names: str) -> str:
    if missing_names := [name for name in names if not shutil.which(name)]:
        raise SltError(f"no {', '.join(missing_names)} on PATH")
    return ", ".join(names)


def _check_endpoint() -> str:
    if not (endpoint := Endpoint.from_environment()):
        raise SltError("none is set")
    return f"{endpoint} (not contacted)"


REQUIREMENT_CHECKS = (
    RequirementCheck("library versions", _check_versions, REINSTALL_HINT, "a tested installation"),
    RequirementCheck("import hooks", _check_startup_hooks, REINSTALL_HINT),
    RequirementCheck(
        "fairseq",
        partial(
            _check_imports,
            *_TRAINING_MODULES,
            reported_names=("fairseq", "torch", "hydra", "numpy"),
        ),
        "reinstall the library that is named, in a version that slt_fairseq requires",
    ),
    RequirementCheck(
        "bash",
        partial(_run_probe_command, "bash", "-c", _BASH_PROBE_SCRIPT),
        "install bash 4.4 or later",
    ),
    RequirementCheck(
        "shell tools",
        partial(_check_programs, "flock", "realpath", "sha256sum", "xargs"),
        "install util-linux, coreutils and findutils",
    ),
    RequirementCheck("video", partial(_check_imports, "av"), REINSTALL_HINT, "videos"),
    RequirementCheck(
        "pose tracker",
        partial(_check_imports, "ai_edge_litert.interpreter", "cv2"),
        REINSTALL_HINT,
        "tracking poses",
    ),
    RequirementCheck(
        "tracker networks",
        _check_tracker_networks,
        f"they are downloaded on first use, or read from ${network_files.DIRECTORY_VARIABLE}",
        "tracking poses",
    ),
    RequirementCheck(
        "GPU",
        partial(_run_probe_command, sys.executable, "-c", _GPU_PROBE_SCRIPT),
        "see nvidia-smi and CUDA_VISIBLE_DEVICES; pytorch.org has a torch for each driver",
        "full-size recipes",
    ),
    RequirementCheck(
        "LLM packages",
        partial(_check_packages, "openai", "jsonschema"),
        "pip install openai jsonschema",
        "LLMs",
    ),
    RequirementCheck(
        "LLM endpoint",
        _check_endpoint,
        "set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own",
        "LLMs",
    ),
    RequirementCheck(
        "transformers",
        partial(_check_packages, "transformers"),
        "pip install transformers",
        "--model gfslt",
    ),
    RequirementCheck(
        "Slurm",
        partial(_check_programs, "srun", "sbatch"),
        "log in to a cluster's submit node",
        "cmd.sh's slurm",
    ),
)


def check_requirements() -> Iterator[CheckResult]:
    """Run all checks concurrently, and yield their results in order."""
    with ThreadPoolExecutor(4) as pool:
        yield from pool.map(_run_check, REQUIREMENT_CHECKS)


def _run_check(check: RequirementCheck) -> CheckResult:
    try:
        return CheckResult(check, True, check.probe())
    except (SltError, OSError) as error:
        return CheckResult(check, False, str(error))
