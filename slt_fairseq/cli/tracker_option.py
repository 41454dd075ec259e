"""`--tracker`, for the commands that track poses."""

import argparse

from slt_fairseq.pose.trackers.mediapipe_tasks import TASK_VARIABLE
from slt_fairseq.pose.trackers.registry import DEFAULT_TRACKER, TRACKERS


def add_tracker_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tracker",
        choices=TRACKERS,
        default=DEFAULT_TRACKER,
        help=f"the pose tracker (%(default)s); mediapipe runs the file in {TASK_VARIABLE}, and "
        "reports usage metrics to Google",
    )
