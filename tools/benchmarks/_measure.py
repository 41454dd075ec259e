"""The time and memory of a whole command."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryFile
from typing import NamedTuple

from slt_fairseq.errors import SltError

# A small process starts the command, since a child's peak memory begins at its parent's.
MEASUREMENT_SCRIPT = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=2).pid, 0)
print(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(bool(status))
"""


class CommandCost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all its processes
    peak_mb: float  # of its largest process


def measure_command(*command: str | Path, cwd: Path) -> CommandCost:
    with TemporaryFile("w+", errors="replace") as log:
        arguments = [sys.executable, "-ISc", MEASUREMENT_SCRIPT, *command]
        process = subprocess.run(arguments, cwd=cwd, stdout=subprocess.PIPE, stderr=log)
        if process.returncode:
            log.seek(0)
            raise SltError(f"{command[0]} {command[1]} failed: {log.read()[-500:]}")
    return CommandCost(*map(float, process.stdout.split()))
