"""Make new gloss-sentence pairs from the training set, by swapping words and their glosses.

Give the result to slt pairs --recombined, which filters it.
"""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import add_sign_dictionary_argument, parse_positive_float
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.sentences.recombination import (
    RECOMBINED_PAIRS_FILENAME,
    SUBSTITUTES_FILENAME,
    write_recombined_pairs,
)
from slt_fairseq.signs.dictionary.table import read_new_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare")
    parser.add_argument(
        "--output",
        type=Path,
        required=True,
        help=f"directory for {RECOMBINED_PAIRS_FILENAME} and {SUBSTITUTES_FILENAME}",
    )
    parser.add_argument(
        "--amount", type=parse_positive_float, default=4, help="maximum pairs per training clip (4)"
    )
    parser.add_argument("--seed", type=int, default=1, help="seed of the substitutions")
    add_sign_dictionary_argument(parser)


def run(args: argparse.Namespace) -> None:
    data = DataDirectory(args.data)
    new_words = read_new_words(args.sign_dictionary, data)
    counts = write_recombined_pairs(data, args.amount, args.seed, args.output, new_words)
    print(f"made {counts.pair_count:,} pairs; {counts.word_count:,} words have substitutes")
