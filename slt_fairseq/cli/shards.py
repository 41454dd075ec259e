"""The options that select one shard of a command's work, named as in fairseq-generate."""

import argparse

from slt_fairseq.cli.arguments import parse_positive_int
from slt_fairseq.errors import SltError


def add_shard_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--num-shards",
        type=parse_positive_int,
        help="process one of this many shards; the same command without it then merges them",
    )
    parser.add_argument("--shard-id", type=int, help="the shard's index, from 0")


def get_shard_slice(args: argparse.Namespace) -> slice | None:
    """Return the slice that selects the shard's work items, or None for all of them."""
    if args.num_shards is None and args.shard_id is None:
        return None
    if args.shard_id not in range(args.num_shards or 0):
        raise SltError("give both --num-shards N and a --shard-id from 0 to N - 1")
    return slice(args.shard_id, None, args.num_shards)
