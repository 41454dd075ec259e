"""The choice of the signer among the persons of imported keypoints."""

import pickle

import numpy as np
import pytest
from pose_format import Pose, PoseHeader
from pose_format.numpy import NumPyPoseBody
from pose_format.pose_header import VERSION, PoseHeaderDimensions

from slt_fairseq.corpus.box import Box
from slt_fairseq.errors import SltError
from slt_fairseq.media.opening import open_recording
from slt_fairseq.pose import layout
from slt_fairseq.pose.header import build_components
from slt_fairseq.pose.signer_choice import ARM_INDICES, compute_signing_score

FRAME_COUNT = 40


def build_person(rng, x, width, *, signs, source_layout=layout.HOLISTIC):
    """Return (T, points, 3) x, y and confidence of an upright person, with estimator jitter."""
    points = np.zeros((FRAME_COUNT, layout.POINT_COUNT, 2))
    points[:, [*range(11), *range(75, 119)]] = 0, -0.6
    points[:, 11:17] = (0.5, 0), (-0.5, 0), (0.6, 0.7), (-0.6, 0.7), (0.3, 0.9), (-0.3, 0.9)
    points[:, 23:33] = 0, 1.6
    phases = rng.uniform(0, 6, (2, 2)) + 0.3 * np.arange(FRAME_COUNT)[:, None, None]
    points[:, 15:17] += 0.3 * signs * np.sin(phases)
    points[:, 17:23] = np.tile(points[:, 15:17], (1, 3, 1))
    points[:, layout.LEFT_HAND], points[:, layout.RIGHT_HAND] = points[:, 15:16], points[:, 16:17]
    points = (points + rng.normal(0, 0.01, points.shape)) * width + (x, 300)
    point_count, indices = layout.SOURCE_LAYOUTS[source_layout]
    array = np.zeros((FRAME_COUNT, point_count, 3), np.float32)
    array[:, indices[indices >= 0], :2], array[..., 2] = points[:, indices >= 0], 1
    return array


def write_persons(path, persons):
    """Write (T, persons, points, 3) in the format of the suffix."""
    if path.suffix == ".npy":
        np.save(path, persons)
    elif path.suffix == ".pkl":
        record = {"keypoints": list(persons[..., :2]), "scores": list(persons[..., 2])}
        path.write_bytes(pickle.dumps(record | {"w_h": [1, 1]}))
    else:
        header = PoseHeader(VERSION, PoseHeaderDimensions(1280, 720), build_components())
        with path.open("wb") as file:
            Pose(header, NumPyPoseBody(25, persons, persons[..., 2])).write(file)
    return path


@pytest.mark.parametrize("suffix", [".npy", ".pkl", ".pose"])
@pytest.mark.parametrize("seed", range(4))
def test_the_signer_is_followed_through_any_order_of_persons(tmp_path, suffix, seed):
    rng = np.random.default_rng(seed)
    source_layout = layout.HOLISTIC if suffix == ".pose" else layout.WHOLE_BODY
    signer, *others = (
        build_person(rng, x, rng.uniform(40, 150), signs=not index, source_layout=source_layout)
        for index, x in enumerate(rng.permutation([250, 650, 1050]))
    )
    signer[5:8] = 0
    persons = np.stack([rng.permutation(frame) for frame in np.stack([signer, *others], 1)])
    actual = open_recording(write_persons(tmp_path / f"all{suffix}", persons))
    expected = open_recording(write_persons(tmp_path / f"one{suffix}", signer[:, None]))
    np.testing.assert_array_equal(actual.read_landmarks().points, expected.read_landmarks().points)
    np.testing.assert_array_equal(actual.read_track().data, expected.read_track().data)


def test_two_signers_need_a_box():
    rng = np.random.default_rng(0)
    left, right = (build_person(rng, x, 100, signs=True) for x in (250, 650))
    recording = open_recording(np.stack([left, right], 1))
    with pytest.raises(SltError, match=r"shows 2 people who sign, in the boxes .* --box"):
        recording.read_landmarks()
    actual = recording.select_box(Box(500, 100, 300, 400)).read_landmarks()
    np.testing.assert_array_equal(actual.points, open_recording(right).read_landmarks().points)
    with pytest.raises(SltError, match="has no person in the box 0,0,50,50"):
        recording.select_box(Box(0, 0, 50, 50)).read_landmarks()


@pytest.mark.parametrize("suffix", [".npy", ".pose"])
def test_a_segment_whose_box_is_empty_has_no_signer(tmp_path, suffix):
    rng = np.random.default_rng(0)
    left, right = (build_person(rng, x, 100, signs=True) for x in (250, 650))
    right[25:] = 0
    path = write_persons(tmp_path / f"a{suffix}", np.stack([left, right], 1))
    recording = open_recording(path).select_box(Box(500, 100, 300, 400))
    assert np.isfinite(recording.select_segment(0, 1).read_landmarks().points).all()
    assert np.isnan(recording.select_segment(1, None).read_landmarks().points).all()


@pytest.mark.parametrize("signer_index", [0, 1])
def test_several_persons_with_normalized_coordinates_in_another_point_order(signer_index):
    rng = np.random.default_rng(0)
    persons = [build_person(rng, x, 100, signs=x == (250, 650)[signer_index]) for x in (250, 650)]
    persons = np.stack(persons, 1) / np.float32([1280, 720, 1])
    recording = open_recording(persons[:, :, np.r_[33:522, :33, 522:543]])
    assert recording.has_normalized_coordinates()
    expected = open_recording(persons[:, signer_index]).read_landmarks()
    np.testing.assert_array_equal(recording.read_landmarks().points, expected.points)


def test_a_duplicate_detection_is_no_second_signer():
    signer = build_person(np.random.default_rng(0), 250, 100, signs=True)
    duplicate = signer + np.float32([2, 2, 0]) * (signer != 0)
    actual = open_recording(np.stack([signer, duplicate], 1)).read_landmarks()
    np.testing.assert_array_equal(actual.points, open_recording(signer).read_landmarks().points)


def test_the_signing_score_does_not_depend_on_the_frame_rate():
    points = build_person(np.random.default_rng(0), 250, 100, signs=True)[:, ARM_INDICES, :2]
    scores = [compute_signing_score(points[::stride], stride / 25) for stride in (1, 2, 5)]
    assert min(scores) > 0.9
