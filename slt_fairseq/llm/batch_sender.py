"""Sends requests through the Batch API, one batch at a time."""

import json
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count

from openai import APIStatusError, NotFoundError
from openai.types import Batch

from slt_fairseq.errors import SltError
from slt_fairseq.llm.answer_store import generate_unique_name
from slt_fairseq.llm.batch_record import BatchRecord
from slt_fairseq.llm.connection import ApiConnection
from slt_fairseq.llm.request import LlmRequest
from slt_fairseq.llm.response_parsing import (
    ContentFilterError,
    ResourceNotFoundError,
    RetryableError,
    build_filtered_record,
    get_nested_value,
    parse_completion,
    parse_error_response,
)
from slt_fairseq.llm.usage_tracker import TRIAL_REPLY_COUNT, RequestAttempt, UsageTracker

logger = logging.getLogger(__name__)

MAX_BATCH_REQUESTS, MAX_BATCH_BYTES = 50_000, 200_000_000
TRIAL_BATCH_THRESHOLD = 1_000  # a larger job with no answer yet starts with a small batch
INITIAL_POLL_SECONDS, MAX_POLL_SECONDS = 1.0, 60.0
MAX_CONSECUTIVE_EMPTY_BATCHES = 2

_TERMINAL_STATUSES = ("completed", "expired", "failed", "cancelled")


class QueueFullError(SltError):
    """The batch exceeds the account's limit on enqueued tokens."""


