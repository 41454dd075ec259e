"""Other tools' keypoints: names, point order, orientation, units and detection rates."""

import re
from copy import deepcopy
from itertools import permutations

import numpy as np
import pytest
from pose_format import Pose, PoseHeader
from pose_format.numpy import NumPyPoseBody
from pose_format.pose_header import PoseHeaderDimensions
from pose_format.utils import alphapose, alphapose_133, openpose, openpose_135
from pose_format.utils.cocowholebody133_header import cocowholebody_components
from pose_format.utils.generic import reduce_holistic

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.errors import SltError
from slt_fairseq.export.poses import _rotate_upright
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.media.opening import open_recording
from slt_fairseq.pipeline.prepare_data import PrepareOptions, prepare_data
from slt_fairseq.pose import anatomy, layout
from slt_fairseq.pose.header import build_components
from slt_fairseq.pose.point_order import infer_point_order
from slt_fairseq.pose.pose_file import write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.pose.processing import PoseSettings, compute_pose_features
from slt_fairseq.simulator.signer import Simulator
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import run_slt

FRAME_SIZE = (640, 360)
HOLISTIC_PARTS = {"body": (0, 33), "face": (33, 501), "left": (501, 522), "right": (522, 543)}
WHOLE_BODY_PARTS = {"body": (0, 23), "face": (23, 91), "left": (91, 112), "right": (112, 133)}
# Each header's points as indices of COCO-WholeBody's 133. Index 0 stands in for those it lacks.
OPENPOSE_BODY = [0, 0, 6, 8, 10, 5, 7, 9, 0, 12, 14, 16, 11, 13, 15, 2, 1, 4, 3, *range(17, 23)]
HEADERS = {
    "coco": (cocowholebody_components(), range(133)),
    "alphapose_133": (alphapose_133.get_alphapose_133_components(), range(133)),
    "alphapose_136": (
        alphapose.get_alphapose_components(),
        np.r_[:17, 0, 0, 0, 17, 20, 18, 21, 19, 22, 23:133],
    ),
    "openpose_137": (openpose.OpenPose_Components, np.r_[OPENPOSE_BODY, 23:91, 0, 0, 91:133]),
    "openpose_135": (
        openpose_135.OpenPose_Components,
        np.r_[:17, 0, 0, 17:23, 92:112, 113:133, 23:91, 0, 0],
    ),
}


def generate_holistic(seed=0):
    """Return a simulated signer's (T, 543, 2) pixels in a frame of `FRAME_SIZE`."""
    poses, _ = Simulator(seed, 0).perform(["BOOK", "READ"], f"signer{seed}", "clip", 12)
    points = np.zeros((len(poses), 543, 2), np.float32)
    points[:, layout.HOLISTIC_INDICES[:75]] = 300 * poses[..., :2].astype(np.float32) + (170, 20)
    points[:, [501, 522]] = points[:, [15, 16]]
    points[:, 33:501] = points[:, :1] + np.random.default_rng(seed).uniform(-15, 15, (468, 2))
    return points


def convert_to_whole_body(holistic):
    points, is_shared = np.repeat(holistic[:, :1], 133, 1), layout.WHOLE_BODY_INDICES >= 0
    points[:, layout.WHOLE_BODY_INDICES[is_shared]] = holistic[
        :, layout.HOLISTIC_INDICES[is_shared]
    ]
    return points


def build_pose(components, points, size=FRAME_SIZE):
    components = deepcopy(components)
    for component in components:
        component.format = "XYC"
    header = PoseHeader(0.2, PoseHeaderDimensions(*size), components)
    return Pose(header, NumPyPoseBody(25, points[:, None], np.ones(points[:, None, :, 0].shape)))


def save_pose(path, pose):
    with path.open("wb") as file:
        pose.write(file)
    return path


def compute_features(source, **footage):
    landmarks = open_recording(source).read_landmarks()
    features = compute_pose_features(landmarks, VideoMetadata(**footage), PoseSettings(25))
    return features.astype("f4").reshape(len(features), -1, 3)


