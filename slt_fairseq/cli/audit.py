"""Measure how close synthetic glosses and sentences come to dev and test, beside the real train.

Closeness is the best sentence-level BLEU-4, over all pairs.
"""

import argparse
import textwrap
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.report.audits import LEGEND, format_audit_table
from slt_fairseq.sentences.audit import CLOSEST_MATCHES_FILE, SUMMARY, audit_directories


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="data directory, from slt prepare")
    add("--synthetic", type=Path, metavar="DIR", help="directory from slt pairs")
    add("--paraphrases", type=Path, metavar="DIR", help="directory from slt paraphrases")
    add(
        "--output",
        type=Path,
        required=True,
        metavar="DIR",
        help=f"for {SUMMARY} and {CLOSEST_MATCHES_FILE}",
    )


def run(args: argparse.Namespace) -> None:
    if not (args.synthetic or args.paraphrases):
        raise SltError("there is nothing to audit; give --synthetic, --paraphrases or both")
    result = audit_directories(DataDirectory(args.data), args.synthetic, args.paraphrases)
    result.write(args.output)
    print(format_audit_table(result.pools), textwrap.fill(LEGEND, 100), sep="\n")
    print(f"The closest pairs: {args.output / CLOSEST_MATCHES_FILE}")
