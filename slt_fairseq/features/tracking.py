"""Tracks a corpus's videos into a cache of landmarks."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.features.clip_cache import ClipCache, ClipJob
from slt_fairseq.files import FileFormat, write_atomically
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.layout import HOLISTIC
from slt_fairseq.pose.trackers.base import Tracker

LANDMARKS_FORMAT = FileFormat("landmarks", 1)
LANDMARKS_DIRECTORY = "landmarks"
# Changing this text invalidates the landmarks that earlier releases cached.
_CACHE_KEY_PREFIX = f"Format(name='landmarks', version={LANDMARKS_FORMAT.version})"


def track_clips(
    clips: Sequence[Clip],
    footage: VideoMetadata,
    features_directory: Path,
    job_count: int,
    tracker: Tracker,
) -> tuple[dict[Clip, Path], dict[Clip, str]]:
    """Return the path of each clip's cached landmarks, and each failed clip's error."""
    cache = ClipCache(
        features_directory / LANDMARKS_DIRECTORY,
        footage,
        f"{_CACHE_KEY_PREFIX} {tracker.version}",
        tracker.prepare,
    )
    return cache.populate(partial(_track_clip, tracker), clips, job_count, "tracking")


def load_landmarks(path: Path) -> Landmarks:
    with np.load(path) as stored:
        return Landmarks(stored["points"], float(stored["fps"]), HOLISTIC, is_unmirrored=True)


def _track_clip(tracker: Tracker, job: ClipJob) -> None:
    landmarks = job.open_video().read_landmarks(tracker, mirrored=job.footage.mirrored)
    with write_atomically(job.output) as temporary, temporary.open("wb") as file:
        np.savez(
            file,
            points=landmarks.points,
            fps=np.array(landmarks.fps),
            **LANDMARKS_FORMAT.version_header,
        )
