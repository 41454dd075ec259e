"""Runs a recipe with its real planner and stage files, but only records its steps."""

import shutil
import subprocess
from pathlib import Path

from slt_fairseq.corpus.manifest import Clip, write_manifest
from tests.helpers import REPOSITORY_ROOT, SUBPROCESS_ENV

# Writes the two files that the planner reads after stage 1: 5 selected sentences, 4 recombined.
RECORDING_SLT = """#!/bin/bash
case $1 in plan | path) exec "{slt}" "$@" ;; step) ;; *) exit ;; esac
{{ printf '%s\\0' "$@" && echo; }} >>"{log}"
while [ "$1" != --folder ]; do shift; done
mkdir -p "$2" && seq 5 >"$2/sentences.txt" && seq 5 >"$2/recombined.tsv"
"""


def record_steps(directory, *options, recipe=REPOSITORY_ROOT / "egs/custom"):
    """Return the arguments of each call of `slt`, for a corpus of 44 glossed training clips."""
    log_path, bin_directory, workdir = (
        directory / "steps",
        directory / "bin",
        directory / "recorded",
    )
    bin_directory.mkdir(exist_ok=True)
    real_slt = shutil.which("slt", path=SUBPROCESS_ENV["PATH"])
    for name in ("slt", "fairseq-train"):
        (bin_directory / name).write_text(RECORDING_SLT.format(slt=real_slt, log=log_path))
        (bin_directory / name).chmod(0o755)
    clips = [Clip(f"clip{index}", "", "RAIN", "rain", "") for index in range(44)]
    for split in ("train", "dev"):
        write_manifest(workdir / f"data/{split}.tsv", clips)
    log_path.write_text("")
    subprocess.run(
        ["bash", Path(recipe, "run.sh"), "--workdir", workdir, *map(str, options)],
        cwd=directory,
        env={**SUBPROCESS_ENV, "PATH": f"{bin_directory}:{SUBPROCESS_ENV['PATH']}"},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    return [line.split("\0") for line in log_path.read_text().split("\0\n")[:-1]]
