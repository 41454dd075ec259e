"""Run a plugin's sentence source on the training split. slt pairs --pairs filters the result."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import add_sign_dictionary_argument
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.sentences.source_runner import TABLE_FILE, write_source_pairs
from slt_fairseq.signs.dictionary.table import read_new_words


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="data directory, from slt prepare")
    add("--source", required=True, metavar="NAME", help="a source that a --plugin registers")
    add("--seed", type=int, default=1, metavar="N", help="of its rng (default: %(default)s)")
    add_sign_dictionary_argument(parser)
    add("--output", type=Path, required=True, metavar="DIR", help=f"directory for {TABLE_FILE}")


def run(args: argparse.Namespace) -> None:
    data = DataDirectory(args.data)
    new_words = read_new_words(args.sign_dictionary, data)
    pair_count = write_source_pairs(data, args.source, args.seed, args.output, new_words)
    print(f"{args.source} generated {pair_count:,} pairs ({args.output / TABLE_FILE})")
