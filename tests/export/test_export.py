import contextlib
import gzip
import json
import pickle
import re
import shutil
import subprocess
import time
from dataclasses import replace
from itertools import groupby, pairwise, permutations
from pathlib import Path

import av
import numpy as np
import pytest
from pose_format import Pose

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.export.directory import _lock_directory
from slt_fairseq.export.frames import stitch_frames
from slt_fairseq.export.inputs import ExportInputs
from slt_fairseq.export.samples import ClipSpan, ExportSample, SampleGenerator
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.media.opening import open_video
from slt_fairseq.media.video_writer import write_video
from slt_fairseq.pipeline.steps import runner
from slt_fairseq.pose import layout
from slt_fairseq.pose.pose_file import write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.signs.bank import SignInstance, write_bank
from slt_fairseq.text.table import read_pipe_separated, read_table, write_table
from slt_fairseq.workdir.experiment import ExperimentSettings
from tests import footage
from tests.helpers import SUBPROCESS_ENV, run_slt, write_toy_corpus

CORPUS_COLUMNS = ["id", "split", "signer", "gloss", "text", "media"]
GLOSSES = ["SUN RAIN", "WIND FOG", "RAIN ICE", "ICE SUN"]


def run_step(workdir, directory, stage, command, outputs, **inputs):
    """Run an slt command, if there is one, and record it as a recipe does."""
    with contextlib.chdir(workdir):
        if command:
            run_slt(*command.split())
        paths = [(kind, path) for kind, paths in inputs.items() for path in paths.split()]
        record = runner.plan_step(
            Path(directory), stage, [["slt", *command.split()]], paths, outputs
        )
        replace(record, finished=True).save(Path(directory))


def filter_pairs(workdir, name="stitch", flags="--bank dump/bank/b"):
    directory, table = f"dump/synthetic/{name}", workdir / "pairs.tsv"
    command = f"pairs data --pairs {table} --output {directory} {flags}"
    run_step(workdir, directory, 6, command, ["pairs.tsv"], file=f"{table} dump/bank/b/bank.tsv")


def run_stages(workdir, feats, prepare="", features=""):
    """Run stages 1 to 6, with a bank of equally long signs that are one frame apart."""
    command = f"prepare --corpus corpus.tsv --lang en --feats {feats} --output data {prepare}"
    run_step(workdir, "data", 1, command, ["train.tsv"])
    command = f"features data --splits train --frame-size 16 {features}"
    run_step(workdir, f"dump/{feats}", 2, command, ["train.h5"], media="data/train.tsv")
    store, signs = open_train_store(workdir), []
    for clip, frames in zip(
        DataDirectory(workdir / "data").read_clips("train"), store.n_frames, strict=True
    ):
        edges = np.linspace(0, frames + 1, len(clip.gloss.split()) + 1).astype(int).tolist()
        for gloss, (start, end) in zip(clip.gloss.split(), pairwise(edges), strict=True):
            signs.append(SignInstance(clip.id, clip.signer, gloss, start, end - 1, 1.0))
    write_bank(workdir / "dump/bank/b", signs, [], {})
    run_step(workdir, "dump/bank/b", 4, "", ["bank.tsv"], file=f"dump/{feats}/train.h5")
    filter_pairs(workdir)
    return workdir


def write_small_corpus(workdir, media):
    """Write two training clips, one for dev and one for test, from four files."""
    splits = ["train", "train", "dev", "test"]
    rows = [
        (f"c{n}", split, "ann", gloss, gloss.lower(), path)
        for n, (split, gloss, path) in enumerate(zip(splits, GLOSSES, media, strict=True))
    ]
    write_table(workdir / "corpus.tsv", CORPUS_COLUMNS, rows)
    pairs = [" ".join(glosses) for glosses in permutations(["SUN", "RAIN", "WIND", "FOG"])]
    write_table(workdir / "pairs.tsv", ["gloss", "text"], [(pair, pair.lower()) for pair in pairs])
    return workdir


