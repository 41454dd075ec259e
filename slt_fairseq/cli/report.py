"""Score every experiment in a recipe's workdir, and compare them in exp/RESULTS.md.

exp/report.html shows the same and more, and embeds text and footage of the corpus.
"""

import argparse
from pathlib import Path

from slt_fairseq.report.cache import update_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workdir", type=Path, required=True, help="holds data/ and exp/")
    parser.add_argument(
        "--reuse", action="store_true", help="only print the last results, if no file has changed"
    )


def run(args: argparse.Namespace) -> None:
    report = update_report(args.workdir, reuse=args.reuse)
    print(report.markdown)
    if report.html_path:
        print(f"With charts, outputs and samples: {report.html_path}")
