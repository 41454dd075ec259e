"""Reads a recording as a packed model's input, with the functions that stage 2 uses."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.errors import SltError
from slt_fairseq.features.rgb import compute_rgb_features
from slt_fairseq.inference import pauses
from slt_fairseq.inference.pauses import ACTIVITY_FPS, MotionActivity
from slt_fairseq.inference.segmentation import Scan
from slt_fairseq.media.arrays import ArrayRecording
from slt_fairseq.media.opening import ARRAY_NAME, is_container, open_recording, open_video
from slt_fairseq.media.recording import TIMESTAMP_TOLERANCE, Recording
from slt_fairseq.media.video import Video
from slt_fairseq.models.packed import PackedModel, find_feature_mismatches
from slt_fairseq.models.settings import FootageSettings
from slt_fairseq.pose.detection_rates import compute_detection_rates
from slt_fairseq.pose.keypoints import SUPPORTED_SHAPES_TEXT
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.processing import PoseSettings, compute_pose_features
from slt_fairseq.pose.trackers.registry import create_tracker, get_landmark_layout, restore_tracker

SCAN_CHUNK_SECONDS = 60  # of a long recording that are read at once
POSE_BLOCK_SECONDS = 2  # of a scan that are normalised together, since the signer may move
TRACKER_PROBE_FRAME_COUNT = 4
NORMALIZED_FRAME_SIZE = "normalized"  # stored as the frame size of coordinates in [0, 1]
_EXPECTED_INPUT_DESCRIPTIONS = {
    "rgb": "RGB frames; give a video or a directory of frames",
    "imported": "imported features, whose extractor is not part of it; give that extractor's "
    "output as a .npy array",
    "pose": "poses; give a video, a directory of frames, a .pose file or a .npy array of keypoints",
}


class ModelInputReader:
    """Opens `source`, and raises `SltError` unless `model` can read it. Times are in seconds."""

    def __init__(
        self,
        source: Path | np.ndarray,
        model: PackedModel,
        *,
        source_fps: float | None = None,
        y_scale: float | None = None,
        box: Box | None = None,
        mirrored: bool = False,
    ) -> None:
        corpus = model.settings.footage
        assert corpus, "only a model that reads glosses has no footage settings"
        self._settings, self._is_trackable = model.feature_settings, corpus.trackable
        self._feats: str = self._settings["kind"]
        self.max_seconds: float = corpus.max_seconds  # the model's longest input
        recording = _open_source(source, self._feats, source_fps or corpus.fps)
        if box and self._feats == "imported":
            raise recording.build_error("holds imported features, to which a box does not apply")
        self.recording = recording = recording.select_box(box)

        if self._feats == "pose":
            y_scale = y_scale or _get_default_y_scale(recording, corpus)
        self.footage = VideoMetadata(source_fps or corpus.fps, y_scale or 1.0, mirrored)
        self._tracked: tuple[float, Landmarks] | None = None  # a scan's start and its landmarks
        self._tracker = restore_tracker(self._settings) if recording.has_frames else None
        if self._feats == "pose":
            self._pose_settings = PoseSettings.from_feature_settings(self._settings)
            self._check_poses()
        elif self._feats == "imported":
            self._check_features(corpus.fps)

    def read_segment_features(
        self, start: float, end: float | None, activity: MotionActivity | None = None
    ) -> np.ndarray | None:
        """Return the model's (T, ...) input for a segment, or None if it shows no signer.

        For a segment within the last scan, pass its `activity`, so that nothing is tracked again.
        """
        segment, mirrored = self.recording.select_segment(start, end), self.footage.mirrored
        values: Landmarks | np.ndarray | None
        if activity and self._tracked:
            values = _select_landmarks(*self._tracked, segment.fps, start, end)
        else:
            values = None if self._feats == "rgb" else self._read_values(segment)
        if not pauses.has_active_signer(activity or self._compute_activity(segment, values)):
            return None
        if values is None:
            fps, size = self._settings["fps"], self._settings["size"]
            return compute_rgb_features(segment, mirrored, fps, size)
        if isinstance(values, Landmarks):
            return compute_pose_features(values, self.footage, self._pose_settings)
        return values

    def scan_interval(
        self,
        start: float,
        end: float | None,
        project_features: Callable[[np.ndarray], np.ndarray] | None = None,
        on_progress: Callable[[int], object] = lambda _: None,
    ) -> Scan:
        """Sample the interval at `ACTIVITY_FPS`, in chunks whose seconds are reported.

        `project_features` reduces the model's (T, ...) input to the scan's components.
        """
        stop = min(end or math.inf, self.recording.duration)
        is_short = stop - start <= self.max_seconds  # tracked in one pass, as stage 2 does
        last_start = max(start if is_short else stop - 1, start + TIMESTAMP_TOLERANCE)
        boundaries = [*np.arange(start, last_start, SCAN_CHUNK_SECONDS).tolist(), stop]
        activities, components, tracked = [], [], []
        for first, last in pairwise(boundaries):
            segment = self.recording.select_segment(first, end if last == stop else last)
            values = None if self._feats == "rgb" else self._read_values(segment)
            if isinstance(values, Landmarks) and segment.has_frames:
                tracked.append(values)
            # Each chunk gets its exact sample count, so that timing errors do not accumulate.
            sample_count = max(1, math.ceil((last - first - TIMESTAMP_TOLERANCE) * ACTIVITY_FPS))
            activity = self._compute_activity(segment, values)
            activities.append(activity.fill_repeated_frames(segment.fps).resize(sample_count))
            rows = np.empty((1, 0), np.float32)
            if project_features:
                rows = project_features(self._sample_features(segment, values))
            components.append(rows.take(range(sample_count), 0, mode="clip"))
            on_progress(math.ceil(last - first))
        if tracked:
            points = np.concatenate([landmarks.points for landmarks in tracked])
            self._tracked = start, replace(tracked[0], points=points)
        activity = MotionActivity(*map(np.concatenate, zip(*activities, strict=True)))
        return Scan(activity, np.concatenate(components))

    def _sample_features(
        self, segment: Recording, values: Landmarks | np.ndarray | None
    ) -> np.ndarray:
        """Return the model's (T, ...) input at `ACTIVITY_FPS`."""
        if values is None:
            size = self._settings["size"]
            return compute_rgb_features(segment, self.footage.mirrored, ACTIVITY_FPS, size)
        if not isinstance(values, Landmarks):
            return _resample_rows(values, segment.fps)
        points = _resample_rows(values.points, values.fps or segment.fps)
        settings = replace(self._pose_settings, fps=ACTIVITY_FPS)
        blocks = np.array_split(points, math.ceil(len(points) / ACTIVITY_FPS / POSE_BLOCK_SECONDS))
        landmarks = (replace(values, points=block, fps=ACTIVITY_FPS) for block in blocks)
        return np.concatenate(
            [compute_pose_features(block, self.footage, settings) for block in landmarks]
        )

    def _check_features(self, corpus_fps: float) -> None:
        recording, dim = self.recording, self._settings["dim"]
        if self.footage.mirrored or self.footage.fps != corpus_fps:
            raise SltError(
                f"{recording.name}: imported features cannot be mirrored or resampled; the model "
                f"reads {corpus_fps:g} a second"
            )
        if recording.has_keypoints or math.prod(recording.frame_shape) != dim:
            raise self._build_shape_error(f"imported features of {dim} values")

    def _check_poses(self) -> None:
        if not (layout := self.recording.landmark_layout):
            raise self._build_shape_error(f"keypoints: {SUPPORTED_SHAPES_TEXT}")
        actual = self._pose_settings.to_feature_settings(layout)
        actual["tracker_version"] = self._tracker.version if self._tracker else None
        # A keypoint file does not state its tracker, so only the layouts can be compared.
        expected = {**self._settings, "tracker": get_landmark_layout(self._settings)}
        expected.pop("tracker_plugin", None)
        if names := find_feature_mismatches(actual, expected):
            name = "tracker" if "tracker" in names else names[0]
            raise self.recording.build_error(
                f"gives poses with the {name} {actual.get(name)}, but the model was trained with "
                f"{expected.get(name)}; give landmarks made as the corpus's were"
            )

    def _build_shape_error(self, expected: str) -> SltError:
        return self.recording.build_error(
            f"has frames of the shape {self.recording.frame_shape}, but the model reads {expected}"
        )

    def _read_values(self, segment: Recording) -> Landmarks | np.ndarray:
        if self._feats == "imported":
            return segment.read_features()
        return segment.read_landmarks(self._tracker, mirrored=self.footage.mirrored)

    def _compute_activity(
        self, segment: Recording, values: Landmarks | np.ndarray | None = None
    ) -> MotionActivity:
        """`values` are the segment's landmarks or features, if they have been read."""
        if not (isinstance(segment, Video) and self._tracker):
            values = self._read_values(segment) if values is None else values
            return _compute_array_activity(values, segment.fps)
        pixel_activity = pauses.compute_pixel_activity(segment.iterate_signer_frames(ACTIVITY_FPS))
        if self._feats == "rgb" and not self._is_trackable:
            return pixel_activity
        if values is None:
            values = segment.track_pose(self._tracker, ACTIVITY_FPS).to_landmarks()
        return pauses.combine_activities(
            _compute_array_activity(values, segment.fps), pixel_activity
        )