def open_train_store(workdir):
    return FeatureStore(DataDirectory(workdir / "data").get_store_path("train"))


def build_export_arguments(workdir, count, *flags, output="out"):
    fixed = ["export", "--workdir", workdir, "--method", "stitch", "--output", workdir / output]
    return [str(word) for word in (*fixed, "--count", count, *flags)]


def run_export(workdir, count, *flags, output="out"):
    run_slt(*build_export_arguments(workdir, count, *flags, output=output))
    return workdir / output


def get_export_error(capsys, *arguments, **options):
    assert main(build_export_arguments(*arguments, **options)) == 1
    return capsys.readouterr().err


def iterate_exported_samples(output_directory):
    """Yield each row of synthetic.tsv, with its spans as (clip, start, end)."""
    spans = groupby(
        read_table(output_directory / "spans.tsv", ["sample"]), lambda row: row["sample"]
    )
    for row, (name, span_rows) in zip(
        read_table(output_directory / "synthetic.tsv", CORPUS_COLUMNS), spans, strict=True
    ):
        span_rows = list(span_rows)
        assert name == row["id"]
        assert [span["position"] for span in span_rows] == [str(n) for n in range(len(span_rows))]
        assert [span["gloss"] for span in span_rows if span["kind"] == "sign"] == row[
            "gloss"
        ].split()
        yield row, [(span["clip"], int(span["start"]), int(span["end"])) for span in span_rows]


def concatenate_spans(clips, spans):
    return np.concatenate([clips[clip][start:end] for clip, start, end in spans])


def read_stored_clips(workdir):
    store = open_train_store(workdir)
    return dict(zip(store.ids, np.split(store.rows, store.offsets[1:-1]), strict=True))


def import_export(workdir, flags="", splits="train dev test"):
    """Return a new workdir of the export's table, joined with the real dev and test rows."""
    real = [
        row for row in read_table(workdir / "corpus.tsv", CORPUS_COLUMNS) if row["split"] != "train"
    ]
    rows = [
        [*(row[column] for column in CORPUS_COLUMNS[:-1]), row.path.parent / row["media"]]
        for row in [*read_table(workdir / "out/synthetic.tsv", CORPUS_COLUMNS), *real]
    ]
    write_table(workdir / "joined.tsv", CORPUS_COLUMNS, rows)
    data = workdir / "again/data"
    run_slt(
        "prepare", "--corpus", workdir / "joined.tsv", "--lang=en", "--output", data, *flags.split()
    )
    run_slt("features", data, "--frame-size", 16, "--splits", *splits.split())
    return data.parent


def read_files(directory):
    files = filter(Path.is_file, directory.rglob("*"))
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def decode_video(path):
    with av.open(str(path)) as container:
        stream = container.streams.video[0]
        assert (stream.cctx.name, stream.cctx.format.name) == ("h264", "yuv420p")
        frames = [frame.to_ndarray(format="rgb24") for frame in container.decode(stream)]
        return np.stack(frames), float(stream.average_rate)


@pytest.fixture
def toy_workdir(tmp_path):
    write_toy_corpus(tmp_path)
    return run_stages(tmp_path, "imported")


def test_videos_of_odd_size_are_padded_and_repeatable(tmp_path):
    frames = [np.full((33, 47, 3), (200, 20 * n, 90), np.uint8) for n in range(7)]
    for name in ("a.mp4", "b.mp4"):
        write_video(tmp_path / name, iter(frames), 30000 / 1001)
    decoded, fps = decode_video(tmp_path / "a.mp4")
    assert (decoded.shape, fps) == ((7, 34, 48, 3), 30000 / 1001)
    assert np.abs(decoded[:, :33, :47] - np.array(frames, int)).max() <= 4
    assert (tmp_path / "a.mp4").read_bytes() == (tmp_path / "b.mp4").read_bytes()


