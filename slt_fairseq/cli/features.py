"""Track, compress or import each clip's media into the HDF5 stores of a data directory."""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import parse_positive_float, parse_positive_int
from slt_fairseq.cli.shards import add_shard_arguments, get_shard_slice
from slt_fairseq.cli.tracker_option import add_tracker_argument
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.features.extraction import extract_features
from slt_fairseq.pose.layout import DEFAULT_SUBSETS, SUBSETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="data directory, from slt prepare")
    add("--splits", nargs="+", default=SPLITS, help="the splits to process")
    add("--nj", type=parse_positive_int, default=1, help="processes that decode and track")
    add(
        "--fps",
        type=parse_positive_float,
        help="rate of poses and RGB frames (the corpus's, or 25)",
    )
    add(
        "--landmarks",
        nargs="+",
        choices=SUBSETS,
        default=DEFAULT_SUBSETS,
        help=f"the points of pose features ({' '.join(DEFAULT_SUBSETS)})",
    )
    add(
        "--frame-size",
        type=parse_positive_int,
        default=256,
        help="side of RGB frames (%(default)s)",
    )
    add_tracker_argument(parser)
    add_shard_arguments(parser)


def run(args: argparse.Namespace) -> None:
    extract_features(
        DataDirectory(args.data),
        args.splits,
        fps=args.fps,
        landmarks=args.landmarks,
        frame_size=args.frame_size,
        tracker_name=args.tracker,
        job_count=args.nj,
        shard=get_shard_slice(args),
    )
