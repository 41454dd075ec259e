"""TensorBoard's event files, written in the training thread.

Its own writers use a background thread, and training deadlocks if that fails on a full disk.
"""

# mypy: disable-error-code="import-untyped"

import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event

from slt_fairseq.files import add_path_to_errors


class SynchronousSummaryWriter:
    """The methods of `SummaryWriter` that fairseq calls."""

    def __init__(self, directory: str) -> None:
        Path(directory).mkdir(parents=True, exist_ok=True)
        self._directory, self._file = directory, EventsWriter(f"{directory}/events")

    def add_text(self, tag: str, text: str) -> None:
        self._write_event(summary.text(tag, text), 0)

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._write_event(summary.scalar(tag, value), step)

    def _write_event(self, content: Any, step: int) -> None:
        with add_path_to_errors(self._directory):
            self._file.write_event(Event(summary=content, wall_time=time.time(), step=int(step)))

    def flush(self) -> None:
        with add_path_to_errors(self._directory):
            self._file.flush()

    def close(self) -> None:
        with suppress(OSError):  # fairseq flushes each event, so this has been reported
            self._file.close()
