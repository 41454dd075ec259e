"""Stage 2: from the media of a data directory's clips to its feature stores."""

import logging
from collections.abc import Sequence
from itertools import chain

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.features.aspect_ratio import check_aspect_ratio
from slt_fairseq.features.clip_cache import shard_clips
from slt_fairseq.features.duplicates import check_duplicate_features
from slt_fairseq.features.rgb import compress_clips, write_rgb_stores
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.tracking import track_clips
from slt_fairseq.features.vectors import write_vector_stores
from slt_fairseq.media.opening import select_video_clips
from slt_fairseq.pose.processing import PoseSettings
from slt_fairseq.pose.trackers.registry import create_tracker

logger = logging.getLogger(__name__)

MAX_FPS, MAX_FRAME_SIZE = 120, 2048


def extract_features(
    data: DataDirectory,
    splits: Sequence[str],
    *,
    fps: float | None,
    landmarks: Sequence[str],
    frame_size: int,
    tracker_name: str,
    job_count: int,
    shard: slice | None = None,
) -> None:
    """Write the stores of `splits`, and log their sizes. `fps` defaults to the corpus's.

    A `shard` only fills the cache with its clips. The unsharded run then reports all failures.
    """
    if data.feats == "gloss":
        raise SltError(f"{data.path} was prepared with --feats gloss, which needs no features")
    fps = float(fps or data.footage.fps)
    if fps > MAX_FPS or frame_size > MAX_FRAME_SIZE:
        raise SltError(f"the limits are --fps {MAX_FPS} and --frame-size {MAX_FRAME_SIZE}")
    check_aspect_ratio(data)
    clips_by_split = {split: data.read_clips(split) for split in splits}
    tracker = create_tracker(tracker_name)
    if shard:
        clips = shard_clips(select_video_clips(chain(*clips_by_split.values())), shard)
        if data.feats == "rgb":
            compress_clips(data, clips, fps, frame_size, job_count)
        elif data.feats == "pose":
            track_clips(clips, data.footage, data.features, job_count, tracker)
        return
    if data.feats == "rgb":
        write_rgb_stores(data, clips_by_split, fps, frame_size, job_count)
    else:
        pose_settings = PoseSettings(fps, tuple(landmarks))
        write_vector_stores(data, clips_by_split, pose_settings, job_count, tracker)
    for split in clips_by_split:
        store = FeatureStore(data.get_store_path(split))
        shape = " x ".join(map(str, store.blank_row.shape[1:]))
        size = store.path.stat().st_size / 1e6
        logger.info(f"{split}: {store.n_frames.sum():,} frames of {shape} values, {size:,.1f} MB")
    for note in check_duplicate_features(data):
        logger.info(note)
