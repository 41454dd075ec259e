"""Stage 2 on videos, with the real tracker."""

import pickle
import shutil

import numpy as np
import pytest

from slt_fairseq.features.store import FeatureStore
from slt_fairseq.text.table import read_table, write_table
from tests.footage import draw_signer_frames, write_frames, write_video
from tests.helpers import (
    TRANSLATION_FLAGS,
    get_error_line,
    parse_hypotheses,
    run_command,
    run_fairseq,
    run_slt,
)

FRAME_COUNT = 8


def prepare_corpus(directory, rows, *flags, columns=("id", "split", "media")):
    table = directory / "corpus.tsv"
    write_table(table, [*columns, "text"], ([*row, "a sentence"] for row in rows))
    run_slt("prepare", "--corpus", table, "--lang", "en", "--output", directory / "data", *flags)


def extract_features(directory, *flags, ok=True):
    return run_command(["slt", "features", "data", "--nj", 2, *flags], directory, ok)


def read_features_by_clip(directory, feats="pose"):
    features = {}
    for path in directory.glob(f"dump/{feats}/*.h5"):
        store = FeatureStore(path)
        for n, clip in enumerate(store.ids):
            features[clip] = store.read_spans(np.array([[n, 0, store.n_frames[n]]]))
    return features


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    """Extract one clip in four encodings, two other clips, and two without a signer."""
    directory, frames = tmp_path_factory.mktemp("footage"), draw_signer_frames(FRAME_COUNT)
    write_video(directory / "-a b.mp4", frames)
    write_video(directory / "rotated.mp4", frames, rotation=90)
    write_frames(directory / "frames", frames, "{}.png", first=5)
    write_video(
        directory / "long.mp4", draw_signer_frames(5, 1) + frames + draw_signer_frames(2, 1)
    )
    write_video(directory / "blank.mp4", [np.full_like(frames[0], 90)] * 3)
    write_video(directory / "blank2.mp4", [np.full_like(frames[0], 99)] * 3)
    write_video(directory / "other.mp4", draw_signer_frames(FRAME_COUNT, 2))
    write_video(directory / "third.mp4", draw_signer_frames(FRAME_COUNT, 3))
    rows = [
        ("plain", "train", "-a b.mp4", "", ""),
        ("rotated", "train", "rotated.mp4", "", ""),
        ("cut", "train", "long.mp4", "0,2", "0,52"),
        ("late", "train", "long.mp4", "9", "10"),
        ("blank", "train", "blank.mp4", "", ""),
        ("frames", "train", "frames", "", ""),
        ("third", "dev", "third.mp4", "", ""),
        ("other", "test", "other.mp4", "", ""),
        ("blank2", "test", "blank2.mp4", "", ""),
    ]
    prepare_corpus(directory, rows, columns=("id", "split", "media", "start", "end"))
    (directory / "stdout.txt").write_text(extract_features(directory).stdout)
    return directory


def test_every_encoding_of_a_clip_gives_the_same_features(workdir):
    features = read_features_by_clip(workdir)
    assert features["plain"].shape == (FRAME_COUNT, 357) and features["plain"][:, 2::3].mean() > 0.7
    for clip_id in ("rotated", "cut", "frames"):
        assert np.array_equal(features[clip_id], features["plain"])
    assert not np.array_equal(features["other"], features["plain"])


def test_a_segment_beyond_its_video_is_rejected_in_stage_1(workdir):
    (row,) = read_table(workdir / "data/rejected.tsv", ["id", "reason"])
    assert (row["id"], row["reason"]) == ("late", "starts at 9 s, but its media last 0.60 s")


def test_a_pose_file_gives_the_features_of_its_video(workdir, tmp_path):
    for name, video in {"train": "other", "dev": "third", "test": "rotated"}.items():
        run_slt("pose", workdir / f"{video}.mp4", "--output", tmp_path / f"{name}.pose")
    prepare_corpus(tmp_path, [(name, name, f"{name}.pose") for name in ("train", "dev", "test")])
    extract_features(tmp_path)
    assert np.array_equal(
        read_features_by_clip(tmp_path)["test"], read_features_by_clip(workdir)["plain"]
    )


def test_mirrored_footage_is_flipped_back_once(workdir, tmp_path):
    names = ("train", "dev", "test")
    for name, seed in zip(names, (2, 1, 0), strict=True):
        frames = draw_signer_frames(FRAME_COUNT, seed)
        write_video(tmp_path / f"{name}.mp4", [frame[:, ::-1] for frame in frames])
    prepare_corpus(tmp_path, [(name, name, f"{name}.mp4") for name in names], "--mirrored")
    extract_features(tmp_path)
    assert np.array_equal(
        read_features_by_clip(tmp_path)["test"], read_features_by_clip(workdir)["plain"]
    )