def _open_source(source: Path | np.ndarray, feats: str, fps: float) -> Recording:
    name = ARRAY_NAME if isinstance(source, np.ndarray) else source
    mismatch = SltError(
        f"{name} does not suit the model, which reads {_EXPECTED_INPUT_DESCRIPTIONS[feats]}"
    )
    if isinstance(source, np.ndarray):
        if feats == "imported":  # even if it has the shape and type of RGB frames
            return ArrayRecording(source, ARRAY_NAME, fps)
    elif not source.exists():
        raise SltError(f"{source} does not exist")
    elif is_container(source):
        raise mismatch
    recording = open_recording(source, fps)
    if not {"rgb": recording.has_frames, "imported": recording.frame_shape, "pose": True}[feats]:
        raise mismatch
    return recording


def _compute_array_activity(values: Landmarks | np.ndarray, fps: float) -> MotionActivity:
    if isinstance(values, Landmarks):
        return pauses.compute_landmark_activity(_resample_rows(values.points, values.fps or fps))
    return pauses.compute_feature_activity(_resample_rows(values, fps))


def _resample_rows(rows: np.ndarray, fps: float) -> np.ndarray:
    """Return the rows nearest to each sample time at `ACTIVITY_FPS`."""
    return rows[pauses.compute_sample_indices(len(rows), fps)]


