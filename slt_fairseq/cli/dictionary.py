"""Add the isolated signs of a sign dictionary to a bank, and write the combined bank.

Give the result to slt pairs and fairseq-train as --bank.
"""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import add_sign_dictionary_argument, parse_positive_int
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.signs.dictionary.builder import load_dictionary, write_combined_bank
from slt_fairseq.signs.dictionary.stored import EMBEDDINGS_FILE, FEATURES_FILE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="data directory, from slt prepare, with its features")
    add_sign_dictionary_argument(parser, required=True)
    add("--bank", type=Path, required=True, help="directory from slt align")
    add("--output", type=Path, required=True, help="directory for the combined bank")
    add("--nj", type=parse_positive_int, default=1, help="processes that decode and track")
    add("--path", type=Path, help="the recogniser, for a translator that reads its embeddings")
    add("--cpu", action="store_true", help="run the recogniser on the CPU")


def check_inputs(args: argparse.Namespace) -> None:
    load_dictionary(args.sign_dictionary, DataDirectory(args.data))


def run(args: argparse.Namespace) -> None:
    data = DataDirectory(args.data)
    write_combined_bank(data, args.sign_dictionary, args.bank, args.output, args.nj)
    if args.path:
        from slt_fairseq.inference.embedding import embed_store

        paths = args.output / FEATURES_FILE, args.output / EMBEDDINGS_FILE
        embed_store(args.path, args.data, *paths, args.cpu)