def test_a_clip_without_a_signer_is_reported_and_neither_trained_on_nor_translated(workdir):
    assert "no signer was found in 2 clips (blank, blank2)" in (workdir / "stdout.txt").read_text()
    rates = {row["id"]: row["body"] for row in read_table(workdir / "dump/pose/detection.tsv", [])}
    assert (rates["plain"], rates["blank"]) == ("1.0", "0.0")
    trained = run_fairseq(
        "train", workdir, f"{TRANSLATION_FLAGS} --max-update 30 --no-epoch-checkpoints"
    )
    assert "1 training clips have no signer in view: blank" in trained.stdout + trained.stderr
    flags = "--task slt_translation --path checkpoints/checkpoint_last.pt"
    assert parse_hypotheses(run_fairseq("generate", workdir, flags)) == {0: "a sentence", 1: ""}


def test_other_settings_and_a_moved_corpus_track_nothing_again(workdir, tmp_path):
    moved = shutil.copytree(workdir, tmp_path / "moved", copy_function=shutil.copy)
    (moved / "corpus.tsv").unlink()
    prepare_corpus(
        moved,
        [("b", "train", "other.mp4"), ("c", "dev", "third.mp4"), ("d", "test", "rotated.mp4")],
    )
    assert (
        "3 of 3 clips are done already"
        in extract_features(moved, "--fps", 12.5, "--landmarks", "hands").stdout
    )
    assert np.allclose(
        read_features_by_clip(moved)["b"],
        read_features_by_clip(workdir)["other"][::2, 99:225],
        atol=0.01,
    )
    settings = FeatureStore(moved / "dump/pose/train.h5").settings
    assert (settings["fps"], settings["tracker_version"]) == (12.5, "mediapipe 0.10.14")


@pytest.mark.parametrize("feats", ["pose", "rgb"])
def test_corrupt_videos_are_reported_and_other_results_are_cached(tmp_path, feats):
    for n in range(4):
        write_video(
            tmp_path / f"{n}.mp4", draw_signer_frames(4, n), muxer={"movflags": "faststart"}
        )
    content = (tmp_path / "1.mp4").read_bytes()
    (tmp_path / "1.mp4").write_bytes(content[: len(content) // 2])
    (tmp_path / "2.mp4").write_text("not a video")
    rows = [(n, split, f"{n}.mp4") for n, split in enumerate(["train", "train", "dev", "test"])]
    prepare_corpus(tmp_path, rows, "--feats", feats)
    assert "1.mp4" in get_error_line(
        extract_features(tmp_path, ok=False)
    ) and not read_features_by_clip(tmp_path, feats)
    assert [row["id"] for row in read_table(tmp_path / f"dump/{feats}/failed.tsv", [])] == [
        "1",
        "2",
    ]

    (tmp_path / "1.mp4").write_bytes(content)
    write_video(tmp_path / "2.mp4", draw_signer_frames(4, 2))
    user_directory = write_frames(tmp_path / f"dump/{feats}/compressed", draw_signer_frames(1))
    assert "2 of 4 clips are done already" in extract_features(tmp_path).stdout and any(
        user_directory.iterdir()
    )
    assert (
        len(read_features_by_clip(tmp_path, feats)) == 4
        and not (tmp_path / f"dump/{feats}/failed.tsv").exists()
    )


def test_rgb_frames_are_compressed_and_read_by_span(tmp_path):
    for n, name in enumerate(["a", "b", "c", "d"]):
        frames = [np.full((90, 120, 3), (10 * t, 50 * n, 200), "u1") for t in range(20)]
        write_video(tmp_path / f"{name}.mp4", frames, fps=50)
    splits = {"a": "train", "b": "train", "c": "dev", "d": "test"}
    prepare_corpus(
        tmp_path, [(name, s, f"{name}.mp4") for name, s in splits.items()], "--feats", "rgb"
    )
    extract_features(tmp_path, "--frame-size", 64)
    store = pickle.loads(pickle.dumps(FeatureStore(tmp_path / "dump/rgb/train.h5")))
    assert store.n_frames.tolist() == [10, 10] and store.rows.nbytes < 20 * 64 * 64 * 3 / 10
    frames = store.read_spans(np.array([[1, 7, 9], [0, 0, 1]]))
    assert frames.shape == (3, 64, 64, 3)
    assert np.allclose(frames.mean((1, 2)), [(140, 50, 200), (160, 50, 200), (0, 0, 200)], atol=2)
    assert sorted(path.name for path in store.path.parent.iterdir()) == [
        "dev.h5",
        "test.h5",
        "train.h5",
    ]


def test_video_under_imported_names_the_option(workdir, tmp_path):
    names = {"train": "other.mp4", "dev": "third.mp4", "test": "rotated.mp4"}
    prepare_corpus(
        tmp_path, [(s, s, workdir / media) for s, media in names.items()], "--feats", "imported"
    )
    assert "give --feats pose" in get_error_line(extract_features(tmp_path, ok=False))
