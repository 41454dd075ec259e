"""Reports user errors in fairseq's commands as one line, with no traceback or usage text."""

import logging
import sys
import traceback
import warnings
from argparse import ArgumentParser, Namespace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import TracebackType
from typing import Any, NoReturn

import torch

from slt_fairseq.corpus.data_directory import GLOSS_VOCABULARY_FILE
from slt_fairseq.errors import SltError, format_error_line, format_suggestion
from slt_fairseq.fairseq_patches.failure_diagnostics import OUT_OF_MEMORY_HINT
from slt_fairseq.fairseq_patches.patch import Call

UNRECOGNIZED_ARGUMENTS_PREFIX = "unrecognized arguments: "

# fairseq causes these at every start, and users can do nothing about them.
IGNORED_WARNING_PATTERNS = (
    r"hydra\.experimental\.\w+\(\) is no longer experimental",
    r"\s*The strict flag in the compose API is deprecated",
    r"In 'config': Usage of deprecated keyword in package header",
    r"(?s).*is validated against ConfigStore schema with the same name",
    r"`torch.cuda.amp.autocast\(args...\)` is deprecated",
    r"'pin_memory' argument is set as true but no accelerator",
)


def ignore_fairseq_warnings() -> None:
    for message in IGNORED_WARNING_PATTERNS:
        warnings.filterwarnings("ignore", message)


def install_exception_hook() -> None:
    sys.excepthook = _report_uncaught_exception
    logging.raiseExceptions = False  # on a full disk, each log record would print a traceback


def validate_arguments(parse: Call, parser: Any, *args: Any, **kwargs: Any) -> Any:
    parser.error = partial(_exit_with_usage_error, parser)
    parsed = parse(parser, *args, **kwargs)
    if not _is_task_compatible_with_data(parsed):
        parser.error("add --task slt_translation or --task slt_recognition")
    if hasattr(parsed, "max_update") and not (parsed.max_tokens or parsed.batch_size):
        parser.error("give --batch-size or --max-tokens")
    if getattr(parsed, "write_checkpoints_asynchronously", False):
        parser.error("--write-checkpoints-asynchronously would write no checkpoint_last.pt")
    if getattr(parsed, "scoring", None) == "bleu" and not find_spec("fairseq.libbleu"):
        parser.error("--scoring bleu needs fairseq's C++ extensions; use --scoring sacrebleu")
    return parsed


def _is_task_compatible_with_data(parsed: Namespace) -> bool:
    """Return False if one of our data directories is given to one of fairseq's own tasks."""
    data = getattr(parsed, "data", None)
    is_slt_data = isinstance(data, str) and Path(data, GLOSS_VOCABULARY_FILE).exists()
    return not is_slt_data or getattr(parsed, "task", "slt_").startswith("slt_")


def _exit_with_usage_error(parser: ArgumentParser, message: str) -> NoReturn:
    if message.startswith(UNRECOGNIZED_ARGUMENTS_PREFIX):
        arguments = message.removeprefix(UNRECOGNIZED_ARGUMENTS_PREFIX).split()
        if flags := [argument for argument in arguments if argument.startswith("-")]:
            flag = flags[0].partition("=")[0]
            suggestion = format_suggestion(flag, parser._option_string_actions)
            message = f"unknown option {flag}{suggestion}"
    prefix, _, choices = message.partition(" (choose from ")
    if choices.count(",") > 12:  # shorten fairseq's long lists to our entries
        slt_choices = [choice for choice in choices.rstrip(")").split(", ") if "'slt_" in choice]
        if slt_choices:
            message = f"{prefix} (slt_fairseq has {', '.join(sorted(slt_choices))})"
    parser.exit(2, format_error_line(message) + "\n")


def _report_uncaught_exception(
    error_type: type[BaseException], error: BaseException, error_traceback: TracebackType | None
) -> None:
    if isinstance(error, SltError | OSError) or _is_usage_assertion(error):
        print(format_error_line(error), file=sys.stderr)
    elif isinstance(error, torch.OutOfMemoryError):
        print(
            format_error_line(f"the GPU ran out of memory; {OUT_OF_MEMORY_HINT}"), file=sys.stderr
        )
    else:
        sys.__excepthook__(error_type, error, error_traceback)


def _is_usage_assertion(error: BaseException) -> bool:
    """fairseq's commands check some of their options with `assert`."""
    if not (isinstance(error, AssertionError) and error.args):
        return False
    return Path(traceback.extract_tb(error.__traceback__)[-1].filename).match("fairseq_cli/*.py")
