"""Turn fairseq-generate's output into a table of id and text, in the manifest's order."""

import argparse
from pathlib import Path

from slt_fairseq.report.hypotheses import collect_hypotheses


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("generated", type=Path, metavar="FILE", help="its output")
    parser.add_argument("--manifest", type=Path, required=True, help="the split that was decoded")
    parser.add_argument("--output", type=Path, required=True, help="table to write")


def run(args: argparse.Namespace) -> None:
    collect_hypotheses(args.generated, args.manifest, args.output)
