"""Signals to a recipe leave no process running, and two runs never share a workdir."""

import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.helpers import REPOSITORY_ROOT, SUBPROCESS_ENV, get_error_line, run_command

# The only step. On SIGTERM it blocks until ./saved exists, as training does while it saves.
WORKER_SCRIPT = """
[ ! -e pids ] || { echo resumed >>events; exit 1; }
trap 'until [ -e saved ]; do sleep 0.05; done; echo saved >>events; exit 143' TERM
echo $$ $PPID >pids.tmp && mv pids.tmp pids
while :; do sleep 0.05; done
"""
RECIPE_SCRIPT = """
recipe=$PWD
make_corpus() { step slow -- bash work.sh; }
source "$0" --corpus work.sh --lang en --feats imported
"""
RECIPE_COMMAND = ["bash", "-c", RECIPE_SCRIPT, REPOSITORY_ROOT / "recipes/run.sh"]
POPEN_OPTIONS = {
    "stdout": subprocess.PIPE,
    "stderr": subprocess.PIPE,
    "text": True,
    "env": SUBPROCESS_ENV,
}


def is_process_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def start_and_wait_for_worker(command=RECIPE_COMMAND):
    """Start `command`. Yield its process, the worker's PID and the PID of the worker's parent."""

    def restore_default_sigint():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        command, start_new_session=True, preexec_fn=restore_default_sigint, **POPEN_OPTIONS
    ) as process:
        try:
            wait_until(Path("pids").exists)
            yield process, *map(int, Path("pids").read_text().split())
        finally:
            Path("saved").touch()
            process.terminate()


@pytest.fixture(autouse=True)
def current_workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("work.sh").write_text(WORKER_SCRIPT)


@pytest.mark.parametrize(
    ("send_signal", "signal_number"),
    [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGTERM)],
)
def test_a_signal_lets_the_worker_save_and_leaves_no_process(send_signal, signal_number):
    Path("saved").touch()
    with start_and_wait_for_worker() as (recipe_process, worker_pid, step_pid):
        send_signal(recipe_process.pid, signal_number)
        assert recipe_process.wait(60) == 128 + signal_number
        assert not is_process_alive(worker_pid) and not is_process_alive(step_pid)
        assert Path("events").read_text() == "saved\n"


@pytest.mark.parametrize("kill_target", ["shell", "step"])
def test_orphans_of_sigkill_are_terminated_and_the_rerun_waits_for_them(kill_target):
    Path("work.sh").write_text("exec >/dev/null 2>&1" + WORKER_SCRIPT)
    with start_and_wait_for_worker() as (recipe_process, _, step_pid):
        os.kill(recipe_process.pid if kill_target == "shell" else step_pid, signal.SIGKILL)
        recipe_process.wait(60)
        with subprocess.Popen(RECIPE_COMMAND, **POPEN_OPTIONS) as rerun:
            first_line = rerun.stdout.readline()
            Path("saved").touch()
            rerun.communicate(timeout=60)
    assert "Waiting for the processes of a killed run" in first_line
    assert Path("events").read_text() == "saved\nresumed\n"


def test_a_concurrent_run_is_rejected():
    with start_and_wait_for_worker():
        assert (
            get_error_line(run_command(RECIPE_COMMAND, ok=False))
            == f"error: another run is using {Path.cwd()}"
        )
        assert not Path("events").exists()


def test_no_process_outlives_a_killed_torchrun():
    Path("work.sh").write_text(f"[ $RANK = 0 ] || exec sleep 600\n{WORKER_SCRIPT}")
    step_command = [
        "slt",
        "step",
        "--stage=9",
        "--folder=slow",
        "--processes=2",
        "--",
        "bash",
        "work.sh",
    ]
    with start_and_wait_for_worker(step_command) as (process, worker_pid, _):
        os.killpg(process.pid, signal.SIGKILL)
        wait_until(lambda: not is_process_alive(worker_pid))
    assert not Path("events").exists()