class BatchSender:
    def __init__(self, connection: ApiConnection, usage_tracker: UsageTracker) -> None:
        self._connection, self._usage_tracker = connection, usage_tracker
        self._api, self._call_with_retries = connection.api, connection.call_with_retries
        self._max_batch_size = MAX_BATCH_REQUESTS

    def send_requests(self, requests: Mapping[str, LlmRequest]) -> None:
        empty_batch_count = 0
        while attempts := self._usage_tracker.list_pending_attempts(requests):
            if empty_batch_count == MAX_CONSECUTIVE_EMPTY_BATCHES:
                raise SltError(
                    f"{len(attempts):,} requests got no answer in {empty_batch_count} batches; "
                    "the others are kept, so run again, or without --batch"
                )
            reply_count = self._usage_tracker.reply_counts.total()
            lines = self._build_batch_lines(attempts, requests)
            batch_attempts = {attempt.key: attempt for attempt in attempts[: len(lines)]}
            try:
                with self._convert_retryable_errors():
                    self._collect_results(self._submit_batch(batch_attempts, b"".join(lines)))
                is_empty = self._usage_tracker.reply_counts.total() == reply_count
                empty_batch_count = empty_batch_count + 1 if is_empty else 0
            except QueueFullError:
                if len(lines) == 1:
                    raise
                self._max_batch_size = len(lines) // 2
            finally:
                self._usage_tracker.release_tokens(batch_attempts.values())

    def resume_batch(self, batch_record: BatchRecord) -> None:
        with self._convert_retryable_errors(), suppress(QueueFullError):
            if (
                batch_record.input_file_id
                and not batch_record.batch_id
                and (batch := self._call_with_retries(partial(self._find_batch, batch_record)))
            ):
                batch_record.batch_id = batch.id
            if batch_record.batch_id:
                self._collect_results(batch_record)
            else:
                self._delete_batch_files(batch_record)

    @contextmanager
    def _convert_retryable_errors(self) -> Iterator[None]:
        try:
            yield
        except RetryableError as error:
            raise SltError(
                f"{self._connection.endpoint} stopped answering ({error}); run again to resume"
            ) from None

    def _build_batch_lines(
        self, attempts: list[RequestAttempt], requests: Mapping[str, LlmRequest]
    ) -> list[bytes]:
        """Return the lines of the first `attempts` that fit the API's limits and the budget."""
        stored_records = filter(None, map(self._usage_tracker.store.records.get, requests))
        needs_trial_batch = len(attempts) > TRIAL_BATCH_THRESHOLD and all(
            record.failure for record in stored_records
        )
        lines: list[bytes] = []
        byte_count = 0
        max_count = TRIAL_REPLY_COUNT if needs_trial_batch else MAX_BATCH_REQUESTS
        for attempt in attempts[: min(self._max_batch_size, max_count)]:
            body = self._connection.build_request_body(requests[attempt.key])
            entry = {"custom_id": attempt.key, "method": "POST", "url": "/v1/chat/completions"}
            line = json.dumps({**entry, "body": body}, ensure_ascii=False).encode() + b"\n"
            byte_count += len(line)
            is_full = bool(lines) and byte_count > MAX_BATCH_BYTES
            if is_full or not self._usage_tracker.reserve_tokens(attempt):
                break
            lines.append(line)
        if not lines:
            raise self._usage_tracker.build_reservation_error(len(attempts))
        return lines

    def _submit_batch(self, attempts: dict[str, RequestAttempt], lines: bytes) -> BatchRecord:
        try:
            return self._upload_and_create_batch(attempts, lines)
        except ResourceNotFoundError:
            raise SltError(
                f"{self._connection.endpoint} has no Batch API; leave out --batch"
            ) from None

    def _upload_and_create_batch(
        self, attempts: dict[str, RequestAttempt], lines: bytes
    ) -> BatchRecord:
        batch_record = BatchRecord(
            self._usage_tracker.store.directory / f"{generate_unique_name('batch')}.json", attempts
        )
        self._upload_input_file(batch_record, lines)
        create_batch = partial(
            self._api.batches.create,
            input_file_id=batch_record.input_file_id,
            endpoint="/v1/chat/completions",
            completion_window="24h",
        )
        # Saving first, and a lookup before each attempt, recover a batch with a lost response.
        batch_record.save()
        try:
            batch_record.batch_id = self._call_with_retries(
                lambda: self._find_batch(batch_record) or create_batch()
            ).id
        except SltError as error:
            with suppress(SltError, RetryableError):  # keep the record if the batch may exist
                if isinstance(error, ResourceNotFoundError) or not self._call_with_retries(
                    partial(self._find_batch, batch_record)
                ):
                    self._delete_batch_files(batch_record)
            raise
        batch_record.save()
        return batch_record

    def _upload_input_file(self, batch_record: BatchRecord, lines: bytes) -> None:
        """Upload `lines`, saving `batch_record` first so that an unconfirmed upload is found."""
        upload_counter = count()

        def upload_file() -> str:
            if next(upload_counter):
                with suppress(APIStatusError):  # a failed cleanup must not abort the upload
                    self._delete_unconfirmed_uploads(batch_record)
            return self._api.files.create(
                file=(batch_record.upload_filename, lines), purpose="batch"
            ).id

        batch_record.save()
        try:
            batch_record.input_file_id = self._call_with_retries(upload_file)
        except SltError:
            self._delete_batch_files(batch_record)
            raise

    def _delete_unconfirmed_uploads(self, batch_record: BatchRecord) -> None:
        with suppress(NotFoundError):  # a server need not list its files
            for file in self._api.files.list(purpose="batch").data or []:
                if file.filename == batch_record.upload_filename:
                    self._api.files.delete(file.id)

    def _find_batch(self, batch_record: BatchRecord) -> Batch | None:
        recent_batches = self._api.batches.list(limit=100).data or []
        file_id = batch_record.input_file_id
        return next((batch for batch in recent_batches if batch.input_file_id == file_id), None)

    def _collect_results(self, batch_record: BatchRecord) -> None:
        batch = self._wait_for_batch(batch_record)
        file_ids = [file_id for file_id in (batch.output_file_id, batch.error_file_id) if file_id]
        errors = [
            error for file_id in file_ids for error in self._store_results(batch_record, file_id)
        ]
        self._usage_tracker.store.sync_log()
        self._delete_batch_files(batch_record, *file_ids)
        if batch.status == "failed":
            error = get_nested_value(batch.to_dict(), "errors", "data", 0)
            cause = self._connection.endpoint.sanitize_message(
                str(get_nested_value(error, "message"))
            )
            error_type = (
                QueueFullError
                if get_nested_value(error, "code") == "token_limit_exceeded"
                else SltError
            )
            raise error_type(f"batch {batch.id} failed ({cause}); fix that, or leave out --batch")
        if (
            batch.status == "cancelled"
            and not batch_record.attempts.keys() <= self._usage_tracker.store.records.keys()
        ):
            raise SltError(f"batch {batch.id} was cancelled; run again to send what is missing")
        if errors:
            raise errors[0]

    def _wait_for_batch(self, batch_record: BatchRecord) -> Batch:
        poll_interval, logged_status = INITIAL_POLL_SECONDS, None
        while True:
            try:
                batch = self._call_with_retries(
                    partial(self._api.batches.retrieve, str(batch_record.batch_id))
                )
            except ResourceNotFoundError:
                raise SltError(
                    f"{self._connection.endpoint} does not know batch {batch_record.batch_id}; "
                    "use the endpoint and key that submitted it, "
                    f"or delete {batch_record.path} to discard it"
                ) from None
            completed_count = get_nested_value(batch.to_dict(), "request_counts", "completed") or 0
            progress = f"{completed_count:,} of {len(batch_record.attempts):,} requests"
            status_line = f"batch {batch.id}: {batch.status}, {progress}"
            if status_line != logged_status:
                logger.info(logged_status := status_line)
            if batch.status in _TERMINAL_STATUSES:
                return batch
            time.sleep(poll_interval)
            poll_interval = min(2 * poll_interval, MAX_POLL_SECONDS)

    def _store_results(self, batch_record: BatchRecord, file_id: str) -> list[SltError]:
        """Store the replies in a result file, and return the non-retryable errors."""
        try:
            text = self._call_with_retries(lambda: self._api.files.content(file_id).text)
        except ResourceNotFoundError:
            return []
        model, errors = self._usage_tracker.settings.model, []
        for result in map(self._connection.parse_response, text.split("\n")):
            attempt = batch_record.attempts.get(str(get_nested_value(result, "custom_id")))
            status, body = (
                get_nested_value(result, "response", part) for part in ("status_code", "body")
            )
            if not attempt or not isinstance(status, int):
                continue
            try:
                if status != 200:
                    raise parse_error_response(self._connection.endpoint, status, body)
                self._usage_tracker.record_reply(parse_completion(attempt, body, model))
            except ContentFilterError:
                self._usage_tracker.record_reply(build_filtered_record(attempt, model))
            except SltError as error:
                errors.append(error)
            except RetryableError:
                self._usage_tracker.record_failed_attempt(attempt, timed_out=False)
        return errors

    def _delete_batch_files(self, batch_record: BatchRecord, *result_file_ids: str) -> None:
        file_ids = filter(None, (batch_record.input_file_id, *result_file_ids))
        deletions: dict[str, Callable[[], object]] = {
            file_id: partial(self._api.files.delete, file_id) for file_id in file_ids
        } or {batch_record.upload_filename: partial(self._delete_unconfirmed_uploads, batch_record)}
        for file_id, delete in deletions.items():
            try:
                with suppress(ResourceNotFoundError):
                    self._call_with_retries(delete)
            except (SltError, RetryableError) as error:
                status_text = "is still" if batch_record.input_file_id else "may still be"
                logger.warning(
                    f"{file_id} {status_text} with the provider; delete it there ({error})"
                )
        batch_record.path.unlink(missing_ok=True)
