"""From landmarks to features, and their augmentation."""

import numpy as np
import pytest
import torch

from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.store_writer import StoreWriter
from slt_fairseq.models.standardizer import Standardizer
from slt_fairseq.pose import layout
from slt_fairseq.pose.augmentation import PoseAugmentation
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.processing import (
    PoseSettings,
    compute_pose_features,
    interpolate_gaps,
    resample_points,
)
from tests.footage import read_pose

NAN = np.nan
SUBSETS = [layout.DEFAULT_SUBSETS, ("hands",), ("upper_body", "mouth")]


def generate_points(seed, frames=12):
    """Return (T, points, 2) in pixels, with hands at their wrists and some points absent."""
    rng = np.random.default_rng(seed)
    points = rng.uniform(100, 400, (1, layout.POINT_COUNT, 2)) + rng.normal(
        0, 3, (frames, layout.POINT_COUNT, 2)
    )
    points[:, layout.SHOULDERS] = [(300, 200), (200, 200)]
    points[:, layout.LEFT_HAND.start] = points[:, layout.LEFT_WRIST] + 1
    points[:, layout.RIGHT_HAND.start] = points[:, layout.RIGHT_WRIST] + 1
    points[2:10, layout.LEFT_HAND] = points[4, layout.FACE] = NAN
    return points.astype("f4")


def compute_features(points, subsets=layout.DEFAULT_SUBSETS, fps=25, **footage):
    landmarks = Landmarks(points, None, "holistic")
    flat = compute_pose_features(landmarks, VideoMetadata(**footage), PoseSettings(fps, subsets))
    return flat.astype("f4").reshape(len(flat), -1, 3)


def test_values_are_in_shoulder_widths_and_fingers_from_their_wrist():
    points = generate_points(0)
    points[:, layout.RIGHT_WRIST] = points[:, 54] = (150, 250)
    points[:, 58] = (160, 230)
    frame = compute_features(points)[0]
    assert frame[layout.SHOULDERS].tolist() == [[0.5, 0, 1], [-0.5, 0, 1]]
    assert frame[[54, 58]] == pytest.approx(np.array([[-1, 0.5, 1], [0.1, -0.2, 1]]), abs=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_features_are_invariant_to_position_size_and_aspect(seed):
    rng, points = np.random.default_rng(seed), generate_points(seed)
    size, y_scale = rng.uniform(0.001, 5), rng.uniform(0.5, 2)
    moved = ((points + rng.uniform(-500, 500, 2)) * size * (1, y_scale)).astype("f4")
    assert np.allclose(
        compute_features(moved, y_scale=1 / y_scale), compute_features(points), atol=3e-3
    )


def test_only_short_inner_gaps_are_filled():
    track = [NAN, 1, NAN, NAN, 4, NAN, NAN, NAN, 8, NAN]
    filled = interpolate_gaps(np.repeat(np.array(track)[:, None, None], 2, 2), 2)
    assert np.allclose(filled[:, 0, 1], [NAN, 1, 2, 3, 4, NAN, NAN, NAN, 8, NAN], equal_nan=True)
    features = compute_features(generate_points(0))
    assert features[4, layout.FACE, 2].all() and not features[2:10, layout.LEFT_HAND].any()


@pytest.mark.parametrize(("source", "target"), [(25, 12), (29.97, 25), (12, 30), (60, 25)])
def test_resampling_interpolates_in_time(source, target):
    seconds = np.arange(round(3 * source)) / source
    times = resample_points(np.tile(seconds[:, None, None], (1, 1, 2)), source, target)[:, 0, 0]
    assert np.allclose(times, np.minimum(np.arange(3 * target) / target, seconds[-1]), atol=1e-5)


def test_a_clip_without_shoulders_has_no_point():
    points = generate_points(0)
    points[:, layout.LEFT_SHOULDER] = NAN
    assert not compute_features(points).any()


def test_swapped_hands_are_matched_to_their_wrists():
    points = generate_points(1)
    swapped = points.copy()
    swapped[:, layout.LEFT_HAND], swapped[:, layout.RIGHT_HAND] = points[:, 54:75], points[:, 33:54]
    assert np.array_equal(compute_features(swapped), compute_features(points))


@pytest.mark.parametrize("subsets", SUBSETS)
def test_mirroring_equals_mirrored_footage_and_is_its_own_inverse(subsets):
    original, mirror_features = (
        compute_features(generate_points(2), subsets).reshape(12, -1),
        PoseAugmentation(subsets).mirror_features,
    )
    assert np.array_equal(
        mirror_features(original),
        compute_features(generate_points(2), subsets, mirrored=True).reshape(12, -1),
    )
    assert np.array_equal(mirror_features(mirror_features(original)), original)


def test_mirror_indices_are_symmetric_on_a_real_face(real_data):
    (path,) = real_data.glob("phoenix14t/*.pose")
    points = np.nanmedian(read_pose(path).points[:, layout.FACE], 0)
    mirror_indices = layout.MIRROR_INDICES[layout.FACE] - layout.FACE.start
    # The midpoints lie on one line, and the pair is perpendicular to it.
    midpoints, differences = (points + points[mirror_indices]) / 2, points - points[mirror_indices]
    line = np.polyval(np.polyfit(midpoints[:, 1], midpoints[:, 0], 1), midpoints[:, 1])
    assert np.abs(midpoints[:, 0] - line).max() < 0.1 * np.ptp(points[:, 0])
    assert (np.abs(differences[:, 1]) <= 0.3 * np.abs(differences[:, 0])).all()


@pytest.mark.parametrize("seed", range(3))
def test_one_affine_map_applies_to_all_points(seed):
    original = compute_features(generate_points(seed))
    augment = PoseAugmentation(layout.DEFAULT_SUBSETS, affine=0.3)
    changed = augment(original.reshape(12, -1), np.random.default_rng(seed)).reshape(original.shape)
    assert (
        np.array_equal(changed[..., 2], original[..., 2])
        and not changed[original[..., 2] == 0].any()
    )
    assert not np.allclose(changed, original, atol=0.02)
    matrix = np.linalg.lstsq(original[0, layout.BODY], changed[0, layout.BODY])[0]
    fingertip = [np.append(each[5, 54, :2] + each[5, 58, :2], 1) for each in (original, changed)]
    assert np.allclose(fingertip[0] @ matrix, fingertip[1], atol=1e-4)


def test_absent_points_reach_neither_the_statistics_nor_the_model(tmp_path):
    frames = np.array([[2, 4, 1], [0, 0, 0], [4, 8, 1]], "f2")
    writer, settings = StoreWriter(tmp_path / "s.h5"), {"kind": "pose", "dim": 3, "stride": 1}
    writer.add_clip("a", frames[:2]), writer.add_clip("b", frames[2:])
    writer.write(["a", "b"], settings)
    store, standardizer = FeatureStore(tmp_path / "s.h5"), Standardizer(settings)
    standardizer.fit(store.mean, store.std)
    standardized = standardizer(torch.from_numpy(frames).float())
    assert (
        standardized[:, :2].tolist() == [[-1, -1], [0, 0], [1, 1]]
        and standardized[1, 2] < 0 < standardized[0, 2]
    )


def test_subset_sizes_and_suggestions():
    sizes = {name: len(layout.select_point_indices([name])) for name in layout.SUBSETS}
    assert sizes == {"body": 33, "upper_body": 25, "hands": 42, "face": 44, "mouth": 20}
    with pytest.raises(SltError, match="did you mean hands"):
        layout.select_point_indices(["hand"])
