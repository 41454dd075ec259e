"""Average the weights of checkpoints from one training run."""

import argparse
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", type=Path, nargs="+", metavar="CHECKPOINT")
    parser.add_argument("--output", type=Path, required=True, help="checkpoint to write")


def run(args: argparse.Namespace) -> None:
    from slt_fairseq.inference.averaging import average_checkpoints  # loads fairseq

    average_checkpoints(args.inputs, args.output)
    print(f"averaged {len(args.inputs)} checkpoints into {args.output}")
