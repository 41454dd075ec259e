"""Wraps the openai package's client with retries.

The package's own retries are disabled: they treat an exhausted quota as a rate limit, and cannot
be cancelled.
"""

import json
import random
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import openai

from slt_fairseq.errors import SltError
from slt_fairseq.llm.answer_store import AnswerRecord
from slt_fairseq.llm.endpoint import INVALID_URL_MESSAGE, Endpoint
from slt_fairseq.llm.request import LlmRequest
from slt_fairseq.llm.response_parsing import (
    ContentFilterError,
    RequestTimeoutError,
    RetryableError,
    ServerUnavailableError,
    build_filtered_record,
    parse_completion,
    parse_error_response,
)
from slt_fairseq.llm.settings import LlmSettings
from slt_fairseq.llm.usage_tracker import RequestAttempt

CONNECT_TIMEOUT_SECONDS = 5.0
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 0.5, 30.0
MAX_RETRY_AFTER_SECONDS = 120.0
INITIAL_CONNECTION_RETRIES = 2


class ApiConnection:
    def __init__(self, endpoint: Endpoint, settings: LlmSettings) -> None:
        self.endpoint, self.settings = endpoint, settings
        self._has_connected = False
        try:
            url = httpx2.URL(endpoint.url._replace(query="", fragment="").geturl())
        except httpx2.InvalidURL:
            raise SltError(INVALID_URL_MESSAGE) from None
        try:
            # With an explicit transport, httpx2 takes no proxy from the environment.
            transport = httpx2.HTTPTransport(
                proxy=endpoint.proxy_url, limits=openai.DEFAULT_CONNECTION_LIMITS
            )
            self.api = openai.OpenAI(
                base_url=url,
                default_query=endpoint.query_parameters,
                api_key=endpoint.key or "none",
                timeout=httpx2.Timeout(settings.timeout, connect=CONNECT_TIMEOUT_SECONDS),
                max_retries=0,
                http_client=openai.DefaultHttpxClient(transport=transport),
            )
        except ImportError, ValueError, httpx2.InvalidURL:  # their messages may contain a password
            raise SltError(
                "cannot use the settings in ALL_PROXY, HTTP_PROXY, HTTPS_PROXY or NO_PROXY; give "
                "an http:// proxy, or a socks5:// one after pip install socksio"
            ) from None

    def build_request_body(self, request: LlmRequest) -> dict[str, Any]:
        return self.settings.build_request_body(request, for_openai=self.endpoint.is_openai)

    def parse_response(self, text: str) -> Any:
        """Return `text` parsed as JSON with secrets redacted, or None if it is invalid."""
        with suppress(ValueError, RecursionError):
            return json.loads(self.endpoint.redact_secrets(text))
        return None

    def request_completion(
        self,
        attempt: RequestAttempt,
        request: LlmRequest,
        stop_event: threading.Event,
        on_error: Callable[[RetryableError], None],
    ) -> AnswerRecord:
        def post_request() -> AnswerRecord:
            # Plain JSON both ways, as in a batch, so that both pass the same checks.
            text = self.api.post(
                "/chat/completions", body=self.build_request_body(request), cast_to=str
            )
            return parse_completion(attempt, self.parse_response(text), self.settings.model)

        try:
            return self.call_with_retries(post_request, stop_event, on_error)
        except ContentFilterError:
            return build_filtered_record(attempt, self.settings.model)

    def call_with_retries[T](
        self,
        action: Callable[[], T],
        stop_event: threading.Event | None = None,
        on_error: Callable[[RetryableError], None] = lambda error: None,
    ) -> T:
        """Call `action`. Raise the last RetryableError, or SltError if no retry can succeed."""
        retry_count = 0
        while True:
            try:
                return self._call_once(action)
            except RetryableError as error:
                on_error(error)
                self._check_retry_allowed(error, retry_count)
                backoff = min(
                    INITIAL_BACKOFF_SECONDS * 2 ** min(retry_count, 20), MAX_BACKOFF_SECONDS
                )
                delay = (error.retry_after or backoff) * random.uniform(1, 1.25)
                if retry_count >= self.settings.retries or (stop_event or threading.Event()).wait(
                    delay
                ):
                    raise
            retry_count += 1

    def _call_once[T](self, action: Callable[[], T]) -> T:
        try:
            result = action()
        except openai.APIStatusError as error:
            self._has_connected = True
            delay = _parse_retry_after(error.response.headers)
            raise parse_error_response(
                self.endpoint, error.status_code, error.body, delay
            ) from None
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, httpx2.ReadTimeout):
                raise RequestTimeoutError(
                    f"no reply within --timeout {self.settings.timeout:g}"
                ) from None
            raise ServerUnavailableError(
                self.endpoint.sanitize_message(str(error.__cause__ or error))
            ) from None
        except openai.APIError, json.JSONDecodeError:
            raise ServerUnavailableError("the response does not follow the OpenAI API") from None
        self._has_connected = True
        return result

    def _check_retry_allowed(self, error: RetryableError, retry_count: int) -> None:
        max_initial_retries = min(INITIAL_CONNECTION_RETRIES, self.settings.retries)
        if (
            isinstance(error, ServerUnavailableError)
            and not self._has_connected
            and retry_count >= max_initial_retries
        ):
            raise SltError(
                f"cannot use {self.endpoint.describe_route()} ({error}); check OPENAI_BASE_URL, "
                "the network, and that the server runs"
            )
        if error.retry_after and error.retry_after > MAX_RETRY_AFTER_SECONDS:
            raise SltError(
                f"{self.endpoint} asks for a pause of {error.retry_after:,.0f} s ({error}); "
                "run again then"
            )


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds, from a header in milliseconds, in seconds or as a date."""
    parsers: list[Callable[[], float]] = [
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
    ]
    for parse_delay in parsers:
        with suppress(KeyError, ValueError):
            if (seconds := parse_delay()) > 0:
                return seconds
    return None
