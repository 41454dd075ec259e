"""Discover glosses from the translations, and write a data directory that has them."""

import argparse
from pathlib import Path

from slt_fairseq.discovery.runner import discover_glosses


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="data directory, from slt prepare, with its feature stores")
    add("--output", type=Path, required=True, help="data directory to write")
    add("--seed", type=int, default=1, help="random seed (%(default)s)")
    add("--ignore-given", action="store_true", help="replace the glosses of the corpus")
    add("--sign-boundaries", type=Path, help="table of known signs, whose glosses are adopted")
    add("--cpu", action="store_true", help="use no GPU")


def run(args: argparse.Namespace) -> None:
    seed = args.seed % 2**32  # numpy takes no negative seed
    summary = discover_glosses(
        args.data, args.output, seed, args.ignore_given, args.cpu, args.sign_boundaries
    )
    print(summary.reason)