def rotate_points(points, degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])


def prepare_corpus(directory, write_clip, suffix, **options):
    """Run stage 1 on three clips. `write_clip` takes a path and (T, 543, 2) pixels."""
    rows = [(split, f"{split}{suffix}", f"text of {split}") for split in ("train", "dev", "test")]
    for seed, (_, media, _) in enumerate(rows):
        write_clip(directory / media, generate_holistic(seed))
    write_table(directory / "corpus.tsv", ["split", "media", "text"], rows)
    paths = {"corpus": directory / "corpus.tsv", "output": directory / "data"}
    return prepare_data(PrepareOptions(**paths, lang="en", feats="pose", **options))


def extract_train_features(data: DataDirectory):
    """Run stage 2. Return the stored (T, points, 3) features and the row of detection.tsv."""
    run_slt("features", data.path)
    rows = FeatureStore(data.get_store_path("train")).rows[:]
    rates = next(iter(read_table(data.features / "detection.tsv", ["id"])))
    return rows.astype("f4").reshape(len(rows), -1, 3), rates


def save_normalized_array(path, points):
    np.save(path, points / FRAME_SIZE)


@pytest.mark.parametrize("name", HEADERS)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_every_header_of_pose_format_is_read_by_name(tmp_path, name, is_shuffled):
    components, indices = HEADERS[name]
    points, rng = convert_to_whole_body(generate_holistic()), np.random.default_rng(0)
    pose = build_pose(components, points[:, list(indices)])
    if is_shuffled:
        names = {part.name: rng.permutation(part.points).tolist() for part in components}
        pose = pose.get_components(list(names)[::-1], names)
    path = save_pose(tmp_path / "a.pose", pose)
    assert open_recording(path).landmark_layout == layout.WHOLE_BODY
    assert open_recording(path).read_track().data.shape == (12, 133, 4)
    np.testing.assert_array_equal(compute_features(path), compute_features(points))


@pytest.mark.parametrize("name", ["coco", "openpose_137", "holistic"])
def test_missing_components_are_absent(tmp_path, name):
    points, components = generate_holistic(), build_components()
    if name != "holistic":
        components, indices = HEADERS[name]
        points = convert_to_whole_body(points)[:, list(indices)]
    pose = build_pose(components, points)
    expected = compute_features(save_pose(tmp_path / "all.pose", pose))
    expected[:, layout.BODY.stop :] = 0
    path = save_pose(tmp_path / "body.pose", pose.get_components([components[0].name]))
    np.testing.assert_array_equal(compute_features(path), expected)


def test_a_face_without_its_nose_tip_is_stored(tmp_path):
    def write_clip(path, points):
        save_pose(path, reduce_holistic(build_pose(build_components(), points)))

    features, rates = extract_train_features(prepare_corpus(tmp_path, write_clip, ".pose"))
    assert features[:, layout.FACE, 2].all() and float(rates["face"]) == 1
    face = compute_features(generate_holistic())[:, layout.FACE][:, 1:, :2]
    expected = face - face.mean(1, keepdims=True)
    np.testing.assert_allclose(features[:, layout.FACE][:, 1:, :2], expected, atol=2e-3)


def test_the_estimated_nose_tip_is_near_the_real_one(real_data, tmp_path):
    (path,) = real_data.glob("phoenix14t/*.pose")
    reduced = save_pose(tmp_path / "a.pose", reduce_holistic(Pose.read(path.read_bytes())))
    errors = (compute_features(reduced) - compute_features(path))[:, layout.FACE.start]
    assert np.median(np.linalg.norm(errors, axis=1)) < 0.1


