"""Write a method's synthetic samples as files, with tables of their labels and their sources.

Run it again to resume, or with a higher --count to add samples.
"""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import parse_positive_int
from slt_fairseq.export.exporter import export_samples
from slt_fairseq.export.sample_writer import SUFFIX_BY_FORMAT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--workdir", type=Path, required=True, help="a recipe's workdir, run through stage 6")
    add("--method", required=True, help="the recipe's --method, such as stitch or best")
    add("--tag", default="", help="the recipe's --tag, if it had one")
    add("--count", type=parse_positive_int, required=True, help="how many samples")
    add("--output", type=Path, required=True, help="directory to write")
    add(
        "--format",
        choices=SUFFIX_BY_FORMAT,
        help="default: mp4 for rgb features, pose for Holistic's landmarks, and otherwise npy",
    )
    add("--seed", type=int, default=1, help="default: %(default)s")
    add("--nj", type=parse_positive_int, default=1, help="processes that write")
    add("--dry-run", action="store_true", help="only print the estimated size")


def run(args: argparse.Namespace) -> None:
    table_path = export_samples(
        args.workdir,
        args.output,
        method=args.method,
        tag=args.tag,
        count=args.count,
        sample_format=args.format,
        seed=args.seed,
        job_count=args.nj,
        dry_run=args.dry_run,
    )
    if table_path:
        print(f"The samples are listed in {table_path}")
