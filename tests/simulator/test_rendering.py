"""Rendering the simulated signer to video."""

import shutil

import av
import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.frame_augmentation import get_center_crop_slice
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.simulator import Simulator
from slt_fairseq.simulator.language import GLOSSES
from slt_fairseq.simulator.rendering import (
    HAND_SCALE,
    VIEWPORT_CENTER,
    VIEWPORT_SIZE,
    render_frames,
    sample_palette,
)
from slt_fairseq.simulator.skeleton import HANDS, RIGHT
from slt_fairseq.text.table import read_table
from tests.helpers import run_slt

SMALL_CORPUS_FLAGS = ("--train", 3, "--dev", 1, "--test", 1, "--pairs", 2, "--monolingual", 2)
VIDEO_FLAGS = ("--video", "--video-size", 48)


@pytest.fixture(scope="module")
def video_corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("video_corpus")
    run_slt("simulate", "--output", directory, *SMALL_CORPUS_FLAGS, *VIDEO_FLAGS)
    return directory


def read_corpus_rows(directory):
    return list(read_table(directory / "corpus.tsv", ["id"]))


def read_file_contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def render_clip(glosses, signer, clip, size):
    simulator = Simulator()
    points, _ = simulator.generate_landmarks(glosses, signer, clip)
    return np.stack(
        list(
            render_frames(
                points, simulator.get_body_geometry(signer), sample_palette(signer, 1), size
            )
        )
    )


def compute_palm_pixels(points, geometry, size):
    """Return the expected (T, 2) pixel x and y of the dominant palm's centre."""
    hand = (points[:, HANDS[RIGHT]] - geometry.center) / geometry.shoulder_width
    palm = hand[:, 0] + HAND_SCALE * (hand[:, [0, 5, 9, 13, 17]].mean(1) - hand[:, 0])
    return np.floor(((palm - VIEWPORT_CENTER) / VIEWPORT_SIZE + 0.5) * size).astype(int)


def test_videos_show_the_frames_of_the_performance(video_corpus):
    for row in read_corpus_rows(video_corpus):
        assert row["media"] == f"clips/{row['id']}.sim.mp4"
        with av.open(video_corpus / row["media"]) as video:
            assert video.streams.video[0].average_rate == 25
            frames = np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode()])
        expected = render_clip(row["gloss"].split(), row["signer"], row["id"], 48).astype(int)
        assert frames.shape == expected.shape
        errors = [np.abs(frames - np.roll(expected, shift, 0)).mean() for shift in (0, -1, 1)]
        assert errors[0] < min(5, *errors[1:])


def test_poses_replace_videos_and_have_the_same_tables(video_corpus, tmp_path):
    directory = shutil.copytree(video_corpus, tmp_path / "corpus")
    (directory / "clips/killed.sim.mp4.slt.tmp").touch()
    (directory / "clips/mine.mp4").touch()
    run_slt("simulate", "--output", directory, *SMALL_CORPUS_FLAGS)
    names = {f"{row['id']}.sim.npy" for row in read_corpus_rows(video_corpus)}
    assert {path.name for path in (directory / "clips").iterdir()} == names | {"mine.mp4"}
    for name in ("boundaries.tsv", "pairs.tsv", "monolingual.txt"):
        assert (directory / name).read_bytes() == (video_corpus / name).read_bytes()


def test_the_output_does_not_depend_on_the_job_count(video_corpus, tmp_path):
    run_slt("simulate", "--output", tmp_path, *SMALL_CORPUS_FLAGS, *VIDEO_FLAGS, "--nj", 2)
    assert read_file_contents(tmp_path) == read_file_contents(video_corpus)


def test_moved_videos_become_a_store_that_is_marked_as_simulated(video_corpus, tmp_path):
    table = shutil.copy(video_corpus / "corpus.tsv", tmp_path)
    run_slt(
        *("prepare", "--corpus", table, "--media", video_corpus / "clips"),
        *("--lang", "en", "--feats", "rgb", "--output", tmp_path / "data"),
    )
    run_slt("features", tmp_path / "data", "--frame-size", 32, "--splits", "train")
    data = DataDirectory(tmp_path / "data")
    assert data.simulated
    poses = [
        Simulator().perform(clip.gloss.split(), clip.signer, clip.id)[0]
        for clip in data.read_clips("train")
    ]
    assert FeatureStore(data.get_store_path("train")).n_frames.tolist() == list(map(len, poses))


def test_landmarks_equal_the_poses_at_zero_difficulty():
    simulator = Simulator(difficulty=0)
    points, spans = simulator.generate_landmarks(["BOOK", "I"], "ann", "clip")
    poses, boundaries = simulator.perform(["BOOK", "I"], "ann", "clip")
    assert np.array_equal(points.astype(np.float16), poses[..., :2])
    assert np.array_equal(spans, boundaries)


@pytest.mark.parametrize("signer", ["signer1", "signer2", "signer3", "signer4"])
def test_the_dominant_hand_has_contrast_and_is_inside_the_center_crop(signer):
    simulator, palette = Simulator(), sample_palette(signer, 1)
    points, spans = simulator.generate_landmarks(GLOSSES, signer, "clip")
    points, geometry = points[spans.sum(1) // 2], simulator.get_body_geometry(signer)
    frames = np.stack(list(render_frames(points, geometry, palette, 32)))
    x, y = compute_palm_pixels(points, geometry, 32).T
    assert (
        get_center_crop_slice(32).start <= min(*x, *y)
        and max(*x, *y) < get_center_crop_slice(32).stop
    )
    backdrop_brightness = max(
        np.mean(color) for color in (palette.face, palette.background, palette.sleeves)
    )
    palm_brightness = frames[np.arange(len(frames)), y, x].mean(1)
    assert (
        np.mean(palm_brightness > backdrop_brightness + 20) > 0.9
    )  # a hand seen edge-on is about a pixel thick


def test_a_frame_depends_on_its_pose_and_signer_alone():
    simulator = Simulator()
    points, _ = simulator.generate_landmarks(["BOOK", "I"], "ann", "clip")

    def render_points(points, signer):
        return np.stack(
            list(
                render_frames(
                    points, simulator.get_body_geometry("ann"), sample_palette(signer, 1), 32
                )
            )
        )

    assert np.array_equal(render_points(points, "ann")[::-3], render_points(points[::-3], "ann"))
    assert (render_points(points[:1], "ann") != render_points(points[:1], "bob")).any(
        -1
    ).mean() > 0.99


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--video-size 64", "add --video or drop it"),
        ("--video --video-size 33", "an even number from 16 to 1024, not 33"),
        ("--video --video-size 0", "an even number from 16 to 1024, not 0"),
        ("--video --video-size 4096", "an even number from 16 to 1024, not 4096"),
    ],
)
def test_invalid_sizes_are_rejected(flags, message, tmp_path, capsys):
    assert main(["simulate", "--output", str(tmp_path), *flags.split()]) == 1
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())
