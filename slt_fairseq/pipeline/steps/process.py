"""Runs a step's commands, logs all their output, and relays their progress lines."""

import logging
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from io import FileIO
from pathlib import Path

from slt_fairseq.errors import ERROR_PREFIX, SltError
from slt_fairseq.files import append_to_log
from slt_fairseq.pipeline.steps.parent_death_signal import set_parent_death_signal
from slt_fairseq.progress import TERMINAL_FD_VARIABLE, get_terminal_descriptor

logger = logging.getLogger(__name__)

_PACKAGE_LOG_LINE = re.compile(r"[\d: -]+ \| \w+ \| slt_fairseq[\w.]* \| (.*)")
_SLURM_LINE = re.compile(r"(?:\[\S+\] error|srun|slurmstepd\S*): (.*)")
_SLURM_CAUSE = re.compile(
    r"DUE TO [A-Z ]*[A-Z]|Unable to .*|[Ii]nvalid .*|unrecognized .*|oom.kill"
)
_TORCHRUN_FAILURE_LINE = re.compile(r"[EW]\d{4} .* torch/distributed/.*failed \(exitcode: (-\d+)")


@dataclass(frozen=True)
class Job:
    command: Sequence[str]
    log: Path
    launcher: Sequence[str] = ()  # the command's prefix, such as srun and its options
    environment: Mapping[str, str] = field(default_factory=os.environ.copy)
    name: str = ""  # distinguishes it from concurrent jobs
    done: Path | None = None  # a file to create once it has succeeded


def run_logged_command(command: Sequence[str], log: Path) -> None:
    run_jobs([Job(command, log)])


def run_jobs(jobs: Sequence[Job], cancel: Callable[[], object] | None = None) -> None:
    """Run all jobs to completion, then raise the first failure.

    SIGTERM and SIGINT reach them as one SIGTERM, on which training saves. With `cancel`, that is
    called instead, repeatedly until they have exited.
    """
    received: list[int] = []
    with ExitStack() as stack:
        stack.enter_context(_record_signal(signal.SIGTERM, received))
        is_single_job = len(jobs) == 1 and not jobs[0].launcher
        terminal_fd = stack.enter_context(_share_terminal()) if is_single_job else None
        pool = stack.enter_context(ThreadPoolExecutor(max(len(jobs), 1)))
        logs = [stack.enter_context(job.log.open("ab", buffering=0)) for job in jobs]
        processes = [
            stack.enter_context(_start_process(job, terminal_fd)) for job in jobs
        ]  # before any thread starts
        outcomes = [
            pool.submit(_monitor_job, *each) for each in zip(jobs, processes, logs, strict=True)
        ]
        # Installed after the jobs start, so that they inherit an ignored SIGINT.
        stack.enter_context(_record_signal(signal.SIGINT, received))
        while wait(outcomes, 1 if received else 0.2).not_done:
            if received and cancel:
                cancel()
            while received and processes and not cancel:
                processes.pop().terminate()
    if received:
        raise SltError(_format_interruption(jobs[0]))
    if failures := [failure for outcome in outcomes if (failure := outcome.result())]:
        summary = f"; {len(failures)} of the {len(jobs)} failed" if failures[1:] else ""
        raise SltError(failures[0] + summary)


def _start_process(job: Job, terminal_fd: int | None) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*job.launcher, *job.command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        close_fds=False,  # it inherits terminal_fd and the workdir's step lock
        preexec_fn=partial(_initialize_child_process, os.getpid()),
        env={
            **job.environment,
            **({} if terminal_fd is None else {TERMINAL_FD_VARIABLE: str(terminal_fd)}),
        },
    )


def _initialize_child_process(parent: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the parent's handler would discard it
    set_parent_death_signal(parent)


def _monitor_job(job: Job, process: subprocess.Popen[str], log: FileIO) -> str | None:
    """Relay a job's output until it exits. Return the cause of its failure, or None."""
    cause = slurm_cause = last_line = ""
    program, signal_status = job.command[0], 0
    indent = f"    {job.name}: " if job.name else "    "
    try:
        append_to_log(log, f"# {shlex.join([*job.launcher, *job.command])}\n")
        for line in process.stdout or ():
            append_to_log(log, line)
            if slurm := _SLURM_LINE.match(line):
                if found := _SLURM_CAUSE.search(line):
                    slurm_cause = slurm_cause or found[0]
                elif "queued and waiting" in line:
                    logger.info(f"{indent}{slurm[1]}")
                last_line = last_line or line.strip()
                continue
            last_line = line.strip() or last_line
            if line.startswith(ERROR_PREFIX):
                cause = line.removeprefix(ERROR_PREFIX).strip()
            elif report := _TORCHRUN_FAILURE_LINE.match(line):
                signal_status = int(report[1])
            elif log_record := _PACKAGE_LOG_LINE.match(line):
                logger.info(f"{indent}{log_record[1]}")
            elif program == "slt":
                logger.info(indent + line.removesuffix("\n"))
    except BaseException:  # such as a full disk
        process.terminate()
        process.communicate()
        raise
    status = process.wait() and (signal_status or process.returncode)
    if not status:
        if job.done:
            job.done.touch()
        return None
    prefix = f"{job.name}: " if job.name else ""
    if slurm_cause:
        return f"{prefix}Slurm ended or refused {program}: {slurm_cause.lower()}; see {job.log}"
    if 128 < status < 128 + signal.NSIG:  # as shells and srun report a signal
        status = 128 - status
    if status == -signal.SIGTERM:
        return prefix + _format_interruption(job)
    if status < 0:
        return f"{prefix}{program} was killed by signal {-status}; see {job.log}"
    if cause and not job.name:
        return cause
    return f"{prefix}{cause or f'{program} failed: {last_line}'}; see {job.log}"


def _format_interruption(job: Job) -> str:
    return f"{job.command[0]} was interrupted; run the recipe again to resume"


@contextmanager
def _record_signal(number: int, received: list[int]) -> Iterator[None]:
    previous_handler = signal.signal(number, lambda *_: received.append(number))
    try:
        yield
    finally:
        signal.signal(number, previous_handler)


@contextmanager
def _share_terminal() -> Iterator[int | None]:
    """Yield a descriptor of the terminal, on which the command's progress bars bypass the log."""
    descriptor = get_terminal_descriptor()
    if descriptor is None:
        yield None
        return
    with os.fdopen(os.dup(descriptor), "wb") as duplicate:
        os.set_inheritable(duplicate.fileno(), True)
        yield duplicate.fileno()
