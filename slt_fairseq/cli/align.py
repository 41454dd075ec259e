"""Align the training clips with their glosses, and write the sign bank."""

import argparse
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.signs.bank import UNALIGNED_FILE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="data directory, from slt prepare")
    add("--output", type=Path, required=True, help="directory for the bank")
    add(
        "--alignment",
        choices=("hmm", "no_blanks", "blanks"),
        help="hmm: an HMM with rest states, the default without --path. With the recogniser of "
        "--path, no_blanks: signs cover the whole clip; blanks: transitions lie between them",
    )
    add("--sign-boundaries", type=Path, help="for hmm: table of known id, gloss, start and end")
    add("--embeddings", type=Path, help="for hmm on RGB frames: directory from slt embed")
    add("--path", type=Path, help="for no_blanks and blanks: checkpoint of the recogniser")
    add("--cpu", action="store_true", help="use no GPU")


def check_inputs(args: argparse.Namespace) -> None:
    if args.sign_boundaries:
        from slt_fairseq.signs.boundary_table import read_known_signs

        read_known_signs(args.sign_boundaries, DataDirectory(args.data))


def run(args: argparse.Namespace) -> None:
    alignment = args.alignment or ("no_blanks" if args.path else "hmm")
    if (alignment == "hmm") == bool(args.path):
        raise SltError("--path goes with --alignment no_blanks or blanks, and only with those")
    if alignment == "hmm":
        from slt_fairseq.signs.hmm_bank import build_hmm_bank

        data = DataDirectory(args.data)
        summary = build_hmm_bank(data, args.output, args.sign_boundaries, args.embeddings)
    elif args.sign_boundaries or args.embeddings:
        raise SltError("--sign-boundaries and --embeddings go with --alignment hmm")
    else:
        from slt_fairseq.fairseq_patches.memory_tuning import tune_memory
        from slt_fairseq.inference.bank_builder import build_bank  # loads fairseq

        tune_memory()
        summary = build_bank(args.path, args.data, args.output, alignment, args.cpu)
    print(
        f"{summary['signs']:,} signs of {summary['glosses']:,} glosses "
        f"from {summary['clips']:,} clips; {summary['unaligned']:,} clips could not be aligned "
        f"({args.output / UNALIGNED_FILE})"
    )
    if summary.get("annotated_clips"):
        print(f"{summary['annotated_clips']:,} clips keep the boundaries of {args.sign_boundaries}")
    if summary["outliers"]:
        print(f"{summary['outliers']:,} further cuts are outliers, and are never drawn")
    if glosses := [each["gloss"] for each in summary.get("inconsistent_glosses", ())]:
        print(f"the cuts of these glosses disagree: {format_truncated_list(glosses, 8)}")
