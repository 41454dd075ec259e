"""Normalise monolingual text, filter it, and keep the sentences closest to the corpus's domain."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import (
    parse_fraction,
    parse_positive_float,
    parse_positive_int,
)
from slt_fairseq.cli.counts import format_filter_counts
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.files import check_input_not_overwritten
from slt_fairseq.sentences.monolingual import (
    DEFAULT_AMOUNT,
    DEFAULT_MAX_OOV,
    KEPT_FILE,
    SUMMARY,
    SentenceFilter,
    select_sentences,
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare")
    parser.add_argument(
        "--monolingual", type=Path, required=True, metavar="FILE", help="one sentence a line, UTF-8"
    )
    parser.add_argument(
        "--output", type=Path, required=True, metavar="DIR", help="directory for the kept sentences"
    )
    parser.add_argument(
        "--amount",
        type=parse_positive_float,
        default=DEFAULT_AMOUNT,
        metavar="X",
        help="keep up to X sentences for each training clip (default: %(default)g)",
    )
    parser.add_argument(
        "--max-oov",
        type=parse_fraction,
        default=DEFAULT_MAX_OOV,
        metavar="SHARE",
        help="maximum fraction of a sentence's words that train may lack (default: %(default)g)",
    )
    for name, extreme in ("min", "shortest"), ("max", "longest"):
        parser.add_argument(
            f"--{name}-words",
            type=parse_positive_int,
            metavar="N",
            help=f"characters in an unspaced language (default: the {extreme} training sentence)",
        )


def run(args: argparse.Namespace) -> None:
    check_input_not_overwritten(args.monolingual, args.output / KEPT_FILE, args.output / SUMMARY)
    sentence_filter = SentenceFilter(
        DataDirectory(args.data), args.max_oov, args.min_words, args.max_words
    )
    summary = select_sentences(args.monolingual, sentence_filter, args.amount, args.output)
    print(format_filter_counts(summary, "sentences"))
