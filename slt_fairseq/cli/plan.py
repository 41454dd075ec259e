"""Validate a recipe's options, apply its presets, and print the variables of its stage files.

Usage: slt plan RECIPE -- [run.sh's options]
"""

import argparse
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from slt_fairseq.cli import step
from slt_fairseq.installation import find_recipe
from slt_fairseq.pipeline.command_line import CommandLine
from slt_fairseq.pipeline.configuration import (
    describe_options,
    extract_environment,
    load_configuration,
)
from slt_fairseq.pipeline.planner import Planner
from slt_fairseq.pipeline.steps.parent_death_signal import set_parent_death_signal

_PRINT_VARIABLE = "SLT_PRINT_PLAN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recipe", help="one of our recipes, or the directory of your run.sh")
    parser.add_argument(
        "--reply-fd",
        type=int,
        metavar="FD",
        help="answer run.sh's requests from stdin on this file descriptor, until stdin is closed",
    )
    parser.add_argument("options", nargs="*", help="after --, run.sh's options")


def run(args: argparse.Namespace) -> None:
    if args.reply_fd is None:
        # run.sh defines variables and functions that affect the plan, and then starts the planner.
        command = ["bash", str(find_recipe(args.recipe) / "run.sh"), *args.options]
        os.execvpe("bash", command, {**os.environ, _PRINT_VARIABLE: "1"})

    # One process answers every request of a run, which saves Python's start-up time for each step.
    set_parent_death_signal(os.getppid())
    os.set_inheritable(args.reply_fd, False)
    step_parser = step.create_parser()
    with os.fdopen(args.reply_fd, "wb") as replies:
        for request, *arguments in _read_requests():
            if request == "plan":
                command_line, recipe = CommandLine.parse(arguments), Path(args.recipe).absolute()
                reply = "exit"
                if command_line.requests_help:
                    print(describe_options(recipe, command_line))
                elif _PRINT_VARIABLE in os.environ:
                    print(Planner(load_configuration(recipe, command_line)).format_variables())
                else:
                    inherited = extract_environment(os.environ)
                    planner = Planner(load_configuration(recipe, command_line))
                    reply = planner.format_initial_plan(inherited)
            elif request == "skip_step":
                reply = (
                    "true"
                    if step.skip_if_up_to_date(step_parser.parse_args(arguments))
                    else "false"
                )
            else:
                reply = getattr(planner, request)()
            sys.stdout.flush()
            replies.write(os.fsencode(reply) + b"\0")
            replies.flush()


def _read_requests() -> Iterator[list[str]]:
    """Yield each request: a word count and that many words, each terminated by NUL."""
    words = _read_words()
    for count in words:
        yield [next(words, "") for _ in range(int(count))]


def _read_words() -> Iterator[str]:
    pending = b""
    while chunk := os.read(sys.stdin.fileno(), 1 << 16):
        *words, pending = (pending + chunk).split(b"\0")
        yield from map(os.fsdecode, words)