def test_arrays_are_their_spans_and_are_read_back(toy_workdir):
    output_directory, clips = run_export(toy_workdir, 9), read_stored_clips(toy_workdir)
    reimported = read_stored_clips(import_export(toy_workdir))
    assert list(reimported) == [f"stitch-1-000000{n}" for n in range(1, 10)]
    for row, spans in iterate_exported_samples(output_directory):
        assert len(spans) == 5  # three signs and two transitions
        assert np.array_equal(reimported[row["id"]], concatenate_spans(clips, spans))
        assert {f"signer{frame[-1]:.0f}" for frame in reimported[row["id"]]} == {row["signer"]}
    summary = json.loads((output_directory / "export.json").read_text())
    assert (summary["version"], summary["count"], summary["settings"]["format"]) == (1, 9, "npy")


def test_draws_follow_the_seed_and_the_method(toy_workdir):
    filter_pairs(toy_workdir, "signbt_x", "--bank dump/bank/b --draw any_signer")
    filter_pairs(toy_workdir, "stitch-l2", "--bank dump/bank/b --draw nearest")

    def draw_samples(method, tag="", seed=1, count=1100):
        return list(
            SampleGenerator(
                ExportInputs.from_workdir(toy_workdir, method, tag), seed, {}
            ).iterate_samples(count)
        )

    stitched, pairs = (
        draw_samples("stitch"),
        ExportInputs.from_workdir(toy_workdir, "stitch", "").pairs,
    )
    assert stitched[:7] == draw_samples("stitch", count=7)
    assert [s.spans for s in stitched[:7]] != [
        s.spans for s in draw_samples("stitch", seed=2, count=7)
    ]
    assert sorted((s.gloss, s.text) for s in stitched[: len(pairs)]) == sorted(pairs)
    assert len({sample.id for sample in stitched}) == 1100
    assert {(len(s.spans), bool(s.signer)) for s in stitched + draw_samples("stitch-l2")} == {
        (5, True)
    }
    assert {(len(s.spans), bool(s.signer)) for s in draw_samples("signbt", "x")} == {
        (3, True),
        (3, False),
    }


def test_the_experiment_is_found_by_its_stored_method_and_tag(toy_workdir):
    parents = {"synthetic": "dump/synthetic/stitch"}
    settings = ExperimentSettings(task="translation", method="my_own", tag="a_b", parents=parents)
    settings.save(toy_workdir / "exp/mine")
    output = run_export(toy_workdir, 1, "--method", "my_own", "--tag", "a_b")
    assert (output / "clips/mine-1-0000001.npy").exists()


def test_a_killed_export_resumes_to_the_same_files(toy_workdir):
    clips = toy_workdir / "out/clips"
    with subprocess.Popen(
        ["slt", *build_export_arguments(toy_workdir, 10**5)],
        env=SUBPROCESS_ENV,
        stdout=subprocess.DEVNULL,
    ) as run:
        while run.poll() is None and len(list(clips.glob("*"))) < 3:
            time.sleep(0.005)
        run.kill()
    assert sorted(path.name for path in clips.parent.iterdir()) == [
        ".unfinished",
        "clips",
        "export.json",
    ]
    mtimes = {path: path.stat().st_mtime_ns for path in clips.iterdir()}
    count = len(mtimes) + 10
    (toy_workdir / f"out/.unfinished/stitch-1-{count:07d}.npy").write_text("half")
    assert read_files(run_export(toy_workdir, count)) == read_files(
        run_export(toy_workdir, count, "--nj", 2, output="whole")
    )
    assert mtimes == {path: path.stat().st_mtime_ns for path in mtimes}


