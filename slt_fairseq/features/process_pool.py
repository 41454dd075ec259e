"""Runs a function on many items in Pebble's worker processes, which may crash and are recycled."""

import multiprocessing
import os
import pickle
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager
from itertools import islice
from multiprocessing import resource_tracker

from pebble import ProcessExpired, ProcessPool

from slt_fairseq.errors import SltError
from slt_fairseq.pose.trackers.native_logging import suppress_stderr
from slt_fairseq.progress import track_progress

MAX_ITEMS_PER_WORKER = 200  # native libraries leak memory, so a worker is replaced after this many
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def run_jobs[T](
    function: Callable[[T], object], items: Sequence[T], job_count: int, label: str
) -> dict[int, str]:
    """Call `function` on each item, and return the error message of each failed item by index.

    An item fails by raising `SltError` or by crashing its worker. Any other exception stops all
    workers and is raised. The workers' output is discarded.
    """
    failures: dict[int, str] = {}
    if not (worker_count := min(max(job_count, 1), len(items))):
        return failures
    pending, running = enumerate(items), dict[Future[str | None], int]()
    with _start_pool(worker_count) as pool, track_progress(label, len(items), "clip") as bar:
        while True:
            # One item per worker: `items` may be lazy, and none may start after an exception.
            for index, item in islice(pending, worker_count - len(running)):
                running[pool.schedule(_run_task, [pickle.dumps((function, item))])] = index
            if not running:
                return dict(sorted(failures.items()))
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index = running.pop(future)
                if (message := _get_failure_message(future)) is not None:
                    failures[index] = message
                bar.update(1)


@contextmanager
def _start_pool(worker_count: int) -> Iterator[ProcessPool]:
    with suppress_stderr():  # it would warn of the semaphores that it removes after a kill
        resource_tracker.ensure_running()
    context = multiprocessing.get_context("spawn")
    pool = ProcessPool(worker_count, MAX_ITEMS_PER_WORKER, _initialize_worker, context=context)
    try:
        # Workers inherit the mask, so Ctrl-C cannot interrupt one during its start-up.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            _ = pool.active  # starts the workers, and the thread that replaces them
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        yield pool
    except BrokenExecutor as error:
        raise SltError(f"the worker processes failed ({error}); try fewer jobs") from error
    finally:
        pool.stop()
        pool.join()


def _get_failure_message(future: Future[str | None]) -> str | None:
    try:
        return future.result()
    except ProcessExpired as error:
        code = error.exitcode
    if code == -signal.SIGKILL:
        return "its worker process was killed, perhaps for lack of memory; try fewer jobs"
    cause = signal.strsignal(-code) if code < 0 else f"exit status {code}"
    return f"its worker process crashed ({cause})"


def _initialize_worker() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Pebble's handler would wait for native code
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))  # before the task's imports
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_descriptor, 1)
    os.dup2(null_descriptor, 2)


def _run_task(pickled_task: bytes) -> str | None:
    """Return the failure message, or None. Pebble would lose a task that it cannot unpickle."""
    try:
        function, item = pickle.loads(pickled_task)
        function(item)
    except SltError as error:
        return str(error)
    except MemoryError:
        return "its worker process ran out of memory; try fewer jobs"
    except SystemExit as error:
        return f"its worker process crashed (exit status {error.code})"
    except OSError:
        raise
    except Exception:  # as text, since not every exception can be pickled
        raise RuntimeError(f"a worker process failed:\n{traceback.format_exc()}") from None
    return None


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
