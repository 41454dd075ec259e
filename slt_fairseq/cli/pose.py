"""Track the signer in one video, and write a .pose file."""

import argparse
import re
from pathlib import Path

from slt_fairseq.cli.arguments import parse_positive_float
from slt_fairseq.cli.tracker_option import add_tracker_argument
from slt_fairseq.corpus.box import parse_box
from slt_fairseq.errors import SltError
from slt_fairseq.files import check_input_not_overwritten
from slt_fairseq.media.opening import DEFAULT_FPS, open_video
from slt_fairseq.pose.trackers.registry import create_tracker


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # Parse names such as How2Sign's -d5dN54tH2E.mp4 as values, as argparse does with -1.
    parser._negative_number_matcher = re.compile(r"-(?!-[a-z-]+(=|$))")
    parser.add_argument("video", type=Path, help="a video file or a directory of frames")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.pose")
    parser.add_argument(
        "--overlay",
        type=Path,
        metavar="FILE.mp4",
        help="also draw the skeleton over the video: the signer's left orange, the right blue",
    )
    parser.add_argument("--start", type=float, metavar="S", help="seconds into the video")
    parser.add_argument("--end", type=float, metavar="S")
    parser.add_argument(
        "--source-fps",
        type=parse_positive_float,
        metavar="N",
        help="frames per second of a directory (default: 25)",
    )
    parser.add_argument(
        "--mirrored", action="store_true", help="the video is a mirror image, as from a selfie"
    )
    parser.add_argument(
        "--box", metavar="X,Y,W,H", help="the signer's box in pixels (default: found automatically)"
    )
    add_tracker_argument(parser)


def run(args: argparse.Namespace) -> None:
    from slt_fairseq.media.pose_extraction import extract_pose

    video = open_video(args.video, args.source_fps or DEFAULT_FPS)
    if args.source_fps and video.kind == "video":
        raise SltError(f"--source-fps is for frame directories; {args.video} has its own rate")
    outputs = (("--output", args.output, ".pose"), ("--overlay", args.overlay, ".mp4"))
    for option, path, suffix in outputs:
        if path:
            check_input_not_overwritten(args.video, path)  # which slt may have written
            if path.suffix.lower() != suffix:
                raise SltError(f"{option} must name a file that ends in {suffix}, not {path}")
    if args.box is not None:
        video = video.select_box(parse_box(args.box))
    segment, tracker = video.select_segment(args.start, args.end), create_tracker(args.tracker)
    extract_pose(segment, tracker, args.output, args.overlay, mirrored=args.mirrored)
