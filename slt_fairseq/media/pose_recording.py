"""A `.pose` file as a recording."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from slt_fairseq.media.arrays import IndexedRecording, add_name_to_errors
from slt_fairseq.media.recording import check_frame_count
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.person_tracks import find_signer_indices, gather_person
from slt_fairseq.pose.pose_file import PoseFile
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.pose.trackers.base import Tracker

_MIN_FRAME_SIDE = 16  # a smaller size in a header, such as 1 x 1, is a placeholder


class PoseRecording(IndexedRecording):
    kind = "pose"
    has_keypoints = True

    def __init__(self, path: Path, name: str, part: str = "") -> None:
        with add_name_to_errors(path, name):
            self._file = PoseFile(path)
        super().__init__(name, self._file.fps, self._file.frame_count, part)
        self.size, self.landmark_layout = self._file.size, self._file.source_layout
        self._has_frame_size = min(self.size) >= _MIN_FRAME_SIDE
        self._scale = np.ones(2, np.float32)  # gives x and y the same unit
        is_oblong = self._has_frame_size and self.size[0] != self.size[1]
        if is_oblong and super().has_normalized_coordinates():
            self._scale *= self.size

    def read_landmarks(
        self, tracker: Tracker | None = None, *, mirrored: bool = False
    ) -> Landmarks:
        landmarks = self._select_signer(self._read_persons())
        return replace(landmarks, points=landmarks.points * self._scale)

    def read_track(self) -> PoseTrack:
        indices = find_signer_indices(self.name, self._read_persons(), self.fps, self.box)
        tracks = [self._file.read_track(self._rows, n) for n in range(self._file.person_count)]
        track = replace(tracks[0], data=gather_person([each.data for each in tracks], indices, 0))
        track.data[..., :2] *= self._scale
        return track

    def has_normalized_coordinates(self) -> bool:
        return not self._has_frame_size and super().has_normalized_coordinates()

    def _read_sample_points(self) -> np.ndarray:
        rows, persons = self._select_sample_rows(), range(self._file.person_count)
        return np.concatenate([self._file.read_landmarks(rows, n).points for n in persons])

    def _read_persons(self) -> list[Landmarks]:
        check_frame_count(self.name, self._rows.stop - self._rows.start)
        return [self._file.read_landmarks(self._rows, n) for n in range(self._file.person_count)]
