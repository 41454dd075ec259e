"""Parses a server's direct or batch responses into answer records or errors."""

import json
import re
from typing import Any

from jsonschema import Draft202012Validator  # type: ignore[import-untyped]

from slt_fairseq.errors import SltError
from slt_fairseq.llm.answer_store import TOKEN_KINDS, AnswerRecord
from slt_fairseq.llm.endpoint import Endpoint
from slt_fairseq.llm.request import MALFORMED, OUTPUT_TRUNCATED, REFUSED, is_prompt_truncated
from slt_fairseq.llm.usage_tracker import RequestAttempt

_QUOTA_CODE_PATTERN = re.compile(
    "insufficient_quota|billing|credit_balance|spend_limit|usage_limit"
)
_FILTER_CODE_PATTERN = re.compile("content_?filter|policy|invalid_prompt|moderation", re.I)
_FILTER_MESSAGE_PATTERN = re.compile(r"content (\w+ )?(filter|policy)|usage polic|flagged", re.I)
_CONTEXT_LENGTH_PATTERN = re.compile("context|too large|too long", re.I)


class RetryableError(Exception):
    """A request failed without a reply, and a retry may succeed."""

    def __init__(self, cause: str, retry_after: float | None = None) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


class RequestTimeoutError(RetryableError):
    pass


class ServerUnavailableError(RetryableError):
    """No OpenAI-compatible server responds at the address."""


class ContentFilterError(SltError):
    """The provider's content filter rejected the request."""


class ResourceNotFoundError(SltError):
    pass


def get_nested_value(value: Any, *path: str | int) -> Any:
    """Return the JSON value at `path`, or None, since servers may omit any field."""
    try:
        for key in path:
            value = value[key]
    except LookupError, TypeError:
        return None
    return value


def parse_error_response(
    endpoint: Endpoint, status: int, body: Any, retry_after: float | None = None
) -> Exception:
    error = get_nested_value(body, "error") or body
    code = f"{get_nested_value(error, 'code')} {get_nested_value(error, 'type')}"
    message = endpoint.sanitize_message(
        str(get_nested_value(error, "message") or error or "no reason given")
    )
    cause = f"HTTP {status}: {message}"
    if status == 401:
        return SltError(f"{endpoint} requires a valid key (HTTP 401); set OPENAI_API_KEY")
    if status == 402 or _QUOTA_CODE_PATTERN.search(code):
        return SltError(f"the quota at {endpoint} is spent ({cause}); add credit and run again")
    if status == 400 and (
        _FILTER_CODE_PATTERN.search(code) or _FILTER_MESSAGE_PATTERN.search(message)
    ):
        return ContentFilterError(f"{endpoint} filtered the request ({cause})")
    if status == 403:
        return SltError(f"{endpoint} denies access ({cause}); check the key's rights to the model")
    if status == 404:
        return ResourceNotFoundError(
            f"{endpoint} answers {cause}; check --llm-model and OPENAI_BASE_URL"
        )
    is_transient = status in (408, 409, 429) or (status >= 500 and status != 501)
    if is_transient and not message.startswith("Request too large"):  # exceeds the per-minute limit
        return RetryableError(cause, retry_after)
    if _CONTEXT_LENGTH_PATTERN.search(message):
        hint = "lower --headroom, or use a model with a larger context"
    else:
        hint = "check --llm-model and the parameters"
    return SltError(f"{endpoint} rejects the request ({cause}); {hint}")


def parse_completion(attempt: RequestAttempt, completion: Any, model: str) -> AnswerRecord:
    """Return the record of `completion`. `model` is the default if the server names none."""
    choice = get_nested_value(completion, "choices", 0)
    if not isinstance(get_nested_value(choice, "message"), dict):
        raise ServerUnavailableError("the reply is not a chat completion")
    content, failure = None, None
    if (
        get_nested_value(choice, "message", "refusal")
        or get_nested_value(choice, "finish_reason") == "content_filter"
    ):
        failure = REFUSED
    elif get_nested_value(choice, "finish_reason") == "length":
        failure = OUTPUT_TRUNCATED
    elif (
        content := _parse_content(get_nested_value(choice, "message", "content"), attempt.schema)
    ) is None:
        failure = MALFORMED
    model = str(get_nested_value(completion, "model") or model).encode(errors="replace").decode()
    tokens = _parse_token_usage(get_nested_value(completion, "usage"), attempt, failure)
    if is_prompt_truncated(tokens["input"], attempt.min_input_tokens):
        raise SltError(
            f"the server truncated the prompt: it reports prompt_tokens={tokens['input']:,} for "
            f"about {attempt.input_tokens:,} sent, so the reply is not stored; raise its context "
            f"size (OLLAMA_CONTEXT_LENGTH for Ollama) to {attempt.max_token_count:,}, "
            "or shorten the prompt"
        )
    return AnswerRecord(attempt.key, content, failure, model, tokens, attempt.limit, attempt.turn)


def build_filtered_record(attempt: RequestAttempt, model: str) -> AnswerRecord:
    return AnswerRecord(
        attempt.key,
        None,
        REFUSED,
        model,
        dict.fromkeys(TOKEN_KINDS, 0),
        attempt.limit,
        attempt.turn,
    )


def _parse_content(text: Any, schema: dict[str, Any]) -> dict[str, Any] | None:
    try:
        content = json.loads(text)
        json.dumps(content, ensure_ascii=False, allow_nan=False).encode()  # NaN, lone surrogates
    except ValueError, TypeError, RecursionError:
        return None
    return content if Draft202012Validator(schema).is_valid(content) else None


def _parse_token_usage(usage: Any, attempt: RequestAttempt, failure: str | None) -> dict[str, int]:
    """Return token counts by kind, estimating missing ones so that the budget still applies."""

    def get_token_count(estimate: int, *path: str) -> int:
        reported = get_nested_value(usage, *path)
        return reported if isinstance(reported, int) and reported > 0 else estimate

    output_estimate = attempt.limit if failure == OUTPUT_TRUNCATED else attempt.answer_tokens
    return {
        "input": get_token_count(attempt.input_tokens, "prompt_tokens"),
        "cached": get_token_count(0, "prompt_tokens_details", "cached_tokens"),
        "output": get_token_count(output_estimate, "completion_tokens"),
        "reasoning": get_token_count(0, "completion_tokens_details", "reasoning_tokens"),
    }
