"""Make a corpus of poses or videos with a simulated signer, and keep the true sign boundaries.

The sentences come from a small built-in language, or from your own table of gloss sequences.
"""

import argparse
from pathlib import Path

from slt_fairseq.cli.arguments import parse_positive_int
from slt_fairseq.errors import SltError
from slt_fairseq.simulator.corpus_writer import CORPUS_FILENAME
from slt_fairseq.simulator.signer import MAX_DIFFICULTY
from slt_fairseq.simulator.simulation import DEFAULT_COUNTS, SimulationOptions, simulate_corpus

DEFAULT_VIDEO_SIZE = 96
_TEXT_ONLY_OPTION_HELP = {
    "pairs": "further gloss-sentence pairs, with no clip",
    "monolingual": "further sentences, with no clip and no glosses",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", type=Path, required=True, metavar="DIR", help="corpus directory"
    )
    parser.add_argument(
        "--table",
        type=Path,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="simulate these tables: gloss, and optionally n_frames, id, signer, split and text",
    )
    parser.add_argument(
        "--lengths", type=Path, metavar="FILE", help="table of id and n_frames, for --table"
    )
    parser.add_argument(
        "--seed", type=int, default=SimulationOptions.seed, metavar="N", help="default: %(default)s"
    )
    parser.add_argument(
        "--signers",
        type=int,
        default=SimulationOptions.signer_count,
        metavar="N",
        help="how many signers share the clips that name none (default: %(default)s)",
    )
    parser.add_argument(
        "--difficulty",
        type=float,
        default=SimulationOptions.difficulty,
        metavar="X",
        help=f"scales accents, variation, jitter and hand dropout, from 0 to {MAX_DIFFICULTY:g} "
        "(default: %(default)s)",
    )
    video_group = parser.add_argument_group("video")
    video_group.add_argument("--video", action="store_true", help="write videos instead of poses")
    video_group.add_argument(
        "--video-size",
        type=int,
        metavar="N",
        help=f"width and height in pixels (default: {DEFAULT_VIDEO_SIZE})",
    )
    video_group.add_argument(
        "--nj",
        type=parse_positive_int,
        default=1,
        metavar="N",
        help="rendering processes (default: 1)",
    )
    language_group = parser.add_argument_group("without --table")
    for name, default_count in DEFAULT_COUNTS.items():
        description = _TEXT_ONLY_OPTION_HELP.get(name, f"{name} clips")
        language_group.add_argument(
            f"--{name}", type=int, metavar="N", help=f"{description} (default: {default_count})"
        )


def run(args: argparse.Namespace) -> None:
    if args.video_size is not None and not args.video:
        raise SltError("--video-size applies only to videos; add --video or drop it")
    video_size = DEFAULT_VIDEO_SIZE if args.video_size is None else args.video_size
    options = SimulationOptions(
        seed=args.seed,
        difficulty=args.difficulty,
        signer_count=args.signers,
        counts={
            name: count for name in DEFAULT_COUNTS if (count := getattr(args, name)) is not None
        },
        tables=args.table or (),
        lengths_table=args.lengths,
        video_size=video_size if args.video else None,
    )
    clip_count, frame_count = simulate_corpus(args.output, options, args.nj)
    print(f"Simulated {clip_count} clips, {frame_count} frames: {args.output / CORPUS_FILENAME}")
