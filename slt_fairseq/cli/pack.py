"""Pack a translator into one relocatable directory: weights, vocabularies, settings and model card.

Usage: slt pack --data DIR --path CHECKPOINT --output DIR [-- fairseq-generate's flags]
"""

import argparse
from pathlib import Path

from slt_fairseq.models.packed import MODEL_CARD_FILE
from slt_fairseq.models.settings import WEIGHTS_FILE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, help="data directory, from slt prepare")
    add("--path", type=Path, required=True, help="checkpoint of the translator")
    add("--output", type=Path, required=True, help="directory to write")
    add("--recognizer", type=Path, help="checkpoint of the recogniser whose output it reads")
    add(
        "--scored",
        type=Path,
        metavar="DIR",
        help="the experiment's directory, with dev/hyp.tsv, test/hyp.tsv and any experiment.json",
    )
    add("--method", default="", help="for the model card (default: from experiment.json)")
    add("--parent", type=Path, metavar="DIR", help="the packed model that training started from")
    add("flags", nargs="*", help="after --, the decoding flags, such as --beam 3")


def run(args: argparse.Namespace) -> None:
    from slt_fairseq.inference.packing import pack_model  # loads torch

    pack_model(
        args.data,
        args.path,
        args.output,
        recognizer_checkpoint=args.recognizer,
        experiment_directory=args.scored,
        method=args.method,
        parent_directory=args.parent,
        decoding_flags=args.flags,
    )
    megabytes = (args.output / WEIGHTS_FILE).stat().st_size / 1e6
    print(f"{megabytes:,.1f} MB of weights; see {MODEL_CARD_FILE} there")