def test_an_output_directory_is_never_mixed_or_overwritten(toy_workdir, capsys):
    output_directory = run_export(toy_workdir, 3)
    (output_directory / "notes.txt").write_text("mine")
    before = read_files(output_directory)
    assert read_files(run_export(toy_workdir, 3)) == before
    assert "whose seed differs" in get_export_error(capsys, toy_workdir, 3, "--seed", 2)
    assert "give --count 3 or more" in get_export_error(capsys, toy_workdir, 2)
    with _lock_directory(output_directory):
        assert "another export is writing" in get_export_error(capsys, toy_workdir, 4)
    assert read_files(output_directory) == before
    (output_directory / "synthetic.tsv").write_bytes(before["synthetic.tsv"] + b"my own row\n")
    assert "synthetic.tsv is not as slt export wrote it" in get_export_error(capsys, toy_workdir, 4)
    assert "clips was not written by slt export" in get_export_error(
        capsys, toy_workdir, 3, output="."
    )
    write_table(
        toy_workdir / "pairs.tsv", ["gloss", "text"], [("SUN SUN ICE", "sun and sun and ice")]
    )
    assert "pairs.tsv changed; run the recipe from --stage 6" in get_export_error(
        capsys, toy_workdir, 3
    )
    filter_pairs(toy_workdir)
    assert "whose dump/synthetic/stitch/pairs.tsv differs" in get_export_error(
        capsys, toy_workdir, 3
    )


def test_the_size_is_estimated_before_anything_is_written(toy_workdir, capsys):
    run_export(toy_workdir, 10**9, "--dry-run")
    estimate = re.search(r"estimated size: ([\d.]+)TB", capsys.readouterr().out)
    assert float(estimate[1]) == pytest.approx(6.1, rel=0.05)  # one disk block each, and the tables
    if shutil.disk_usage(toy_workdir).free < 5e12:
        assert "lower --count" in get_export_error(capsys, toy_workdir, 10**9)
    assert not (toy_workdir / "out").exists()


def test_what_cannot_be_exported_is_refused_with_its_reason(toy_workdir, capsys):
    filter_pairs(toy_workdir, "stitch_blank", "--draw blank")
    filter_pairs(toy_workdir, "stitch_glosses", "")
    ExperimentSettings(task="translation", method="twice").save(toy_workdir / "exp/twice")
    for flags, message in {
        "--method twice": "it trains on the real clips alone",
        "--method signbt": "through stage 6 with --method signbt",
        "--tag other": "it has no --tag and --tag blank and --tag glosses",
        "--method stich": "did you mean stitch?",
        "--tag blank": "its samples are blank",
        "--tag glosses": "its model reads glosses",
        "--format mp4": "clip0.npy is neither; choose npy",
        "--format pose": "does not suit the imported features",
        "--seed -1": "--seed from 0",
    }.items():
        assert message in get_export_error(capsys, toy_workdir, 1, *flags.split())
    (toy_workdir / "dump/bank/b/bank.tsv").unlink()
    assert "lacks bank.tsv; run the recipe from --stage 4" in get_export_error(
        capsys, toy_workdir, 1
    )
    np.save(toy_workdir / "clips/clip0.npy", np.ones((40, 7), np.float32))
    assert "media of data/train.tsv changed; run the recipe from --stage 2" in get_export_error(
        capsys, toy_workdir, 1
    )
    assert not (toy_workdir / "out").exists()


def test_a_bank_of_older_features_is_refused(toy_workdir, capsys):
    np.save(toy_workdir / "clips/clip0.npy", np.ones((40, 7), np.float32))
    run_step(toy_workdir, "dump/imported", 2, "features data", ["train.h5"], media="data/train.tsv")
    assert "bank/b is out of date; run the recipe from --stage 4" in get_export_error(
        capsys, toy_workdir, 1
    )


