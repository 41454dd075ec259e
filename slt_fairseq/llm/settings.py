"""The client's settings, which determine a request's body and cache key."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from slt_fairseq.files import hash_lines
from slt_fairseq.llm.request import LlmRequest

RESERVED_PARAMETERS = frozenset(
    {"model", "messages", "response_format", "max_completion_tokens", "max_tokens", "n", "stream"}
)
# These affect billing, logging and the provider's cache, but not the answer.
_NON_SAMPLING_PARAMETERS = frozenset(
    {"store", "metadata", "user", "safety_identifier", "service_tier"}
    | {"prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"}
)


@dataclass(frozen=True)
class LlmSettings:
    model: str
    parameters: Mapping[str, Any] = field(default_factory=dict)  # None removes one from the body
    headroom: int = 4096
    limit_parameter: str = "max_completion_tokens"
    budget: int | None = None
    batch: bool = False
    concurrency: int = 32
    timeout: float = 600.0
    retries: int = 8
    retry_failed: bool = False

    @property
    def sampling_parameters(self) -> dict[str, Any]:
        """The parameters that change the answer."""
        parameters = sorted(self.parameters.items())
        return {
            name: value
            for name, value in parameters
            if value is not None and name not in _NON_SAMPLING_PARAMETERS
        }

    def compute_output_token_limit(self, request: LlmRequest) -> int:
        return request.answer_tokens + self.headroom

    def compute_cache_key(self, request: LlmRequest) -> str:
        """Return the store key. Any change to it invalidates all answers that users paid for."""
        key_fields = [self.model, request.system, request.user, request.schema]
        return hash_lines(
            [json.dumps(key_fields), json.dumps(self.sampling_parameters, sort_keys=True)]
        )

    def build_request_body(self, request: LlmRequest, *, for_openai: bool) -> dict[str, Any]:
        schema = _remove_length_limits(request.schema) if for_openai else request.schema
        body = {
            "model": self.model,
            "messages": [
                {"role": "system", "content": request.system},
                {"role": "user", "content": request.user},
            ],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": request.prompt, "strict": True, "schema": schema},
            },
            self.limit_parameter: self.compute_output_token_limit(request),
            "store": False,
            "prompt_cache_key": request.prompt,
            **self.parameters,
        }
        return {name: value for name, value in body.items() if value is not None}


def _remove_length_limits(schema: dict[str, Any]) -> dict[str, Any]:
    """Remove string limits, which OpenAI's strict mode has rejected. Validation keeps them."""
    result = {key: value for key, value in schema.items() if key not in ("minLength", "maxLength")}
    if "items" in result:
        result["items"] = _remove_length_limits(result["items"])
    if "properties" in result:
        result["properties"] = {
            name: _remove_length_limits(value) for name, value in result["properties"].items()
        }
    return result
