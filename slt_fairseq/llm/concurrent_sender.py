"""Sends requests concurrently, and stores each reply as it arrives."""

import math
import threading
import time
from collections import deque
from collections.abc import Mapping
from queue import SimpleQueue

from slt_fairseq.errors import SltError
from slt_fairseq.llm.connection import ApiConnection
from slt_fairseq.llm.request import LlmRequest
from slt_fairseq.llm.response_parsing import RequestTimeoutError, RetryableError
from slt_fairseq.llm.usage_tracker import RequestAttempt, UsageTracker
from slt_fairseq.progress import track_progress

SHUTDOWN_TIMEOUT_SECONDS = 10.0  # for the requests in flight when a run stops
MAX_CONSECUTIVE_FAILURES = 3


class ConcurrencyWindow:
    """The adaptive limit on requests in flight.

    It starts at 1, so a wrong setting costs one request, and the provider caches the shared prefix
    before the others arrive. It is bounded so that a server that handles one request at a time
    would drain its queue in a third of the timeout.
    """

    def __init__(self, max_size: int, timeout: float) -> None:
        self.size, self._max_size, self._timeout = 1, max_size, timeout

    def record_latency(self, queue_position: int, seconds: float) -> None:
        """Update `size` after a request at 1-based `queue_position` took `seconds`."""
        safe_size = math.ceil(queue_position * self._timeout / 3 / max(seconds, 1e-6))
        self.size = min(self.size + 1, safe_size, self._max_size)

    def record_failure(self) -> None:
        self.size = max(self.size - 2, 1)


class ConcurrentSender:
    def __init__(self, connection: ApiConnection, usage_tracker: UsageTracker) -> None:
        self._connection, self._usage_tracker = connection, usage_tracker
        self._window = ConcurrencyWindow(
            usage_tracker.settings.concurrency, usage_tracker.settings.timeout
        )

    def send_requests(self, requests: Mapping[str, LlmRequest]) -> None:
        pending = deque(self._usage_tracker.list_pending_attempts(requests))
        in_flight: dict[str, threading.Thread] = {}
        completed: SimpleQueue[tuple[RequestAttempt, Exception | None]] = SimpleQueue()
        stop_event = threading.Event()
        retryable_errors: list[RetryableError] = []
        consecutive_failures = 0

        def run_attempt(attempt: RequestAttempt, queue_position: int) -> None:
            try:
                self._send_request(attempt, requests[attempt.key], queue_position, stop_event)
                completed.put((attempt, None))
            except Exception as error:
                completed.put((attempt, error))

        try:
            with track_progress("requesting", len(pending), "request") as progress:
                while in_flight or (pending and consecutive_failures < MAX_CONSECUTIVE_FAILURES):
                    if (
                        pending
                        and consecutive_failures < MAX_CONSECUTIVE_FAILURES
                        and completed.empty()
                    ):
                        has_capacity = len(in_flight) < self._window.size
                        if has_capacity and self._usage_tracker.reserve_tokens(pending[0]):
                            attempt = pending.popleft()
                            arguments = attempt, len(in_flight) + 1
                            in_flight[attempt.key] = threading.Thread(
                                target=run_attempt, args=arguments, daemon=True
                            )
                            in_flight[attempt.key].start()
                            continue
                        if not in_flight:
                            raise self._usage_tracker.build_reservation_error(
                                len(pending) + len(retryable_errors)
                            )
                    attempt, error = completed.get()
                    del in_flight[attempt.key]
                    if isinstance(error, RetryableError):
                        retryable_errors.append(error)
                    elif error:
                        raise error
                    elif retries := self._usage_tracker.list_pending_attempts(
                        {attempt.key: requests[attempt.key]}
                    ):
                        pending.extendleft(retries)
                    else:
                        progress.update()
                    consecutive_failures = consecutive_failures + 1 if error else 0
        finally:
            stop_event.set()
            deadline = time.monotonic() + SHUTDOWN_TIMEOUT_SECONDS
            for thread in filter(threading.Thread.is_alive, in_flight.values()):
                thread.join(deadline - time.monotonic())
        if retryable_errors:
            raise SltError(
                f"{len(retryable_errors) + len(pending):,} requests got no answer from "
                f"{self._connection.endpoint} ({retryable_errors[-1]}); "
                "the others are kept, so run again"
            )

    def _send_request(
        self,
        attempt: RequestAttempt,
        request: LlmRequest,
        queue_position: int,
        stop_event: threading.Event,
    ) -> None:
        """Send one request in a worker thread, where no signal can interrupt storing the reply."""

        def record_error(error: RetryableError) -> None:
            self._window.record_failure()
            self._usage_tracker.record_failed_attempt(
                attempt, isinstance(error, RequestTimeoutError)
            )

        start_time = time.monotonic()
        try:
            self._usage_tracker.record_reply(
                self._connection.request_completion(attempt, request, stop_event, record_error)
            )
        finally:
            self._usage_tracker.release_tokens([attempt])
        self._window.record_latency(queue_position, time.monotonic() - start_time)
