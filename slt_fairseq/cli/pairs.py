"""Filter tables of gloss-sentence pairs, and keep those that the bank can assemble."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import add_sign_dictionary_argument
from slt_fairseq.cli.counts import format_filter_counts
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.files import check_input_not_overwritten
from slt_fairseq.sentences.pairs import (
    FROM_TRAIN_FILE,
    KEPT_FILE,
    REJECTED_FILE,
    PairSelection,
    select_usable_pairs,
)
from slt_fairseq.signs.assembler import DRAW_MODES
from slt_fairseq.signs.dictionary.table import read_new_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare")
    parser.add_argument(
        "--pairs",
        type=Path,
        action="append",
        default=[],
        help="table with gloss and text; repeatable",
    )
    parser.add_argument(
        "--recombined", type=Path, help="a further table, from slt recombine, which may yield none"
    )
    parser.add_argument(
        "--bank", type=Path, help="directory from slt align; models that read glosses need none"
    )
    add_sign_dictionary_argument(parser)
    parser.add_argument("--output", type=Path, required=True, help="directory for the kept pairs")
    parser.add_argument(
        "--draw",
        choices=DRAW_MODES,
        default="one_signer",
        help="one_signer: one signer per sample, with transitions; any_signer: signs end to end; "
        "as controls, nearest: one_signer with the smoothest joins; blank: no signs",
    )
    parser.add_argument(
        "--keep-copies",
        action="store_true",
        help="keep pairs whose glosses are a training clip's, or part of them, as SignBT does",
    )


def check_inputs(args: argparse.Namespace) -> None:
    """Run the filters that need no bank, and write nothing."""
    _select_pairs(args, bank_directory=None)


def _select_pairs(args: argparse.Namespace, bank_directory: Path | None) -> PairSelection:
    outputs = [args.output / name for name in (KEPT_FILE, REJECTED_FILE, FROM_TRAIN_FILE)]
    for table in filter(None, [*args.pairs, args.recombined]):
        check_input_not_overwritten(table, *outputs)
    data = DataDirectory(args.data)
    new_words = read_new_words(args.sign_dictionary, data)
    return select_usable_pairs(
        data, args.pairs, args.recombined, bank_directory, args.draw, args.keep_copies, new_words
    )


def run(args: argparse.Namespace) -> None:
    if not (args.pairs or args.recombined):
        raise SltError("give --pairs or --recombined")
    selection = _select_pairs(args, args.bank)
    selection.warn_about_dropped_majorities()
    summary = selection.write(args.output, args.draw)
    rejected_note = f" ({args.output / REJECTED_FILE})" if selection.rejected else ""
    print(format_filter_counts(summary, "pairs") + rejected_note)
