"""Tracks one video into a `.pose` file, for `slt pose`."""

import logging
from pathlib import Path

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.media.overlay import write_overlay
from slt_fairseq.media.video import Video
from slt_fairseq.pose.detection_rates import compute_detection_rates
from slt_fairseq.pose.pose_file import write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.pose.signer_choice import ARM_INDICES, compute_signing_score
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.progress import track_progress

logger = logging.getLogger(__name__)

MIN_REST_SECONDS = 1.0
MAX_REST_SCORE = 0.02  # of `compute_signing_score`


def extract_pose(
    video: Video,
    tracker: Tracker,
    output_path: Path,
    overlay_path: Path | None = None,
    *,
    mirrored: bool = False,
) -> None:
    """Write the landmarks, and optionally a video that shows them. Log the detection rates."""
    tracker.prepare()  # its messages precede the progress bar
    with track_progress("tracking", video.estimate_frame_count(), "frame") as bar:
        track = video.track_pose(tracker, mirrored=mirrored, on_frame=bar.update)
    rates = compute_detection_rates(track.to_landmarks().points)
    if not rates["body"]:
        raise SltError(
            f"no signer was found in {video.name}; the video must be upright and show the head "
            "and shoulders"
        )
    write_pose(output_path, track)
    frame_count = len(track.data)
    summary = ", ".join(f"{name.replace('_', ' ')} {rate:.0%}" for name, rate in rates.items())
    logger.info(
        f"{output_path}: {frame_count:,} frames at {track.fps:.4g} frames/s; found {summary}"
    )
    _log_signer(video, track)
    if overlay_path:
        with track_progress("drawing", frame_count, "frame") as bar:
            write_overlay(overlay_path, video.iterate_frames(mirrored=mirrored), track, bar.update)
        logger.info(f"{overlay_path}: the signer's left is orange, the right blue")


def _log_signer(video: Video, track: PoseTrack) -> None:
    """Log whom the detection rates describe."""
    crops = video.find_crops()
    if any(crop.box for crop in crops):
        parts = [
            (f"the box {crop.box}" if crop.box else "the whole frame")
            + (f" from {crop.start:.1f} s" if crop.start else "")
            for crop in crops
        ]
        logger.info(f"tracked the person in {format_truncated_list(parts)} (x,y,width,height)")
    arms = track.to_landmarks().points[:, ARM_INDICES]
    is_long_enough = len(arms) >= MIN_REST_SECONDS * track.fps
    if is_long_enough and compute_signing_score(arms, 1 / track.fps) <= MAX_REST_SCORE:
        logger.warning(
            f"the person tracked in {video.name} does not sign: the hands are at rest; if the "
            "signer is someone else, give --box"
        )
