"""Pose and imported features: one vector per frame, from videos, keypoints or feature arrays."""

import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.features.failures import raise_on_failures
from slt_fairseq.features.store_writer import StoreWriter
from slt_fairseq.features.tracking import load_landmarks, track_clips
from slt_fairseq.media.containers import ContainerCache
from slt_fairseq.media.opening import format_clip_name, open_recording, select_video_clips
from slt_fairseq.media.recording import check_frame_count
from slt_fairseq.pose.detection_rates import ClipDetectionRates, write_detection_rates
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.processing import PoseSettings, compute_pose_features, compute_retained_points
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.pose.trackers.registry import build_tracker_settings
from slt_fairseq.progress import track_progress

logger = logging.getLogger(__name__)

FeatureType = str | tuple[int, ...]  # the source layout of landmarks, or the shape of a frame


def write_vector_stores(
    data: DataDirectory,
    splits: Mapping[str, Sequence[Clip]],
    pose_settings: PoseSettings,
    job_count: int,
    tracker: Tracker,
) -> None:
    """Write each split's store. Landmarks become pose features; other arrays are copied."""
    entries = [(clip, split) for split, clips in splits.items() for clip in clips]
    video_clips = select_video_clips(clip for clip, _ in entries)
    if video_clips and data.feats != "pose":
        raise video_clips[0].build_error(
            "is not a .npy array or other features; for video, give --feats pose"
        )
    cache_paths, failures = track_clips(
        video_clips, data.footage, data.features, job_count, tracker
    )

    writers = {split: StoreWriter(data.get_store_path(split)) for split in splits}
    clips_by_type: dict[FeatureType, list[Clip]] = {}
    rates = {}
    with ContainerCache() as containers, track_progress("storing", len(entries), "clip") as bar:
        # Sorted by file, so that each container is loaded once.
        for clip, split in sorted(entries, key=lambda entry: entry[0].media):
            bar.update(1)
            if clip in failures:
                continue
            try:
                values, feature_type = _read_clip(clip, data, cache_paths.get(clip), containers)
                if isinstance(values, Landmarks):
                    retained = compute_retained_points(values, data.footage)
                    rates[clip] = ClipDetectionRates.from_points(clip.id, split, retained)
                    count = (
                        len(values.points) * pose_settings.fps / (values.fps or data.footage.fps)
                    )
                    check_frame_count(format_clip_name(clip), round(count), pose_settings.fps)
                    values = compute_pose_features(values, data.footage, pose_settings)
            except SltError as error:
                failures[clip] = str(error)
                continue
            clips_by_type.setdefault(feature_type, []).append(clip)
            writers[split].add_clip(clip.id, values)

    majority_type = max(clips_by_type, key=lambda key: len(clips_by_type[key]), default="")
    for feature_type, clips in clips_by_type.items():
        if feature_type != majority_type:
            actual, expected = map(_format_feature_type, (feature_type, majority_type))
            cause = f"has {actual}, but most clips have {expected}"
            failures |= {clip: str(clip.build_error(cause)) for clip in clips}
    raise_on_failures(data.features, failures)

    if isinstance(majority_type, tuple):
        settings = {"kind": "imported", "dim": math.prod(majority_type), "stride": 1}
    else:
        logger.info(write_detection_rates(data.features, [rates[clip] for clip, _ in entries]))
        if not any(clip_rates.body for clip_rates in rates.values()):
            raise SltError("no signer was found in any clip; both shoulders must be in view")
        settings = {**pose_settings.to_feature_settings(majority_type), "tracker_version": None}
        if video_clips:
            is_only_source = len(video_clips) == len(entries)
            settings |= build_tracker_settings(tracker, is_only_source=is_only_source)
    no_signer = {clip_rates.id for clip_rates in rates.values() if not clip_rates.body}
    for split, writer in writers.items():
        writer.write([clip.id for clip in splits[split]], settings, no_signer)


def _read_clip(
    clip: Clip, data: DataDirectory, cache_path: Path | None, containers: ContainerCache
) -> tuple[Landmarks | np.ndarray, FeatureType]:
    """Return the clip's landmarks or (T, dim) features. A tracked clip has a `cache_path`."""
    if cache_path:
        landmarks = load_landmarks(cache_path)
    else:
        recording = open_recording(clip, data.footage.fps, containers)
        if data.feats != "pose" and not recording.has_keypoints:
            return recording.read_features(), recording.frame_shape
        landmarks = recording.read_landmarks()
    return landmarks, landmarks.source_layout


def _format_feature_type(feature_type: FeatureType) -> str:
    if isinstance(feature_type, tuple):
        return f"the frame shape {feature_type}"
    return f"{feature_type} landmarks"
