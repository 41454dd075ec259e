"""The LLM client's request and answer types, and token estimates."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

REFUSED, OUTPUT_TRUNCATED, MALFORMED = FAILURE_KINDS = ("refused", "cut_off", "malformed")

_BYTES_PER_TOKEN = 3
_CHAT_TEMPLATE_TOKENS = 20
_MAX_CHARACTERS_PER_TOKEN = 6
_MAX_CJK_CHARACTERS_PER_TOKEN = 2.5
_CJK_CHARACTER = re.compile("[\u3040-\u9fff\uac00-\ud7af]")
_REPEATED_CHARACTER = re.compile(r"(.)\1{2,}", re.DOTALL)  # a long run can be one token
_CONTEXT_SIZE_FACTOR = 1.25
_TOKEN_MARGIN = 64  # short prompts vary most, and fit every context


def estimate_tokens(text: str) -> int:
    """Estimate one token per 3 Latin letters, 1.5 Greek ones, or one Chinese character."""
    return -(-len(text.encode()) // _BYTES_PER_TOKEN)


def is_prompt_truncated(reported_tokens: int, min_tokens: int) -> bool:
    """Return whether `reported_tokens` is too low for `LlmRequest.min_input_tokens`.

    A count at a usual context size, a power of two, is accepted only if it is clearly sufficient.
    """
    is_context_size = reported_tokens >= 2048 and any(
        (reported_tokens + reserved).bit_count() == 1 for reserved in range(2)
    )
    return reported_tokens < min_tokens * (_CONTEXT_SIZE_FACTOR if is_context_size else 1)


@dataclass(frozen=True)
class LlmRequest:
    prompt: str  # the template's name and version, which is also the provider's cache hint
    system: str
    user: str
    schema: dict[str, Any]  # strict JSON schema of the answer
    answer_tokens: int  # an estimated upper bound on the answer, excluding reasoning

    @property
    def input_tokens(self) -> int:
        """An estimate. Some providers show the schema to the model, and bill it."""
        text = self.system + self.user + json.dumps(self.schema, ensure_ascii=False)
        return estimate_tokens(text) + _CHAT_TEMPLATE_TOKENS

    @cached_property
    def min_input_tokens(self) -> int:
        """A lower bound on the prompt's tokens. A server that reports fewer has truncated it.

        It counts characters, since the byte-based estimate can be three times too high for
        scripts such as Devanagari. It omits the schema, which local servers do not count.
        """
        text = _REPEATED_CHARACTER.sub(r"\1", self.system + self.user)
        other_text, cjk_count = _CJK_CHARACTER.subn("", text)
        token_count = len(other_text) / _MAX_CHARACTERS_PER_TOKEN
        return int(token_count + cjk_count / _MAX_CJK_CHARACTERS_PER_TOKEN) - _TOKEN_MARGIN


class LlmAnswer(NamedTuple):
    content: dict[str, Any] | None  # valid under the request's schema; None after a failure
    failure: str | None  # one of FAILURE_KINDS
    model: str  # the model that answered
