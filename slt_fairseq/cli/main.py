"""Entry point of `slt`. Only the chosen subcommand is imported, so each starts quickly."""

import argparse
import gc
import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

from slt_fairseq import __version__
from slt_fairseq.cli.outputs import list_outputs
from slt_fairseq.errors import SltError, format_error_line
from slt_fairseq.files.ownership import check_replaceable
from slt_fairseq.user_plugins import export_plugins

COMMANDS = {
    "init": "make a recipe directory of your own",
    "doctor": "say what this machine lacks, and how to get it",
    "translate": "translate videos with a packed model",
    "table": "turn ELAN files or subtitles into a corpus table",
    "simulate": "make a corpus with a simulated signer",
    "prepare": "turn a corpus into manifests and vocabularies",
    "features": "extract or import each clip's features into HDF5 stores",
    "pose": "track the signer in one video, and write a .pose file",
    "discover": "discover glosses from the translations",
    "align": "cut the training clips into signs and build the sign bank",
    "dictionary": "add the isolated signs of a sign dictionary to a bank",
    "annotate": "write a bank's alignments as ELAN or CTM files",
    "boundaries": "measure a bank's boundary error against true sign boundaries",
    "embed": "write a recogniser's sign embeddings",
    "backtranslate": "gloss monolingual sentences with a text-to-gloss model",
    "generate": "have an LLM write new gloss-sentence pairs",
    "recombine": "make new gloss-sentence pairs from the training set alone",
    "sentences": "generate gloss-sentence pairs with a plugin's sentence source",
    "pairs": "filter synthetic gloss-sentence pairs",
    "rephrase": "have an LLM paraphrase the training sentences",
    "paraphrases": "filter paraphrases of the training sentences",
    "audit": "measure how close synthetic text comes to dev and test",
    "export": "write synthetic samples as videos, frames or poses, for other toolkits",
    "select": "select monolingual sentences for back-translation",
    "average": "average checkpoints",
    "collect": "turn fairseq-generate's output into a table of hypotheses",
    "score": "score hypotheses, and compare systems",
    "judge": "have an LLM rate hypotheses, and compare two systems",
    "report": "score and compare all experiments in a workdir",
    "pack": "pack a trained model into one movable directory",
    "path": "print the package's directory, for fairseq's --user-dir",
    "plan": "validate a recipe's options, and print the variables of its stage files",
    "check": "check fairseq commands without running them (used by the recipes)",
    "copy-model": "copy the model of --init_model into a workdir (used by the recipes)",
    "step": "run a command unless its outputs are up to date (used by the recipes)",
}


class ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, format_error_line(f"{message} (see {self.prog} --help)") + "\n")


def _add_plugin_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plugin",
        action="append",
        metavar="FILE_OR_MODULE",
        help="load your own corpus, tracker, sentence source, method or model; repeatable",
    )


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    parser = ArgumentParser(
        prog="slt", description="Sign language translation.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"slt_fairseq {__version__}")
    _add_plugin_argument(parser)
    # Plugins are loaded first, since they extend the choices of other arguments.
    plugin_parser = ArgumentParser(prog="slt", add_help=False, allow_abbrev=False)
    _add_plugin_argument(plugin_parser)
    own_words = list(takewhile("--".__ne__, argv))
    plugin_args, other_words = plugin_parser.parse_known_args(own_words)
    if plugin_args.plugin:
        export_plugins(plugin_args.plugin)
    argv = [*other_words, *argv[len(own_words) :]]
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, allow_abbrev=False)
        if name in argv[:1]:
            module = import_module(f"slt_fairseq.cli.{name.replace('-', '_')}")
            command.description = module.__doc__
            module.add_arguments(command)
            _add_plugin_argument(command)
            command.set_defaults(run=module.run, subcommand=name)
    return parser.parse_args(argv)


class _StdoutHandler(logging.Handler):
    """Prints the package's INFO records as plain lines, on the current `sys.stdout`."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING:
            print(record.getMessage(), flush=True)


_STDOUT_HANDLER = _StdoutHandler()


def _configure_logging() -> None:
    # Before any import of fairseq, which would set an unconfigured root logger to DEBUG.
    stderr_handler = logging.StreamHandler()
    stderr_handler.setLevel(logging.WARNING)
    logging.basicConfig(format="%(levelname)s: %(message)s", handlers=[stderr_handler])
    logger = logging.getLogger("slt_fairseq")
    logger.setLevel(logging.INFO)
    logger.addHandler(_STDOUT_HANDLER)


def main(argv: Sequence[str] | None = None) -> int:
    _configure_logging()
    gc.set_threshold(100_000)  # tables and imports make millions of objects, and few cycles
    try:
        args = parse_arguments(sys.argv[1:] if argv is None else argv)
        check_replaceable(*list_outputs(args.subcommand, args))
        args.run(args)
    except (SltError, OSError) as error:
        print(format_error_line(error), file=sys.stderr)
        return 1
    except RuntimeError as error:
        if type(error).__name__ != "OutOfMemoryError":  # torch's, which most commands never load
            raise
        print(
            format_error_line("the GPU ran out of memory; free some, or add --cpu"), file=sys.stderr
        )
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
