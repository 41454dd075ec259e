"""The persistent cache of LLM answers.

Each run appends to its own log, so there are no file locks and no shared writes, which cluster
file systems handle badly. A line truncated by a signal or a full disk is ignored.
"""

import json
import os
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from io import FileIO
from pathlib import Path
from typing import Any
from uuid import uuid4

from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat

FORMAT = FileFormat("llm_answers", 1)
# The cached tokens are part of the input, and the reasoning is part of the output.
TOKEN_KINDS = ("input", "cached", "output", "reasoning")

_SYNC_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class AnswerRecord:
    key: str
    content: dict[str, Any] | None
    failure: str | None
    model: str
    tokens: dict[str, int]
    limit: int  # the request's output token limit
    turn: int  # the attempt number, from 1
    endpoint: str = ""  # Endpoint.identity; release 0.1.0 stored none


def generate_unique_name(kind: str) -> str:
    """Return a unique name that sorts by creation time."""
    return f"{kind}-{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{uuid4().hex[:12]}"


def _should_replace_record(record: AnswerRecord, existing: AnswerRecord | None) -> bool:
    """Never replace a successful record. Replace a failure with a success or a later failure."""
    if existing is None:
        return True
    return bool(existing.failure) and (not record.failure or record.turn > existing.turn)


class AnswerStore:
    """`records` holds the replies of `endpoint`, or those of any endpoint if that is empty."""

    def __init__(self, directory: Path, endpoint: str = "") -> None:
        self.directory, self._endpoint = directory, endpoint
        self.records: dict[str, AnswerRecord] = {}
        self._all_records: dict[str, dict[str, AnswerRecord]] = {}  # by key and endpoint
        self._lock = threading.RLock()
        self._log: FileIO | None = None
        self._is_log_empty = True
        self._last_sync_time = 0.0
        for path in sorted(directory.iterdir()) if directory.exists() else ():
            if path.match("answers-*.jsonl"):
                with suppress(FileNotFoundError):  # another run has removed its empty log
                    self._read_log(path)
        for key in self._all_records:
            if candidates := self._list_candidates(key):
                self.records[key] = min(candidates, key=lambda record: bool(record.failure))

    def _read_log(self, path: Path) -> None:
        with path.open("rb") as lines:
            with suppress(ValueError):
                FORMAT.check_header(json.loads(lines.readline()), path)
            for line in lines:
                with suppress(ValueError, TypeError):
                    record = AnswerRecord(**json.loads(line))
                    by_endpoint = self._all_records.setdefault(record.key, {})
                    if _should_replace_record(record, by_endpoint.get(record.endpoint)):
                        by_endpoint[record.endpoint] = record

    def _list_candidates(self, key: str) -> list[AnswerRecord]:
        """Return the stored records for `key` that this run's endpoint may replay."""
        by_endpoint = self._all_records.get(key, {})
        attributed = [record for record in by_endpoint.values() if record.endpoint]
        if not self._endpoint:
            return attributed or list(by_endpoint.values())
        if self._endpoint in by_endpoint:
            return [by_endpoint[self._endpoint]]
        return [] if attributed else list(by_endpoint.values())

    def select_record(self, key: str, *, claim: bool) -> AnswerRecord:
        """Return the record for `key`. With `claim`, one without an endpoint gets this run's."""
        record = self.records[key]
        if not self._endpoint:
            answers = [
                candidate for candidate in self._list_candidates(key) if not candidate.failure
            ]
            if any(answer.content != record.content for answer in answers):
                endpoints = " and ".join(answer.endpoint for answer in answers)
                raise SltError(
                    f"{self.directory} holds different answers from {endpoints}; "
                    "set OPENAI_BASE_URL or OPENAI_API_KEY to select one"
                )
        elif claim and not record.endpoint:
            with suppress(OSError):  # a read-only store still replays
                self._write_record(record)
        return record

    def discard_record(self, key: str) -> None:
        """Treat `key` as unanswered in this run."""
        with self._lock:
            self.records.pop(key, None)

    def open_log(self) -> None:
        """Create this run's log, so that an unwritable directory fails before any request."""
        with self._lock:
            if self._log is None:
                self.directory.mkdir(parents=True, exist_ok=True)
                self._log = FileIO(self.directory / f"{generate_unique_name('answers')}.jsonl", "x")
                self._is_log_empty = True
                self._append_entry(FORMAT.version_header)

    def add_record(self, record: AnswerRecord) -> bool:
        """Store `record` unless an existing one takes precedence. Return whether it was stored."""
        with self._lock:
            if not _should_replace_record(record, self.records.get(record.key)):
                return False
            self._write_record(record)
            return True

    def _write_record(self, record: AnswerRecord) -> None:
        with self._lock:
            record = replace(record, endpoint=self._endpoint)
            self.open_log()
            self._is_log_empty = False
            self._append_entry(asdict(record))
            self.records[record.key] = record

    def _append_entry(self, entry: dict[str, Any]) -> None:
        assert self._log
        line = json.dumps(entry, ensure_ascii=False).encode() + b"\n"
        try:
            while line:
                line = line[self._log.write(line) :]
            if time.monotonic() - self._last_sync_time > _SYNC_INTERVAL_SECONDS:
                self.sync_log()
        except OSError as error:
            error.filename = str(self._log.name)
            log, self._log = self._log, None  # nothing may be appended to a partial line
            log.close()
            raise

    def sync_log(self) -> None:
        with self._lock:
            if self._log:
                os.fsync(self._log.fileno())
                self._last_sync_time = time.monotonic()

    def close(self) -> None:
        with self._lock:
            self.sync_log()
            log, self._log = self._log, None
            if log:
                log.close()
                if self._is_log_empty:
                    Path(str(log.name)).unlink(missing_ok=True)
