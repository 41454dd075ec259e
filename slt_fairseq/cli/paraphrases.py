"""Normalise a table of paraphrases to the corpus's conventions, and filter them by similarity."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import parse_fraction
from slt_fairseq.cli.counts import format_filter_counts
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.files import check_input_not_overwritten
from slt_fairseq.sentences.paraphrases import (
    DEFAULT_SIMILARITY_BOUNDS,
    KEPT_FILE,
    REJECTED_FILE,
    ParaphraseFilter,
    ParaphraseSelection,
    select_paraphrases,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare")
    parser.add_argument(
        "--paraphrases", type=Path, required=True, help="table with a training clip's id and text"
    )
    parser.add_argument("--output", type=Path, required=True, help="directory for those kept")
    parser.add_argument(
        "--similarity",
        type=parse_fraction,
        nargs=2,
        default=DEFAULT_SIMILARITY_BOUNDS,
        metavar=("LOW", "HIGH"),
        help="bounds of the mean similarity to the reference (default: %(default)s)",
    )


def check_inputs(args: argparse.Namespace) -> None:
    _select_paraphrases(args)


def _select_paraphrases(args: argparse.Namespace) -> ParaphraseSelection:
    low, high = args.similarity
    if low > high:
        raise SltError("--similarity takes the lower bound first")
    check_input_not_overwritten(
        args.paraphrases, args.output / KEPT_FILE, args.output / REJECTED_FILE
    )
    paraphrase_filter = ParaphraseFilter(DataDirectory(args.data), (low, high))
    return select_paraphrases(args.paraphrases, paraphrase_filter)


def run(args: argparse.Namespace) -> None:
    selection = _select_paraphrases(args)
    selection.write(args.output)
    summary = selection.summary
    rejected_note = f" ({args.output / REJECTED_FILE})" if selection.rejected else ""
    print(format_filter_counts(summary, "paraphrases") + rejected_note)
    print(f"{summary['paraphrased_clips']:,} of {summary['clips']:,} training clips have one")