def test_frames_equal_the_source_frames_and_have_gfslt_labels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(4, 9, 11, 7, 3), dtype=np.uint8)
    media = [footage.write_frames(tmp_path / f"c{n}", clip) for n, clip in enumerate(pixels)]
    workdir = run_stages(write_small_corpus(tmp_path, media), "rgb", "--mirrored")
    output_directory = run_export(workdir, 3, "--format", "frames")
    labels = pickle.loads(gzip.decompress((output_directory / "labels.train").read_bytes()))
    assert len(labels) == 3
    for row, spans in iterate_exported_samples(output_directory):
        expected, name = concatenate_spans({"c0": pixels[0], "c1": pixels[1]}, spans), row["id"]
        assert np.array_equal(
            list(open_video(output_directory / row["media"]).iterate_frames()), expected
        )
        paths = sorted(
            str(path.relative_to(output_directory))
            for path in (output_directory / row["media"]).iterdir()
        )
        texts = {"name": name, "gloss": row["gloss"], "text": row["text"]}
        assert labels[name] == {**texts, "length": 19, "imgs_path": paths}
    assert open_train_store(import_export(workdir, "--feats rgb")).n_frames.tolist() == [19, 19, 19]


@pytest.mark.parametrize("fps", [25, 30, 12.5])
def test_spans_of_segments_are_the_frames_that_training_sees(tmp_path, fps):
    frames = [np.full((8, 12, 3), 4 * n, np.uint8) for n in range(60)]
    wide = Clip(
        "a", "", "", "", str(footage.write_video(tmp_path / "a.mp4", frames, 30)), 0.31, 1.7
    )
    white = [np.full((4, 2, 3), 255, np.uint8)] * 30
    tall = Clip("b", "", "", "", str(footage.write_video(tmp_path / "b.mp4", white, 30)))
    training_frames = list(
        open_video(Path(wide.media)).select_segment(0.31, 1.7).iterate_frames(fps)
    )
    spans = [
        (wide, 7, 11),
        (wide, 0, 2),
        (wide, len(training_frames) - 3, len(training_frames)),
        (tall, 1, 2),
    ]
    sample = ExportSample("", "", "", [ClipSpan(*span, "", None) for span in spans])
    *unscaled, fitted = stitch_frames(sample, fps, 25)
    assert np.array_equal(
        unscaled, training_frames[7:11] + training_frames[:2] + training_frames[-3:]
    )
    assert fitted[..., 0].tolist() == [[0] * 4 + [255] * 4 + [0] * 4] * 8


def generate_keypoints(points, frames=12):
    """Return four (frames, points, 2) clips of varied offset and scale, with fixed shoulders."""
    xy = np.random.default_rng(0).uniform(20, 80, (4, frames, points, 2))
    left = 5 if points == 133 else 11
    xy[:, :, left : left + 2] = [(70, 40), (30, 40)]
    return [(clip * (1 + n) + 9 * n).astype(np.float32) for n, clip in enumerate(xy)]


def assert_same_features(workdir, flags="--feats pose"):
    clips, reimported = read_stored_clips(workdir), import_export(workdir, flags)
    for row, spans in iterate_exported_samples(workdir / "out"):
        assert np.allclose(
            read_stored_clips(reimported)[row["id"]], concatenate_spans(clips, spans), atol=3e-3
        )
    return reimported


def test_pose_files_keep_all_points_and_give_training_s_features(tmp_path):
    clips = {}
    for n, xy in enumerate(generate_keypoints(543)):
        clips[f"c{n}"] = data = np.dstack([xy, xy[..., :1] / 100, np.full((12, 543, 1), 0.9)])
        data[:, 522:] = 0  # no right hand
        write_pose(tmp_path / f"c{n}.pose", PoseTrack(data.astype(np.float32), 25, 400, 300))
    workdir = run_stages(write_small_corpus(tmp_path, [f"{name}.pose" for name in clips]), "pose")
    for row, spans in iterate_exported_samples(run_export(workdir, 4)):
        pose = Pose.read((workdir / "out" / row["media"]).read_bytes())
        assert (pose.body.fps, pose.header.dimensions.width) == (25, 400)
        assert np.allclose(pose.body.confidence[:, 0], concatenate_spans(clips, spans)[..., 3])
        first = concatenate_spans(clips, spans[:1])
        assert np.allclose(pose.body.data.filled(0)[: len(first), 0], first[..., :3])
    assert_same_features(workdir)


