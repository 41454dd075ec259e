"""Kill a recipe with kill -9 at random times, rerun it each time, and compare its results.

Usage: python tools/experiments/kill_demo.py DIR [--reference WORKDIR] [the recipe's options]
The reference is a run with the same options and no kills: DIR/uninterrupted, or a finished workdir,
which is only read. Exits non-zero if a hypothesis or a packed weight differs, if a finished step
runs again, or if training repeats more than a checkpoint interval.
"""

import argparse
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from slt_fairseq.workdir.step_record import LOG_FILE, STEP_FILE, StepRecord, parse_flags

DEMO = Path(__file__).parents[2] / "egs/demo/run.sh"
REPORT = "exp/report.html"  # stage 12's report has no step record
RESULT_FILENAMES = ("hyp.tsv", "model.safetensors")


class TimedStep(NamedTuple):
    directory: str
    stage: int
    seconds: float


class KillPoint(NamedTuple):
    step: TimedStep
    delay: float  # seconds after the step has started
    whole_group: bool  # kill the process group, or only the recipe's shell


def read_timed_steps(workdir: Path) -> list[TimedStep]:
    """Return a finished run's steps by stage, timed by the modification times of their records."""
    ends = [((workdir / REPORT).stat().st_mtime, REPORT, 12)] if (workdir / REPORT).exists() else []
    for path in workdir.rglob(STEP_FILE):
        directory, record = path.parent.relative_to(workdir), StepRecord.load(path.parent)
        if record and not directory.is_relative_to("exp/old"):
            ends.append((path.stat().st_mtime, str(directory), record.stage))
    ends.sort()
    starts = [ends[0][0] - 1, *(end for end, *_ in ends)]
    steps = [
        TimedStep(*step, end - start) for (end, *step), start in zip(ends, starts, strict=False)
    ]
    return sorted(steps, key=lambda step: step.stage)


def sample_kill_points(steps: Sequence[TimedStep], kill_count: int, seed: int) -> list[KillPoint]:
    """Return `kill_count` points: one per stage if possible, and the rest uniform in time."""
    rng = random.Random(seed)
    stages = sorted({step.stage for step in steps})
    sampled_steps = [
        rng.choice([step for step in steps if step.stage == stage])
        for stage in rng.sample(stages, min(kill_count, len(stages)))
    ]
    sampled_steps += rng.choices(
        steps, [step.seconds for step in steps], k=kill_count - len(sampled_steps)
    )
    sampled_steps.sort(key=steps.index)
    delays = [rng.random() * step.seconds / sampled_steps.count(step) for step in sampled_steps]
    return [KillPoint(step, delays[n], n % 3 != 1) for n, step in enumerate(sampled_steps)]


@contextmanager
def _start_process(
    command: Sequence[str], log_path: Path, **options: Any
) -> Iterator[subprocess.Popen]:
    with log_path.open("w") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=subprocess.STDOUT, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def run_and_kill(point: KillPoint, command: Sequence[str], **options: Any) -> str:
    """Run `command`, kill it at `point` or when that step ends, and return its output."""
    directory = re.escape(point.step.directory)
    start_pattern = rf"^  {directory}: "
    end_pattern = rf"^  {directory}: (done|up to date|the same)"
    if point.step.directory == REPORT:
        start_pattern, end_pattern = "Stage 12: ", "^With charts"
    elif point.step.directory == "dump/check":  # this step prints no status line
        start_pattern, end_pattern = "Checking the options", "Stage 3: "
    with tempfile.TemporaryDirectory() as temporary_directory:
        log_path = Path(temporary_directory, "output.log")
        with _start_process(command, log_path, **options) as process:
            deadline = float("inf")
            while time.monotonic() < deadline:
                has_exited, output = process.poll() is not None, log_path.read_text()
                if re.search(end_pattern, output, re.M):
                    break
                if has_exited:
                    sys.exit(f"{output}\nthe recipe exited before {point.step.directory} ended")
                if re.search(start_pattern, output, re.M):
                    deadline = min(deadline, time.monotonic() + point.delay)
                time.sleep(0.02)
            with suppress(ProcessLookupError):
                (os.killpg if point.whole_group else os.kill)(process.pid, signal.SIGKILL)
        return log_path.read_text()


