"""The options shared by the LLM commands. The endpoint and key come only from the environment."""

import argparse
import json
import math
from contextlib import suppress
from pathlib import Path
from typing import Any

from slt_fairseq.cli.arguments import parse_positive_float, parse_positive_int
from slt_fairseq.llm.client import LlmClient
from slt_fairseq.llm.endpoint import Endpoint
from slt_fairseq.llm.settings import RESERVED_PARAMETERS, LlmSettings


def add_llm_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "LLM", "The endpoint and key come from OPENAI_BASE_URL and OPENAI_API_KEY."
    ).add_argument
    add("--llm-model", required=True, metavar="NAME", help="the model's name at the endpoint")
    add(
        "--cache",
        type=Path,
        required=True,
        metavar="DIR",
        help="directory that stores every answer",
    )
    add("--prompts", type=Path, metavar="DIR", help="directory of prompts that replace ours")
    add("--dry-run", action="store_true", help="print the estimate, and send nothing")
    add(
        "--budget",
        type=parse_positive_int,
        metavar="TOKENS",
        help="stop when this run has used this many tokens",
    )
    add("--batch", action="store_true", help="use the Batch API, which may take a day per batch")
    add(
        "--concurrency",
        type=parse_positive_int,
        default=LlmSettings.concurrency,
        metavar="N",
        help="maximum requests in flight (default: %(default)s)",
    )
    add(
        "--timeout",
        type=parse_positive_float,
        default=LlmSettings.timeout,
        metavar="SECONDS",
        help="per attempt (default: %(default)g)",
    )
    add(
        "--retries",
        type=_parse_non_negative_int,
        default=LlmSettings.retries,
        metavar="N",
        help="after a rate limit, a server error or a timeout (default: %(default)s)",
    )
    add("--retry-failed", action="store_true", help="resend requests whose stored reply failed")
    add("--temperature", type=_parse_temperature, metavar="T", help="default: the server's")
    add("--reasoning-effort", metavar="LEVEL", help="such as none or low; default: the server's")
    add(
        "--headroom",
        type=_parse_non_negative_int,
        default=LlmSettings.headroom,
        metavar="TOKENS",
        help="output allowed beyond the answer's size, for reasoning (default: %(default)s)",
    )
    add(
        "--limit-parameter",
        choices=("max_completion_tokens", "max_tokens"),
        default=LlmSettings.limit_parameter,
        help="the output limit's name; Ollama reads only max_tokens (default: %(default)s)",
    )
    add(
        "--llm-parameter",
        type=_parse_llm_parameter,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a further field of each request, as JSON or a word; null removes one; repeatable",
    )


def create_client(args: argparse.Namespace) -> LlmClient:
    named_parameters = {"temperature": args.temperature, "reasoning_effort": args.reasoning_effort}
    settings = LlmSettings(
        model=args.llm_model,
        parameters=named_parameters | dict(args.llm_parameter),
        headroom=args.headroom,
        limit_parameter=args.limit_parameter,
        budget=args.budget,
        batch=args.batch,
        concurrency=args.concurrency,
        timeout=args.timeout,
        retries=args.retries,
        retry_failed=args.retry_failed,
    )
    return LlmClient(settings, args.cache, Endpoint.from_environment(), args.dry_run)


def _parse_non_negative_int(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0 up")
    return int(text)


def _parse_temperature(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 up")


def _parse_llm_parameter(text: str) -> tuple[str, Any]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    if name in RESERVED_PARAMETERS:
        raise argparse.ArgumentTypeError(f"{name} is reserved: the client sets it")
    try:
        return name, json.loads(value, parse_constant=str)
    except ValueError:
        if value[0] in '{["':
            raise argparse.ArgumentTypeError(f"the value in {text!r} is not valid JSON") from None
        return name, value