@pytest.mark.parametrize(("points", "suffix"), [(75, ".sim.npy"), (133, ".npy")])
def test_keypoint_arrays_keep_their_tracker_and_simulated_suffix(tmp_path, capsys, points, suffix):
    for n, xy in enumerate(generate_keypoints(points)):
        np.save(tmp_path / f"c{n}{suffix}", np.dstack([xy, np.ones((12, points))]))
    workdir = run_stages(write_small_corpus(tmp_path, [f"c{n}{suffix}" for n in range(4)]), "pose")
    output_directory = run_export(workdir, 3, "--format", "npy")
    assert (output_directory / f"clips/stitch-1-0000003{suffix}").exists()
    assert DataDirectory(assert_same_features(workdir) / "data").simulated == (points == 75)
    if points == 133:
        assert "the whole_body features" in get_export_error(capsys, workdir, 3, "--format", "pose")


def test_tracked_landmarks_match_the_mirrored_video(tmp_path):
    clips = [[frame[:, ::-1] for frame in footage.draw_signer_frames(5, n)] for n in range(4)]
    media = [footage.write_video(tmp_path / f"c{n}.mp4", clip) for n, clip in enumerate(clips)]
    workdir = run_stages(write_small_corpus(tmp_path, media), "pose", "--mirrored")
    [(row, spans)] = iterate_exported_samples(run_export(workdir, 1))
    points = footage.read_pose(workdir / "out" / row["media"]).points
    assert len(points) == sum(end - start for _, start, end in spans) == 11
    higher, lower = np.nanmedian(points[:, [layout.LEFT_WRIST, layout.RIGHT_WRIST]], 0)
    assert higher[1] < lower[1] < 260  # a mirror shows the raised right hand as a left one
    assert 0 < lower[0] < 105 < higher[0] < 210


def test_real_videos_match_their_recorded_spans(real_data, tmp_path):
    corpus, columns = real_data / "phoenix14t", ["name", "v", "s", "e", "speaker", "orth", "text"]
    videos = {path.stem: path for path in sorted((corpus / "videos").glob("*.mp4"))}
    lists = (read_pipe_separated(path, columns) for path in (corpus / "annotations").glob("*.csv"))
    labels = {row["name"]: row for rows in lists for row in rows if row["name"] in videos}
    rows = [
        (name, split, labels[name]["speaker"], labels[name]["orth"], labels[name]["text"], path)
        for (name, path), split in zip(
            videos.items(), ["dev", "test"] + ["train"] * 10, strict=True
        )
    ]
    write_table(tmp_path / "corpus.tsv", CORPUS_COLUMNS, rows)
    pairs = [[" ".join(cell.split()[::-1]) for cell in row[3:5]] for row in rows[2:]]
    write_table(tmp_path / "pairs.tsv", ["gloss", "text"], pairs)
    output_directory = run_export(run_stages(tmp_path, "rgb"), 3)
    for row, spans in iterate_exported_samples(output_directory):
        originals = {clip: decode_video(videos[clip])[0] for clip in {span[0] for span in spans}}
        expected, (frames, fps) = (
            concatenate_spans(originals, spans).astype(np.int16),
            decode_video(output_directory / row["media"]),
        )
        assert (frames.shape, fps) == (expected.shape, 25)
        errors = np.abs(frames - expected).mean((1, 2, 3))
        assert errors.max() < 3
        shifted = np.abs(frames[1:] - expected[:-1]).mean((1, 2, 3))
        assert (errors[1:] < shifted).mean() > 0.95
    assert len(open_train_store(import_export(tmp_path, "--feats rgb", "train")).ids) == 3
