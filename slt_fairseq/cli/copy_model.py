"""Copy the packed model that a recipe starts from, after checking that it can read the corpus."""

import argparse
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.files import copy_file
from slt_fairseq.inference.init_model_options import check_corpus_compatibility
from slt_fairseq.models.packed import HASHED_FILES, SETTINGS_FILE, PackedModel


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="directory of a packed model")
    parser.add_argument("--data", type=Path, required=True, help="data directory, from slt prepare")
    parser.add_argument("--output", type=Path, required=True, help="directory to write")


def run(args: argparse.Namespace) -> None:
    check_corpus_compatibility(PackedModel(args.model), DataDirectory(args.data))
    for name in (SETTINGS_FILE, *HASHED_FILES):
        copy_file(args.model / name, args.output / name)
