"""Arguments that several subcommands use."""

import argparse
import math
from contextlib import suppress
from pathlib import Path

from slt_fairseq.errors import SltError

COMMAND_SEPARATOR = "--then"


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def parse_positive_float(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")


def parse_fraction(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number from 0 to 1")


def parse_corpus_name(text: str) -> str:
    """Validate a name. `choices` would list the registry, and so load the installed plugins."""
    from slt_fairseq.corpus.catalog import CORPORA

    try:
        CORPORA.get_entry(text)
    except SltError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def add_checkpoint_arguments(parser: argparse.ArgumentParser, model: str) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare")
    parser.add_argument("--path", type=Path, required=True, help=f"checkpoint of {model}")
    parser.add_argument("--cpu", action="store_true", help="use no GPU")


def add_sign_dictionary_argument(parser: argparse.ArgumentParser, required: bool = False) -> None:
    parser.add_argument(
        "--sign-dictionary",
        type=Path,
        required=required,
        metavar="TABLE",
        help="isolated signs, with gloss and media; new sentences may use their glosses",
    )


def add_commands_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "words", nargs=argparse.REMAINDER, help=f"after --, commands and {COMMAND_SEPARATOR}"
    )


def split_commands(args: argparse.Namespace) -> list[list[str]]:
    """Return the commands after `--`. All words after a later `--` belong to one command."""
    words = args.words[1:] if args.words[:1] == ["--"] else args.words
    commands: list[list[str]] = [[]]
    for word in words:
        if word == COMMAND_SEPARATOR and "--" not in commands[-1]:
            commands.append([])
        else:
            commands[-1].append(word)
    return [command for command in commands if command]
