"""Write a recogniser's sign embeddings to stores, for translators to read with --embeddings."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import add_checkpoint_arguments
from slt_fairseq.cli.shards import add_shard_arguments, get_shard_slice
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.fairseq_patches.memory_tuning import tune_memory
from slt_fairseq.inference.embedding import write_embeddings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_arguments(parser, "the recogniser")
    parser.add_argument("--output", type=Path, required=True, help="directory for the stores")
    parser.add_argument("--splits", nargs="+", default=SPLITS, help="manifests to embed")
    add_shard_arguments(parser)


def run(args: argparse.Namespace) -> None:
    tune_memory()
    write_embeddings(
        args.path, args.data, args.splits, args.output, args.cpu, get_shard_slice(args)
    )
