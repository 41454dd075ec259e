"""Measure the error of a bank's sign boundaries against the true ones, in frames."""

import argparse
from pathlib import Path

from slt_fairseq.signs.bank import read_signs
from slt_fairseq.signs.boundary_errors import compute_boundary_errors


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--bank", type=Path, required=True, help="directory from slt align")
    parser.add_argument(
        "--truth", type=Path, required=True, help="table with id, gloss, start and end"
    )


def run(args: argparse.Namespace) -> None:
    errors = compute_boundary_errors(read_signs(args.bank), args.truth)
    print(
        f"mean error over {errors['boundaries']:,} sign boundaries, in frames: "
        f"cuts {errors['cut_error']:.2f} (equal parts would give {errors['even_cut_error']:.2f}), "
        f"starts and ends {errors['edge_error']:.2f}; mean IoU {errors['iou']:.3f}"
    )
