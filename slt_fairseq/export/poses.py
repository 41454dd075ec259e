"""Reads a sample's landmarks from the tracker's output, and not from the normalised features."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.export.samples import ClipSpan, ExportSample
from slt_fairseq.features.tracking import load_landmarks
from slt_fairseq.media.containers import ContainerCache
from slt_fairseq.media.opening import open_recording, open_video
from slt_fairseq.pose import layout
from slt_fairseq.pose.anatomy import find_upright_transform
from slt_fairseq.pose.landmarks import MIN_CONFIDENCE, Landmarks
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.pose.processing import (
    compute_neck_and_shoulder_width,
    compute_resampling_positions,
)

_CONTAINERS = ContainerCache()  # one per process, so that a container is not loaded for each clip


def stitch_landmarks(
    sample: ExportSample, data: DataDirectory, tracker: str, fps: float
) -> PoseTrack:
    """Return the landmarks of `sample` in the layout of `tracker`.

    Each clip is translated and scaled to the neck position and shoulder width of the first, since
    training normalises each clip by those.
    """
    shoulders = layout.SOURCE_LAYOUTS[tracker][1][layout.SHOULDERS]
    tracks = [
        _rotate_upright(_load_clip_track(span, data), tracker, data.footage.y_scale)
        for span in sample.spans
    ]
    references = [
        _compute_shoulder_reference(track.data[:, shoulders], data.footage.y_scale)
        for track in tracks
    ]
    target = next(filter(None, references), None)
    parts = []
    for span, track, reference in zip(sample.spans, tracks, references, strict=True):
        nearest = compute_resampling_positions(len(track.data), track.fps, fps).round().astype(int)
        points = track.data[nearest[span.get_media_frames()]]
        if reference and target and reference != target:
            (neck, width), (target_neck, target_width) = reference, target
            points[..., :3] = (points[..., :3] - neck) * target_width / width + target_neck
        parts.append(np.where(points[..., 3:] > 0, points, 0))
    return replace(tracks[0], data=np.concatenate(parts), fps=fps)


def _rotate_upright(track: PoseTrack, source_layout: str, y_scale: float) -> PoseTrack:
    """Rotate or flip `track` as stage 2 did, about its frame's centre."""
    xy, confidence, scale = track.data[..., :2], track.data[..., 3], np.array([1, y_scale])
    points = Landmarks.from_layout(source_layout, xy, confidence, None).points
    if (transform := find_upright_transform(points * scale)) is None:
        return track
    center, data = np.array([track.width, track.height]) / 2, track.data.copy()
    data[..., :2] = ((xy - center) * scale) @ transform / scale + center
    return replace(track, data=data)


def _compute_shoulder_reference(
    shoulders: np.ndarray, y_scale: float
) -> tuple[tuple[float, ...], float] | None:
    """Return the median neck (x, y, z) and the median shoulder width of (T, 2, 4) `shoulders`."""
    detected = np.where(shoulders[..., 3:] >= MIN_CONFIDENCE, shoulders[..., :2], np.nan)
    result = compute_neck_and_shoulder_width(detected * (1, y_scale))
    return result and ((*(result[0] / (1, y_scale)).tolist(), 0), float(result[1]))


def _load_clip_track(span: ClipSpan, data: DataDirectory) -> PoseTrack:
    """Return the whole clip of `span` at its native frame rate, mirrored if the corpus is."""
    if not span.landmarks:
        return open_recording(span.clip, data.footage.fps, _CONTAINERS).read_track()
    landmarks, video = load_landmarks(span.landmarks), open_video(Path(span.clip.media))
    if data.footage.mirrored:  # the tracker's input was flipped
        points = landmarks.points[:, layout.MIRROR_INDICES] * (-1, 1) + (video.size[0], 0)
        landmarks = replace(landmarks, points=points)
    return PoseTrack.from_landmarks(landmarks, landmarks.fps or video.fps, video.display_size)