def count_repeated_updates(directory: Path) -> list[int]:
    """Return the number of logged updates that each restart of a training step repeated."""
    repeated, reached = [], 0
    for attempt in re.split(r"# .*\bfairseq-train .*\n", (directory / LOG_FILE).read_text())[1:]:
        updates = [int(n) for n in re.findall(r"\bnum_updates[ =](\d+)", attempt)]
        if updates:
            loaded = re.search(r"Loaded checkpoint .* @ (\d+) updates", attempt)
            repeated.append(max(0, reached - (int(loaded[1]) if loaded else 0)))
            reached = max(updates)
    return repeated[1:]


def find_failures(
    steps: Sequence[TimedStep], reference: Path, workdir: Path, output: str
) -> Iterator[str]:
    """Yield the failed checks of `workdir`, given its runs' `output`. Print repeated steps."""
    if (workdir / "exp/old").exists():
        yield "a step was archived in exp/old"
    for directory in (step.directory for step in steps if step.directory != REPORT):
        for name in RESULT_FILENAMES:
            expected, actual = reference / directory / name, workdir / directory / name
            if expected.exists() and expected.read_bytes() != actual.read_bytes():
                yield f"{actual} differs from {expected}"
        if f"  {directory}: running" in output.partition(f"  {directory}: done")[2]:
            yield f"{directory} ran again after it was done"
        record = StepRecord.load(workdir / directory)
        starts = output.count(f"  {directory}: running")
        if record and starts > 1:
            interval = parse_flags(record.commands[0]).get("--save-interval-updates")
            repeated = count_repeated_updates(workdir / directory) if interval else []
            cost = f"repeated {repeated or [0]} updates, of {interval} between checkpoints"
            print(f"{directory}: {starts} starts; {cost if interval else 'no checkpoints'}")
            if interval and max(repeated, default=0) > int(interval):
                yield f"{directory} {cost}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("directory", type=Path, help="for the workdirs")
    parser.add_argument("--reference", type=Path, help="a finished workdir")
    parser.add_argument("--recipe", type=Path, default=DEMO, help="a run.sh (the demo's)")
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--kill-seed", type=int, default=1)
    args, options = parser.parse_known_args()
    reference = args.reference or args.directory / "uninterrupted"
    workdir = args.directory / "killed"
    if workdir.exists():
        sys.exit(f"{workdir} exists already; delete it")
    recipe = ["bash", str(args.recipe), *options, "--workdir"]
    if not args.reference:
        subprocess.run([*recipe, reference], check=True, stdout=subprocess.DEVNULL)

    steps, command, output = read_timed_steps(reference), [*recipe, str(workdir)], ""
    for n, point in enumerate(sample_kill_points(steps, args.kills, args.kill_seed), 1):
        output += (run_output := run_and_kill(point, command))
        (directory, stage, seconds), delay, whole_group = point
        target = "all processes" if whole_group else "the shell alone"
        ended = re.search(rf"  {re.escape(directory)}: (done|up to date)", run_output)
        when = "just after it" if ended else f"at {delay:.1f} of {seconds:.1f} s"
        print(f"kill {n}: {target}, stage {stage}, {directory} {when}", flush=True)
    output += subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    (args.directory / "killed.txt").write_text(output)
    if failures := list(find_failures(steps, reference, workdir, output)):
        sys.exit("\n".join(failures))
    count = sum(
        (reference / step.directory / name).exists() for step in steps for name in RESULT_FILENAMES
    )
    print(f"After {args.kills} kills, all {count} hypothesis and weight files match the reference")


if __name__ == "__main__":
    main()
