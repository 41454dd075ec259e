"""Reports the progress of training and decoding when fairseq's own output goes to a log."""

import atexit
import io
import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, redirect_stderr, suppress
from typing import Any

from fairseq.trainer import Trainer

from slt_fairseq.fairseq_patches.patch import Call
from slt_fairseq.progress import track_progress

# The format of the lines that a recipe forwards to the terminal. fairseq-generate's differs.
_LOG_FORMATTER = logging.Formatter(
    "%(asctime)s | INFO | %(name)s | %(message)s", "%Y-%m-%d %H:%M:%S"
)


def count_updates(train_step: Call, trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
    update_count = trainer.get_num_updates()
    if not hasattr(trainer, "slt_progress"):
        remaining_count = trainer.cfg.optimization.max_update - update_count
        label = "resumed training" if update_count else "training"
        total = remaining_count if trainer.is_data_parallel_master else 0
        trainer.slt_progress = _ProgressCounter(label, total, "update")
    output = train_step(trainer, *args, **kwargs)
    trainer.slt_progress.advance(trainer.get_num_updates() - update_count)  # 0 after an overflow
    return output


def count_decoded_batches(create_bar: Call, iterator: Any, *args: Any, **kwargs: Any) -> Any:
    is_decoding = not args and not kwargs.keys() & {"epoch", "prefix"}
    return create_bar(_ProgressIterable(iterator) if is_decoding else iterator, *args, **kwargs)


class _ProgressCounter:
    """Reports nothing if `total` is not positive, or if fairseq's own output is on a terminal."""

    def __init__(self, label: str, total: int, unit: str) -> None:
        self._remaining_count = 0 if sys.stderr.isatty() else total
        self._exit_stack = ExitStack()
        if self._remaining_count > 0:
            self._progress = self._exit_stack.enter_context(track_progress(label, total, unit))
            atexit.register(self._exit_stack.close)  # training may stop early

    def advance(self, count: int) -> None:
        if self._remaining_count <= 0:
            return
        with redirect_stderr(io.StringIO()) as output:
            self._progress.update(count)
        if line := output.getvalue().strip():
            record = logging.makeLogRecord({"name": __name__, "msg": line})
            with suppress(BrokenPipeError):  # the reader was killed; the checkpoint is still due
                print(_LOG_FORMATTER.format(record), file=sys.stderr, flush=True)
        self._remaining_count -= count
        if self._remaining_count <= 0:
            self._exit_stack.close()


class _ProgressIterable:
    def __init__(self, batches: Collection[Any]) -> None:
        self._batches = batches

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        counter = _ProgressCounter("decoding", len(self), "step")
        for batch in self._batches:
            yield batch
            counter.advance(1)
