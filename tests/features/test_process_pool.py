import errno
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress
from multiprocessing.context import SpawnProcess
from pathlib import Path

import pytest

from slt_fairseq import progress
from slt_fairseq.errors import SltError
from slt_fairseq.features import process_pool
from slt_fairseq.features.process_pool import run_jobs


def process_item(path):
    """Fail as the file name specifies, or write the process id and the time to the file."""
    os.write(2, b"W0000 noise from a native library\n")
    if path.stem == "bad":
        raise SltError(f"{path.name} is bad")
    if path.stem == "crash":
        os.kill(os.getpid(), signal.SIGSEGV)
    if path.stem == "exit":
        sys.exit(3)
    if path.stem == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if path.stem == "full":
        raise OSError(errno.ENOSPC, "No space left on device", path.name)
    if path.stem == "bug":
        raise KeyError("a programming error")
    path.write_text(f"{os.getpid()} {time.monotonic_ns()}")
    if path.stem == "slow":
        time.sleep(600)


def read_pid_and_time(path):
    return [int(word) for word in path.read_text().split()]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


def test_items_run_in_order_in_recycled_silent_workers(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(process_pool, "MAX_ITEMS_PER_WORKER", 2)
    items = [tmp_path / str(n) for n in range(5)]
    assert run_jobs(process_item, items, 1, "working") == {}
    pids, times = zip(*map(read_pid_and_time, items), strict=True)
    assert list(times) == sorted(times)
    assert [pids.index(pid) for pid in pids] == [0, 0, 2, 2, 4]
    assert not any(map(is_running, pids))
    assert capfd.readouterr() == ("", "")


def test_no_more_workers_than_items(tmp_path, monkeypatch):
    started = []
    start = SpawnProcess.start
    monkeypatch.setattr(SpawnProcess, "start", lambda self: started.append(self) or start(self))
    assert run_jobs(process_item, [], 8, "working") == {}
    assert not started
    assert run_jobs(process_item, [tmp_path / "a", tmp_path / "b"], 8, "working") == {}
    assert len(started) == 2


def test_an_error_or_a_crash_fails_only_its_item(tmp_path):
    items = [tmp_path / name for name in ("a", "bad", "crash", "b", "killed", "c", "exit")]
    failures = run_jobs(process_item, items, 2, "working")
    assert list(failures) == [1, 2, 4, 6]
    assert failures[1] == "bad is bad"
    assert "Segmentation fault" in failures[2]
    assert "memory" in failures[4]
    assert "exit status 3" in failures[6]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b", "c"]


def test_a_system_error_or_an_exception_stops_all_workers(tmp_path):
    items = [tmp_path / name for name in ("slow", "full", "a")]
    with pytest.raises(OSError, match="No space left on device: 'full'"):
        run_jobs(process_item, items, 2, "working")
    with pytest.raises(RuntimeError, match="a programming error"):
        run_jobs(process_item, [tmp_path / "bug", tmp_path / "a"], 1, "working")
    assert not (tmp_path / "a").exists()


class UnpicklableItem:
    def __reduce__(self):
        return int, ("invalid",)


def test_a_task_that_a_worker_cannot_unpickle_raises(tmp_path):
    with pytest.raises(RuntimeError, match="invalid literal"):
        run_jobs(process_item, [tmp_path / "slow", UnpicklableItem()], 2, "working")


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_workers_exit_with_their_parent(tmp_path, signal_number):
    items = [tmp_path / "slow.1", tmp_path / "slow.2"]
    script = (
        "import signal, sys, pathlib, test_process_pool as t\n"
        "signal.signal(signal.SIGINT, lambda *_: sys.exit(130))\n"
        "t.run_jobs(t.process_item, list(map(pathlib.Path, sys.argv[1:])), 2, 'working')"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, *items],
        cwd=Path(__file__).parent,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as parent:
        assert wait_until(lambda: all(path.exists() and read_pid_and_time(path) for path in items))
        send_signal = (
            os.killpg if signal_number == signal.SIGINT else os.kill
        )  # Ctrl-C signals the group
        send_signal(parent.pid, signal_number)
        assert parent.stderr.read() == b""
    assert wait_until(lambda: not any(is_running(read_pid_and_time(path)[0]) for path in items))


def test_without_a_terminal_progress_is_logged_at_intervals(monkeypatch, capfd):
    clock = iter(range(0, 1000, 25))
    monkeypatch.setattr(progress.time, "monotonic", lambda: next(clock))
    with progress.track_progress("tracking", 8, "clip") as bar:
        for _ in range(8):
            bar.update(1)
    monkeypatch.undo()
    assert capfd.readouterr().err.splitlines() == [
        "tracking: 3 of 8 clips, 02:05 left",
        "tracking: 6 of 8 clips, 00:50 left",
    ]


def test_the_unit_is_pluralized(monkeypatch, capfd):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    with progress.track_progress("decoding", 2, "batch") as bar:
        bar.update(1)
    assert capfd.readouterr().err.startswith("decoding: 1 of 2 batches, ")


def test_a_steps_bar_reaches_the_terminal_and_not_the_log(tmp_path):
    command = tmp_path / "command.py"
    command.write_text(
        "from slt_fairseq.progress import track_progress\n"
        "with track_progress('tracking', 7, 'clip') as bar:\n"
        "    print('a line')\n"
    )
    step = (
        "import pathlib, sys\n"
        "from slt_fairseq.pipeline.steps.process import run_logged_command\n"
        "run_logged_command([sys.executable, sys.argv[1]], pathlib.Path(sys.argv[2]))"
    )
    controller, terminal = pty.openpty()
    log = tmp_path / "log.txt"
    subprocess.run([sys.executable, "-c", step, command, log], stderr=terminal, check=True)
    os.close(terminal)
    output = b""
    with suppress(OSError), os.fdopen(controller, "rb", buffering=0) as file:
        while chunk := file.read(4096):
            output += chunk
    assert b"tracking:   0%|" in output
    assert b"0/7" in output
    assert log.read_text().splitlines()[1:] == ["a line"]
