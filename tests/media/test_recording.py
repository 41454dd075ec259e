"""The behavior that all kinds of `Recording` share."""

import pickle

import h5py
import numpy as np
import pytest

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.media.opening import open_recording
from slt_fairseq.pose.pose_file import write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from tests.footage import write_frames, write_video

POINTS = np.random.default_rng(0).uniform(0.5, 1, (10, 543, 4)).astype(np.float32)
FRAMES = np.random.default_rng(0).integers(0, 256, (10, 24, 32, 3), np.uint8)


def test_all_keypoint_sources_give_the_same_segment(tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    write_pose(tmp_path / "a.pose", PoseTrack(POINTS, 10, 1, 1))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"key": {"keypoints": POINTS}}))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["key"] = POINTS
    clips = [Clip("a", "", "", "", str(tmp_path / name), part="key") for name in ("a.pkl", "a.h5")]
    expected = open_recording(POINTS).read_landmarks().points
    for source in (POINTS, tmp_path / "a.npy", tmp_path / "a.pose", *clips):
        recording = open_recording(source, 10)
        assert (recording.fps, recording.duration, recording.has_keypoints) == (10, 1, True)
        segment = recording.select_segment(0.25, 0.7)
        np.testing.assert_array_equal(segment.read_landmarks().points, expected[3:7])
        np.testing.assert_array_equal(recording.read_landmarks().points, expected)
        with pytest.raises(SltError, match=r"starts at 2 s, but its media last 1\.00 s"):
            recording.select_segment(2, 3)
        with pytest.raises(SltError, match="is not a video"):
            recording.iterate_frames()


def test_all_frame_sources_give_the_same_segment(tmp_path):
    paths = write_video(tmp_path / "a.mp4", FRAMES, 10), write_frames(tmp_path / "a", FRAMES)
    for source in (FRAMES, *paths):
        recording = open_recording(source, 10)
        assert (recording.fps, recording.duration, recording.size) == (10, 1, (32, 24))
        frames = recording.select_segment(0.25, 0.7).iterate_frames(mirrored=True)
        np.testing.assert_array_equal(list(frames), FRAMES[3:7, :, ::-1])
        np.testing.assert_array_equal(list(recording.iterate_frames()), FRAMES)
        with pytest.raises(SltError, match="is not an array of features"):
            recording.read_features()
