"""Evaluates configuration files with Bash, and writes values as Bash assignments."""

import os
import re
import shlex
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

from slt_fairseq.errors import ERROR_PREFIX, SltError, format_suggestion
from slt_fairseq.pipeline.option_types import format_value
from slt_fairseq.text.table import read_lines

type Variables = dict[str, str]  # the options' texts, together with the environment

_ASSIGNED_NAME = re.compile(r"^\s*([a-z][a-z0-9_]*)\+?=", re.MULTILINE)
# -a exports each assignment, so the resulting environment holds every variable.
_EVALUATE = "set -aeuo pipefail; source /dev/stdin >&2; command -p env -0"
_SET_BY_BASH = ("_", "SHLVL", "PWD", "OLDPWD")


def evaluate_file(path: Path, variables: Variables, names: Collection[str], kind: str) -> Variables:
    """Return `variables` after sourcing `path`, whose lower-case variables must be in `names`."""
    script = read_script(path)
    for name in _ASSIGNED_NAME.findall(script):
        if name not in names:
            raise SltError(f"{path} sets {name}, which is {kind}{format_suggestion(name, names)}")
    result = evaluate_script(script, variables, str(path))
    for name in (variables.keys() & names) - result.keys():
        raise SltError(f'{path} makes {name} an array or unsets it; write {name}="a b" or {name}=')
    return result


def read_script(path: Path) -> str:
    """Return a file's commands, followed by one that succeeds even if its last test is false."""
    script = "".join(read_lines(path)) + "\n:\n"
    return os.fsdecode(script.encode())  # so that Bash receives its UTF-8 bytes in any locale


def evaluate_script(script: str, variables: Variables, source: str) -> Variables:
    process = subprocess.run(
        ["bash", "-c", _EVALUATE],
        input=os.fsencode(script),
        env=variables,
        capture_output=True,
        check=False,
    )
    if process.returncode or not process.stdout:
        cause = " ".join(os.fsdecode(process.stderr).replace("/dev/stdin", source).splitlines())
        raise SltError(cause.removeprefix(ERROR_PREFIX) or f"{source} exits or ends with an error")
    entries = (entry.partition("=") for entry in os.fsdecode(process.stdout).split("\0")[:-1])
    return {name: value for name, _, value in entries}


def format_assignments(values: Mapping[str, object]) -> str:
    """Return one assignment per line. A list becomes an array, and a dict an associative array."""
    lines = []
    for name, value in values.items():
        if isinstance(value, dict):
            entries = "".join(f"[{key}]={shlex.quote(text)}\n" for key, text in value.items())
            lines.append(f"declare -gA {name}=(\n{entries})")
        elif isinstance(value, list):
            lines.append(f"{name}=({format_value(value)})")
        else:
            lines.append(f"{name}={shlex.quote(format_value(value))}")
    return "".join(f"{line}\n" for line in lines)


def format_exports(environment: Mapping[str, str], inherited: Mapping[str, str]) -> str:
    """Return the commands that turn the environment `inherited` into `environment`."""
    lines = [
        f"export {name}={shlex.quote(environment[name])}"
        if name in environment
        else f"unset {name}"
        for name in sorted(environment.keys() | inherited.keys())
        if name.isidentifier()
        and name not in _SET_BY_BASH
        and environment.get(name) != inherited.get(name)
    ]
    return "".join(f"{line}\n" for line in lines)