def test_detection_rates_describe_the_stored_points(tmp_path):
    def write_clip(path, points):
        points[:6, 501:522] = np.nan
        points[:, 501:] = np.roll(points[:, 501:], 21, 1)  # the hands' sides are swapped
        points[9:, 33:501] += 1e5  # a tracking error
        np.save(path, points)

    features, rates = extract_train_features(prepare_corpus(tmp_path, write_clip, ".npy"))
    stored = [features[:, part, 2].any(1).mean() for part in layout.PARTS.values()]
    assert [float(rates[name]) for name in layout.PARTS] == stored
    assert stored[:3] == [1, 0.5, 1]


@pytest.mark.parametrize("parts", [HOLISTIC_PARTS, WHOLE_BODY_PARTS])
@pytest.mark.parametrize("absent_parts", [(), ("left",), ("right",)])
def test_any_order_of_the_parts_gives_the_same_features(parts, absent_parts):
    points = generate_holistic(len(absent_parts))
    points = points if parts is HOLISTIC_PARTS else convert_to_whole_body(points)
    for name in absent_parts:
        points[:, slice(*parts[name])] = np.nan
    expected = compute_features(points)
    for order in permutations(parts.values()):
        reordered = np.concatenate([points[:, slice(*bounds)] for bounds in order], 1)
        np.testing.assert_array_equal(compute_features(reordered), expected, str(order))


def test_real_points_in_any_order_of_the_parts(real_data):
    (path,) = real_data.glob("phoenix14t/*.pose")
    points = open_recording(path).read_track().data
    expected = compute_features(points)
    for order in permutations(HOLISTIC_PARTS.values()):
        reordered = np.concatenate([points[:, slice(*bounds)] for bounds in order], 1)
        np.testing.assert_array_equal(compute_features(reordered), expected, str(order))


@pytest.mark.parametrize("seed", range(4))
def test_an_unknown_point_order_is_rejected(seed):
    points = generate_holistic(seed)[:, np.random.default_rng(seed).permutation(543)]
    with pytest.raises(SltError, match="no plausible skeleton in the point order body, face"):
        compute_features(points)


@pytest.mark.parametrize("absent_points", [slice(33, 501), slice(33, 522), slice(501, 522)])
def test_a_fill_value_for_absent_points_does_not_change_the_point_order(absent_points):
    points = generate_holistic()
    points[:, absent_points] = -1
    assert infer_point_order(points).parts == ("body", "face", "left hand", "right hand")


def test_noise_is_reported(caplog):
    compute_features(np.random.default_rng(0).uniform(1, 9, (12, 133, 2)))
    assert "the input array holds no plausible skeleton" in caplog.text


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("is_reflected", [False, True])
def test_quarter_turns_and_flipped_axes_are_undone(degrees, is_reflected):
    points = generate_holistic()
    turned = rotate_points(points * (1, -1 if is_reflected else 1), degrees)
    expected = compute_features(points)
    if is_reflected and degrees == 180:  # upright, as seen from behind
        expected[..., 0] *= -1
    np.testing.assert_allclose(compute_features(turned), expected, atol=2e-3)
    np.testing.assert_allclose(compute_features(turned / (1, 3), y_scale=3), expected, atol=2e-3)
    track = _rotate_upright(open_recording(turned).read_track(), layout.HOLISTIC, 1)
    assert anatomy.find_upright_transform(track.to_landmarks().points) is None


@pytest.mark.parametrize("seed", range(10))
def test_a_leaning_or_turned_signer_is_left_as_it_is(seed, caplog):
    rng = np.random.default_rng(seed)
    poses, _ = Simulator(seed, 2).perform(["BOOK", "I", "READ"], f"signer{seed}", "clip")
    poses = poses.astype(np.float32)
    poses[..., :2] = rotate_points(poses[..., :2] * (rng.uniform(0.1, 1), 1), rng.uniform(-55, 55))
    points = open_recording(poses).read_landmarks().points
    np.testing.assert_array_equal(points[:, :23], poses[:, :23, :2])
    assert anatomy.find_upright_transform(points) is None and not caplog.text


