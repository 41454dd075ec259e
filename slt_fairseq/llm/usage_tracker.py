"""Tracks one run's pending requests, token usage, budget and failure rate."""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from slt_fairseq.errors import SltError
from slt_fairseq.llm.answer_store import AnswerRecord, AnswerStore
from slt_fairseq.llm.request import (
    MALFORMED,
    OUTPUT_TRUNCATED,
    REFUSED,
    LlmRequest,
    is_prompt_truncated,
)
from slt_fairseq.llm.settings import LlmSettings

TRIAL_REPLY_COUNT = 20
MAX_FAILURE_RATE = 0.9

_HINTS_BY_FAILURE = {
    REFUSED: "change the model or the prompt",
    OUTPUT_TRUNCATED: "raise --headroom, or raise the server's context size and add --retry-failed",
    MALFORMED: "use a model and a server that follow a JSON schema",
}


class RequestAttempt(NamedTuple):
    """One attempt of a request, with the data needed to account for and validate its reply."""

    key: str
    schema: dict[str, Any]
    input_tokens: int
    answer_tokens: int
    limit: int  # on output tokens
    turn: int  # the attempt number, from 1
    min_input_tokens: int = 0  # 0 in the batch records of release 0.1.0

    @property
    def expected_token_count(self) -> int:
        return self.input_tokens + self.answer_tokens

    @property
    def max_token_count(self) -> int:
        return self.input_tokens + self.limit


class UsageTracker:
    def __init__(self, settings: LlmSettings, store: AnswerStore) -> None:
        self.settings, self.store = settings, store
        self.tokens: Counter[str] = Counter()
        self.reply_counts: Counter[str | None] = Counter()  # by failure
        self.failed_attempt_count = 0
        self.timeout_tokens = 0  # of attempts that timed out, which a provider may still bill
        self._reserved_tokens = 0
        self._replied_keys: set[str] = set()
        self._lock = threading.Lock()

    def list_pending_attempts(self, requests: Mapping[str, LlmRequest]) -> list[RequestAttempt]:
        """Return an attempt for each request that must be sent, by ascending attempt number."""
        attempts = []
        for key, request in requests.items():
            record = self.store.records.get(key)
            limit = self.settings.compute_output_token_limit(request)
            reported_tokens = record.tokens["input"] if record else 0
            if reported_tokens and is_prompt_truncated(reported_tokens, request.min_input_tokens):
                self.store.discard_record(key)  # release 0.1.0 stored answers to truncated prompts
                record = None
            if record is None or self._should_retry(record, limit):
                token_counts = request.input_tokens, request.answer_tokens, limit
                turn = record.turn + 1 if record else 1
                attempts.append(
                    RequestAttempt(
                        key, request.schema, *token_counts, turn, request.min_input_tokens
                    )
                )
        return sorted(attempts, key=lambda attempt: attempt.turn)

    def _should_retry(self, record: AnswerRecord, limit: int) -> bool:
        return bool(record.failure) and (
            (self.settings.retry_failed and record.key not in self._replied_keys)
            or (record.failure == MALFORMED and record.turn == 1)
            or (record.failure == OUTPUT_TRUNCATED and limit > record.limit)
        )

    def reserve_tokens(self, attempt: RequestAttempt) -> bool:
        """Reserve the maximum cost of `attempt`. Return False if it must not be sent."""
        with self._lock:
            required_tokens = (
                self._spent_token_count + self._reserved_tokens + attempt.expected_token_count
            )
            budget = self.settings.budget
            if self._exceeds_failure_rate or (budget is not None and required_tokens > budget):
                return False
            self._reserved_tokens += attempt.max_token_count
            return True

    def release_tokens(self, attempts: Iterable[RequestAttempt]) -> None:
        with self._lock:
            self._reserved_tokens -= sum(attempt.max_token_count for attempt in attempts)

    def record_reply(self, record: AnswerRecord) -> None:
        with self._lock:
            if self.store.add_record(record):
                self._replied_keys.add(record.key)
                self.reply_counts[record.failure] += 1
                self.tokens.update(record.tokens)

    def record_failed_attempt(self, attempt: RequestAttempt, timed_out: bool) -> None:
        with self._lock:
            self.failed_attempt_count += 1
            self.timeout_tokens += attempt.expected_token_count if timed_out else 0

    @property
    def _spent_token_count(self) -> int:
        return self.tokens["input"] + self.tokens["output"] + self.timeout_tokens

    @property
    def _exceeds_failure_rate(self) -> bool:
        reply_count = self.reply_counts.total()
        return (
            reply_count >= TRIAL_REPLY_COUNT
            and reply_count - self.reply_counts[None] >= MAX_FAILURE_RATE * reply_count
        )

    def build_reservation_error(self, pending_count: int) -> SltError:
        """Return the error that explains why `reserve_tokens` returned False."""
        if self._exceeds_failure_rate:
            failure = max(_HINTS_BY_FAILURE, key=lambda kind: self.reply_counts[kind])
            reply_count = self.reply_counts.total()
            return SltError(
                f"{reply_count - self.reply_counts[None]:,} of the first {reply_count:,} replies "
                f"failed, most as {failure}, so {pending_count:,} requests were not sent; "
                f"{_HINTS_BY_FAILURE[failure]}"
            )
        if not self._spent_token_count:
            return SltError(
                f"the budget of {self.settings.budget:,} tokens is less than one request takes; "
                "raise --budget"
            )
        return SltError(
            f"the budget of {self.settings.budget:,} tokens is reached, with "
            f"{self._spent_token_count:,} spent and {pending_count:,} requests pending; "
            "the answers are kept, so run again or raise --budget"
        )
