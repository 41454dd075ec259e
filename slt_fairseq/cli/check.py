"""Check fairseq's commands, and those of slt that take the user's options, without running them.

Usage: slt check -- COMMAND [--then COMMAND]...
Nothing is trained, written or sent. Other commands are ignored.
"""

import argparse
from importlib import import_module
from pathlib import Path
from typing import Any

from slt_fairseq.cli.arguments import add_commands_argument, split_commands
from slt_fairseq.cli.main import parse_arguments

STAGE_BY_LLM_COMMAND = {"generate": 6, "rephrase": 7, "judge": 12}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--estimate", action="store_true", help="only print the LLM commands' requests and tokens"
    )
    add_commands_argument(parser)


def run(args: argparse.Namespace) -> None:
    (_estimate_commands if args.estimate else _check_commands)(split_commands(args))


def _estimate_commands(commands: list[list[str]]) -> None:
    for program, *words in commands:
        if program == "slt" and words and words[0] in STAGE_BY_LLM_COMMAND:
            command_args = parse_arguments([*words, "--dry-run"])
            print(f"Stage {STAGE_BY_LLM_COMMAND[words[0]]}, {command_args.output}:")
            command_args.run(command_args)


def _check_commands(commands: list[list[str]]) -> None:
    from slt_fairseq.inference import dry_run  # imports fairseq
    from slt_fairseq.inference.packing import check_packable_flags

    trained: dict[Path, Any] = {}
    pending: set[Path] = set()  # directories of tables that earlier commands have yet to write
    for program, *words in commands:
        if program == "fairseq-train":
            dry_run.check_train_command(words, trained)
        elif program == "fairseq-generate":
            dry_run.check_generate_command(words)
        elif program == "slt" and words:
            name, args = words[0], parse_arguments(words)
            module = import_module(args.run.__module__)
            if name == "backtranslate":
                pending.add(args.output.parent)
                if args.path.parent not in trained:
                    dry_run.check_checkpoint_loads(args.path, args.data, "slt_glossing")
            elif name in STAGE_BY_LLM_COMMAND:
                pending.add(args.output)
                module.check_inputs(args)
            elif name == "pairs":
                args.pairs = [table for table in args.pairs if table.parent not in pending]
                args.recombined = None
                module.check_inputs(args)
            elif name in ("align", "dictionary") or (
                name == "paraphrases" and args.paraphrases.parent not in pending
            ):
                module.check_inputs(args)
            elif name == "pack":
                check_packable_flags(args.flags)