def test_normalized_arrays_need_the_aspect_ratio(tmp_path, caplog, capsys):
    data = prepare_corpus(tmp_path, save_normalized_array, ".npy")
    assert len(data.read_clips("train")) == 1 and "stage 2 will stop" in caplog.text
    capsys.readouterr()
    assert main(["features", str(data.path)]) == 1 and not data.features.exists()
    expected_error = r"error: .*train\.npy.*--y_scale.*0\.5625 for 16:9, 0\.75 for 4:3"
    assert re.search(expected_error, capsys.readouterr().err)
    data = prepare_corpus(tmp_path, save_normalized_array, ".npy", y_scale=1)
    assert "needs_y_scale" not in (data.path / "config.yaml").read_text()
    run_slt("features", data.path)
    data = prepare_corpus(tmp_path, save_normalized_array, ".npy", y_scale=0.5625)
    expected = compute_features(generate_holistic())
    np.testing.assert_allclose(extract_train_features(data)[0], expected, atol=2e-3)


@pytest.mark.parametrize(("name", "y_scale"), [("csl_daily", 1), ("phoenix14t", 300 / 210)])
def test_a_corpus_of_known_frame_size_needs_no_ratio(tmp_path, name, y_scale):
    from slt_fairseq.corpus.catalog import CORPORA
    from slt_fairseq.corpus.manifest import Clip
    from slt_fairseq.features.aspect_ratio import resolve_y_scale

    save_normalized_array(tmp_path / "a.npy", generate_holistic())
    spec = CORPORA.get_entry(name, "--name")
    corpus = spec.create_corpus()
    corpus.splits["train"].append(Clip("a", "", "", "text", str(tmp_path / "a.npy")))
    assert resolve_y_scale(corpus, spec, "pose") == pytest.approx(y_scale)


def test_a_pose_header_gives_the_aspect_ratio(tmp_path):
    points = generate_holistic()
    pose = build_pose(build_components(), points / FRAME_SIZE)
    path = save_pose(tmp_path / "a.pose", pose)
    assert not open_recording(path).has_normalized_coordinates()
    np.testing.assert_allclose(compute_features(path), compute_features(points), atol=2e-3)
    path = tmp_path / "b.pose"
    write_pose(path, PoseTrack(open_recording(points / FRAME_SIZE).read_track().data, 25, 1, 1))
    assert open_recording(path).has_normalized_coordinates()


def test_points_that_were_normalized_by_the_body_keep_their_units(tmp_path):
    points = generate_holistic()
    path = save_pose(tmp_path / "a.pose", build_pose(build_components(), points).normalize())
    np.testing.assert_allclose(compute_features(path), compute_features(points), atol=2e-3)
    assert not open_recording(compute_features(points)[:, :75]).has_normalized_coordinates()


@pytest.mark.parametrize("y_scale", [None, 1, 0.5625])
def test_a_packed_model_applies_its_ratio_only_to_the_same_units(tmp_path, y_scale):
    from types import SimpleNamespace

    from slt_fairseq.inference.inputs import ModelInputReader
    from slt_fairseq.inference.packing import _compute_video_metadata
    from slt_fairseq.models.settings import FootageSettings

    write_clip = save_normalized_array if y_scale else np.save
    data = prepare_corpus(tmp_path, write_clip, ".npy", y_scale=y_scale or 1.2)
    extract_train_features(data)
    features = FeatureStore(data.get_store_path("train")).settings
    footage = FootageSettings(**_compute_video_metadata(data, features))
    model = SimpleNamespace(settings=SimpleNamespace(footage=footage), feature_settings=features)
    pixels = generate_holistic()
    normalized = pixels / FRAME_SIZE
    assert ModelInputReader(pixels, model).footage.y_scale == (1 if y_scale else 1.2)
    assert ModelInputReader(normalized, model, y_scale=0.75).footage.y_scale == 0.75
    if y_scale:
        assert ModelInputReader(normalized, model).footage.y_scale == y_scale
    else:
        with pytest.raises(SltError, match=r"--y-scale.*0\.5625 for 16:9"):
            ModelInputReader(normalized, model)
