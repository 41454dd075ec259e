"""Gloss monolingual sentences with a text-to-gloss model. If interrupted, run it again."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import add_checkpoint_arguments, parse_positive_int
from slt_fairseq.cli.shards import add_shard_arguments, get_shard_slice
from slt_fairseq.fairseq_patches.memory_tuning import tune_memory


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser, "the text-to-gloss model")
    parser.add_argument("--sentences", type=Path, required=True, help="directory from slt select")
    parser.add_argument("--output", type=Path, required=True, help="table to write, for slt pairs")
    parser.add_argument(
        "--beam", type=parse_positive_int, default=3, help="beam size (%(default)s)"
    )
    add_shard_arguments(parser)


def run(args: argparse.Namespace) -> None:
    from slt_fairseq.inference.backtranslation import back_translate_sentences  # loads fairseq

    tune_memory()
    sentence_count = back_translate_sentences(
        args.path,
        args.data,
        args.sentences,
        args.output,
        args.beam,
        args.cpu,
        get_shard_slice(args),
    )
    print(f"glossed {sentence_count:,} sentences")
