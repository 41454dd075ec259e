"""The LLM client: sends only the requests that the store lacks, and tracks token usage."""

import logging
import signal
import sys
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from slt_fairseq.errors import SltError
from slt_fairseq.llm.answer_store import TOKEN_KINDS, AnswerStore
from slt_fairseq.llm.batch_record import BatchRecord
from slt_fairseq.llm.endpoint import Endpoint
from slt_fairseq.llm.request import FAILURE_KINDS, LlmAnswer, LlmRequest
from slt_fairseq.llm.settings import LlmSettings
from slt_fairseq.llm.usage_tracker import UsageTracker

if TYPE_CHECKING:
    from slt_fairseq.llm.batch_sender import BatchSender
    from slt_fairseq.llm.concurrent_sender import ConcurrentSender

logger = logging.getLogger(__name__)


class _Senders(NamedTuple):
    concurrent: ConcurrentSender
    batch: BatchSender


class LlmClient:
    """A context manager that logs the run's usage on exit."""

    def __init__(
        self,
        settings: LlmSettings,
        cache_directory: Path,
        endpoint: Endpoint | None,
        dry_run: bool = False,
    ) -> None:
        self.settings, self.dry_run = settings, dry_run
        self._endpoint = endpoint
        self._store = AnswerStore(cache_directory, endpoint.identity if endpoint else "")
        self._usage_tracker = UsageTracker(settings, self._store)
        self._used_keys: set[str] = set()
        self._exit_stack = ExitStack()
        self._is_entered = False  # the store is closed only by __exit__

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            previous_handler = signal.signal(signal.SIGTERM, _handle_sigterm)
            self._exit_stack.callback(signal.signal, signal.SIGTERM, previous_handler)
        self._exit_stack.callback(self._store.close)
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        with self._exit_stack:
            if not self.dry_run:
                logger.info(self._format_usage())

    def log_estimate(self, requests: Sequence[LlmRequest], round_count: float = 1) -> None:
        """Log the endpoint and the estimated cost of `round_count` rounds like `requests`."""
        requests_by_key = self._index_requests(requests)
        attempts = self._usage_tracker.list_pending_attempts(requests_by_key)
        submitted_keys = {
            key
            for batch_record in self._find_batch_records(requests_by_key)
            for key in batch_record.attempts
        }
        new_attempts = [attempt for attempt in attempts if attempt.key not in submitted_keys]
        counts = (
            f"{len(new_attempts):,} new, {len(requests_by_key) - len(attempts):,} already answered"
        )
        if len(new_attempts) < len(attempts):
            counts += f", {len(attempts) - len(new_attempts):,} in a submitted batch"
        if round_count > 1:
            counts += f", in the first of about {round_count:,.0f} rounds"
        input_tokens = round(round_count * sum(attempt.input_tokens for attempt in new_attempts))
        output_tokens = round(round_count * sum(attempt.answer_tokens for attempt in new_attempts))
        budget = f"; budget {self.settings.budget:,}" if self.settings.budget else ""
        route = self._endpoint.describe_route() if self._endpoint else "none"
        logger.info(f"endpoint: {route}{' (Batch API)' if self.settings.batch else ''}")
        logger.info(f"model: {self.settings.model}")
        logger.info(f"requests: {counts}")
        token_counts = f"{input_tokens:,} in, {output_tokens:,} out"
        logger.info(f"estimated tokens: {token_counts}, plus any reasoning{budget}")
        if self.dry_run:
            logger.info("dry run: nothing was sent")
        elif attempts:
            self._require_endpoint()

    def get_answers(self, requests: Sequence[LlmRequest]) -> list[LlmAnswer]:
        """Return an answer or a failure for each request, in order."""
        self.fetch_answers(requests)
        return [self._use_answer(self.settings.compute_cache_key(request)) for request in requests]

    def get_cached_answer(self, request: LlmRequest) -> LlmAnswer | None:
        """Return the stored answer to `request`, or None if it must be sent."""
        key = self.settings.compute_cache_key(request)
        is_pending = self._usage_tracker.list_pending_attempts({key: request})
        return None if is_pending else self._use_answer(key)

    def fetch_answers(self, requests: Sequence[LlmRequest]) -> None:
        """Send the `requests` that the store lacks, each once, and store the replies."""
        requests_by_key = self._index_requests(requests)
        if self._endpoint and not self.dry_run:
            for batch_record in self._find_batch_records(requests_by_key):
                self._senders.batch.resume_batch(batch_record)
        if self._usage_tracker.list_pending_attempts(requests_by_key):
            sender = self._senders.batch if self.settings.batch else self._senders.concurrent
            sender.send_requests(requests_by_key)

    def _index_requests(self, requests: Sequence[LlmRequest]) -> dict[str, LlmRequest]:
        return {self.settings.compute_cache_key(request): request for request in requests}

    def _use_answer(self, key: str) -> LlmAnswer:
        self._used_keys.add(key)
        record = self._store.select_record(key, claim=self._is_entered and not self.dry_run)
        return LlmAnswer(record.content, record.failure, record.model)

    def summarize_answers(self) -> dict[str, Any]:
        """Return statistics of the distinct answers returned so far. A replay gives the same."""
        records = [self._store.records[key] for key in self._used_keys]
        return {
            "model": self.settings.model,
            "settings": self.settings.sampling_parameters,
            "requests": len(records),
            "answered_by": dict(sorted(Counter(record.model for record in records).items())),
            "failures": {
                kind: sum(record.failure == kind for record in records) for kind in FAILURE_KINDS
            },
            "tokens": {
                kind: sum(record.tokens[kind] for record in records) for kind in TOKEN_KINDS
            },
        }

    def _find_batch_records(self, requests: Mapping[str, LlmRequest]) -> list[BatchRecord]:
        batch_records = BatchRecord.load_all(self._store.directory)
        return [
            batch_record
            for batch_record in batch_records
            if not requests.keys().isdisjoint(batch_record.attempts)
        ]

    def _require_endpoint(self) -> Endpoint:
        """Return the endpoint, or raise SltError if sending is impossible. Has no side effects."""
        if self.dry_run:
            raise SltError("a dry run sends no requests")
        if not self._endpoint:
            raise SltError(
                f"{self._store.directory} lacks answers from {self.settings.model}, and there is "
                "no LLM to ask; set OPENAI_API_KEY for OpenAI, or OPENAI_BASE_URL for another "
                "server"
            )
        for package in ("openai", "jsonschema"):
            if not find_spec(package):
                raise SltError(f"asking an LLM needs {package}; pip install openai jsonschema")
        return self._endpoint

    @cached_property
    def _senders(self) -> _Senders:
        endpoint = self._require_endpoint()
        from slt_fairseq.llm.batch_sender import BatchSender
        from slt_fairseq.llm.concurrent_sender import ConcurrentSender
        from slt_fairseq.llm.connection import ApiConnection

        self._store.open_log()
        connection = ApiConnection(endpoint, self.settings)
        self._exit_stack.callback(connection.api.close)
        return _Senders(
            ConcurrentSender(connection, self._usage_tracker),
            BatchSender(connection, self._usage_tracker),
        )

    def _format_usage(self) -> str:
        usage_tracker, summary = self._usage_tracker, self.summarize_answers()
        reply_counts, tokens = usage_tracker.reply_counts, usage_tracker.tokens
        lines = [
            f"usage: {reply_counts.total():,} replies{_format_failure_counts(reply_counts)}, "
            f"{usage_tracker.failed_attempt_count:,} failed attempts; "
            f"{tokens['input']:,} tokens in ({tokens['cached']:,} cached), "
            f"{tokens['output']:,} out ({tokens['reasoning']:,} reasoning)"
        ]
        if usage_tracker.timeout_tokens:
            lines[0] += f", and perhaps {usage_tracker.timeout_tokens:,} in attempts that timed out"
        if self._used_keys:
            models = ", ".join(
                f"{count:,} by {model}" for model, count in summary["answered_by"].items()
            )
            failures = _format_failure_counts(summary["failures"])
            retry_hint = "; --retry-failed asks for those again" if failures else ""
            lines.append(f"answers, with the stored ones: {models}{failures}{retry_hint}")
        return "\n".join(lines)


def _handle_sigterm(signal_number: int, _: object) -> None:
    # In a recipe, Ctrl-C arrives twice: as SIGINT, and forwarded as SIGTERM.
    if not isinstance(sys.exception(), KeyboardInterrupt | SystemExit):
        sys.exit(128 + signal_number)


def _format_failure_counts(counts: Mapping[Any, int]) -> str:
    formatted = ", ".join(f"{counts[kind]:,} {kind}" for kind in FAILURE_KINDS if counts[kind])
    return f" ({formatted})" if formatted else ""