def _select_landmarks(
    origin: float, landmarks: Landmarks, fps: float, start: float, end: float | None
) -> Landmarks:
    """Return the frames from `start` to `end` of `landmarks`, which begin at `origin` seconds."""

    def compute_frame_index(time: float) -> int:
        return math.ceil((time - TIMESTAMP_TOLERANCE) * fps)

    offset = compute_frame_index(origin)
    first = min(compute_frame_index(start) - offset, len(landmarks.points) - 1)
    stop = None if end is None else max(first + 1, compute_frame_index(end) - offset)
    return replace(landmarks, points=landmarks.points[first:stop])


def get_frame_size(recording: Recording) -> list[int] | str:
    """Return the width and height of the frames, or else the unit of the keypoints."""
    if recording.has_normalized_coordinates():
        return NORMALIZED_FRAME_SIZE
    return list(recording.size) if recording.size else "pixels"


def _get_default_y_scale(recording: Recording, corpus: FootageSettings) -> float:
    """Return the corpus's aspect correction only for input of exactly its frame size."""
    frame_size = get_frame_size(recording)
    if corpus.frame_size == frame_size or (corpus.frame_size is None and not recording.size):
        return corpus.y_scale
    if frame_size == NORMALIZED_FRAME_SIZE:
        raise recording.build_aspect_ratio_error("--y-scale (y_scale in Python)")
    return 1.0


def has_trackable_person(clip: Clip, footage: VideoMetadata) -> bool:
    """Return whether the default tracker finds a body and a hand in a few frames of `clip`."""
    video = open_video(clip, footage.fps)
    fps = TRACKER_PROBE_FRAME_COUNT / (video.estimate_frame_count() / video.fps)
    rates = compute_detection_rates(video.track_pose(create_tracker(), fps).to_landmarks().points)
    return rates["body"] > 0.5 and rates["left_hand"] + rates["right_hand"] > 0
