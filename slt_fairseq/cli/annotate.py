"""Write a bank's alignments in seconds: an ELAN file for each media file, or one CTM file."""

import argparse
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import format_truncated_list
from slt_fairseq.export.annotations import write_annotations


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, help="data directory, from slt prepare or slt discover")
    parser.add_argument(
        "--bank",
        type=Path,
        help="directory from slt align (default: the signs that slt discover spotted)",
    )
    parser.add_argument("--output", type=Path, required=True, help="directory for the files")
    parser.add_argument("--format", choices=("eaf", "ctm"), default="eaf", help="(%(default)s)")


def run(args: argparse.Namespace) -> None:
    summary = write_annotations(DataDirectory(args.data), args.bank, args.output, args.format)
    counts = (
        f"{summary.sign_count:,} signs in {summary.aligned_clip_count:,} of "
        f"{summary.clip_count:,} training clips"
    )
    if args.format == "ctm":
        print(f"{counts}: {args.output / summary.written_names[0]}")
    else:
        print(f"{counts}; wrote {len(summary.written_names):,} ELAN files in {args.output}")
    if summary.skipped_names:
        print(
            "warning: these were edited or come from elsewhere, and stay as they are: "
            f"{format_truncated_list(summary.skipped_names)}; move them away to get new ones"
        )
