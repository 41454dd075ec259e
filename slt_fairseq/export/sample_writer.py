"""Writes one sample in one of the formats."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.media_paths import SIMULATED_MARKER, is_video_or_frames
from slt_fairseq.errors import SltError
from slt_fairseq.export.inputs import ExportInputs
from slt_fairseq.export.poses import stitch_landmarks
from slt_fairseq.export.samples import ExportSample
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.files import compute_stat_key, serialize_npy, write_atomically
from slt_fairseq.media.opening import is_container, open_recording
from slt_fairseq.pose.trackers.registry import get_landmark_layout
from slt_fairseq.signs.bank import SUMMARY
from slt_fairseq.signs.dictionary.stored import extend_store

SUFFIX_BY_FORMAT = {"mp4": ".mp4", "frames": "", "pose": ".pose", "npy": ".npy"}


@dataclass(frozen=True)
class SampleWriter:
    format: str
    data: DataDirectory
    fps: float  # of the spans, and of the files
    tracker: str  # empty unless landmarks are written
    bank_directory: Path

    @classmethod
    def from_inputs(
        cls, inputs: ExportInputs, clips: list[Clip], requested_format: str | None
    ) -> Self:
        """Return a writer for `requested_format`, or for the default format of the features."""
        settings, data = inputs.store.settings, inputs.data
        tracker = get_landmark_layout(settings)
        formats = []
        if settings["kind"] != "rgb":
            formats += ["pose", "npy"] if tracker == "holistic" else ["npy"]
        non_videos = [clip for clip in clips if not is_video_or_frames(clip.media, clip.part)]
        formats += [] if non_videos else ["mp4", "frames"]
        sample_format = requested_format or formats[0]
        is_video = sample_format in ("mp4", "frames")
        if sample_format not in formats:
            if is_video:
                cause = f"needs videos or frames, and {non_videos[0].media} is neither"
            else:
                feature_kind = tracker or settings["kind"]
                cause = f"does not suit the {feature_kind} features in {inputs.store.path}"
            raise SltError(f"--format {sample_format} {cause}; choose {' or '.join(formats)}")
        fps = settings.get("fps", data.footage.fps)
        return cls(sample_format, data, fps, "" if is_video else tracker, inputs.bank_directory)

    @property
    def suffix(self) -> str:
        return SIMULATED_MARKER * self.data.simulated + SUFFIX_BY_FORMAT[self.format]

    def write_sample(self, sample: ExportSample, path: Path) -> None:
        if self.format == "npy":
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(serialize_npy(self._build_array(sample)))
        elif self.format == "pose":
            from slt_fairseq.pose.pose_file import write_pose

            write_pose(path, stitch_landmarks(sample, self.data, self.tracker, self.fps))
        else:
            from slt_fairseq.export.frames import stitch_frames, write_frames
            from slt_fairseq.media.video_writer import write_video

            frames = stitch_frames(sample, self.fps, self.data.footage.fps)
            if self.format == "mp4":
                write_video(path, frames, self.fps)
            else:
                write_frames(path, frames)

    def _build_array(self, sample: ExportSample) -> np.ndarray:
        """Return (T, 543, 4) or (T, 133, 3) keypoints, or imported features in their own shape."""
        if self.tracker:
            points = stitch_landmarks(sample, self.data, self.tracker, self.fps).data
            return points if self.tracker == "holistic" else points[..., [0, 1, 3]]
        path = self.data.get_store_path("train")
        stat_key = compute_stat_key(path) + compute_stat_key(self.bank_directory / SUMMARY)
        store, indices = _open_store(path, self.bank_directory, stat_key)
        rows = store.read_spans(
            np.array([(indices[span.clip.id], span.start, span.end) for span in sample.spans])
        )
        clip = sample.spans[0].clip
        if not is_container(clip.media, clip.part):  # the store has flattened each frame
            return rows.reshape(-1, *open_recording(Path(clip.media)).frame_shape)
        return rows


@lru_cache(1)
def _open_store(path: Path, bank_directory: Path, stat_key: str) -> tuple[FeatureStore, dict[str, int]]:
    """Return the store and its clip indices by id. `stat_key` invalidates the cache."""
    store = extend_store(FeatureStore(path), bank_directory)
    return store, {clip_id: index for index, clip_id in enumerate(store.ids)}
