"""Runs each corpus's run.sh on a miniature of its download, and two recipes on real videos."""

import json
import shutil

import pytest

from slt_fairseq.corpus.manifest import SPLITS, read_manifest
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.media.opening import open_video
from slt_fairseq.text.table import read_table
from tests import miniatures
from tests.footage import draw_signer_frames, write_frames
from tests.helpers import REPOSITORY_ROOT, TINY_MODEL_FLAGS, get_error_line, run_command

SMALL_MODEL_OPTIONS = [
    "--train_args",
    f"{TINY_MODEL_FLAGS} --decoder-layers 1 --max-update 40 --lr 1e-2",
    "--beam",
    2,
]


def run_recipe(name, corpus, workdir, *extra_options, ok=True):
    script = REPOSITORY_ROOT / "egs" / name / "run.sh"
    return run_command(
        [
            "bash",
            script,
            "--corpus",
            corpus,
            "--workdir",
            workdir,
            *SMALL_MODEL_OPTIONS,
            *extra_options,
        ],
        ok=ok,
    )


def draw_clip_frames(index):
    return draw_signer_frames(5, index)


def read_split_sizes(workdir):
    return [len(read_manifest(workdir / f"data/{split}.tsv")) for split in SPLITS]


def read_results(workdir):
    """Assert that every test clip has a hypothesis. Return the test scores and RESULTS.md."""
    ids = [row["id"] for row in read_table(workdir / "exp/baseline/test/hyp.tsv", ["id"])]
    assert ids == [clip.id for clip in read_manifest(workdir / "data/test.tsv")]
    scores = json.loads((workdir / "exp/baseline/test/scores.json").read_text())
    return scores, (workdir / "exp/RESULTS.md").read_text()


def read_detection_rates(workdir, part):
    return [float(row[part]) for row in read_table(workdir / "dump/pose/detection.tsv", [part])]


def test_phoenix14t(tmp_path):
    corpus, workdir = (
        miniatures.write_phoenix14t(tmp_path / "down load", draw_clip_frames),
        tmp_path / "work",
    )
    result = run_recipe("phoenix14t", corpus, workdir)
    assert (
        read_split_sizes(workdir) == [6, 2, 2]
        and "7,096" in result.stdout
        and min(read_detection_rates(workdir, "body")) == 1
    )
    assert "30February_2031_Monday_heute-10" in result.stdout
    scores, report = read_results(workdir)
    assert "dot:no" in scores["signatures"]["bleu4"]
    assert "dot:yes" in scores["with_dot"]["signatures"]["bleu4"]
    assert "dot:yes" in report and "642" in report

    # Frames that are added or deleted after the first run are detected.
    (train_directory,) = corpus.glob("*/*/features/*/train")
    assert ": running" not in run_recipe("phoenix14t", corpus, workdir, "--stop_stage", 2).stdout
    write_frames(train_directory / "30February_2031_Monday_heute-10", draw_clip_frames(10))
    write_frames(train_directory / "30February_2031_Monday_heute-0", draw_clip_frames(11)[:1])
    result = run_recipe("phoenix14t", corpus, workdir, "--stop_stage", 2)
    assert (
        read_split_sizes(workdir) == [7, 2, 2] and "9 of 11 clips are done already" in result.stdout
    )
    shutil.rmtree(train_directory / "30February_2031_Monday_heute-1")
    run_recipe("phoenix14t", corpus, workdir, "--stop_stage", 1)
    assert read_split_sizes(workdir) == [6, 2, 2]


def test_csl_daily(tmp_path):
    run_recipe(
        "csl_daily", miniatures.write_csl_daily(tmp_path / "csl", draw_clip_frames), tmp_path
    )
    scores, report = read_results(tmp_path)
    assert read_split_sizes(tmp_path) == [6, 2, 2] and "tok:char" in scores["signatures"]["bleu4"]
    assert read_manifest(tmp_path / "data/test.tsv")[1].text == "猫说：“好！”"
    assert scores["ref_tokens"] == 12 and "over characters" in report
    assert "S000005_P0004_T00" in (tmp_path / "data/rejected.tsv").read_text()
    assert FeatureStore(tmp_path / "dump/pose/train.h5").settings["fps"] == 30


def test_gsl(tmp_path):
    corpus = miniatures.write_gsl(tmp_path / "gsl", draw_clip_frames)
    run_recipe("gsl", corpus, tmp_path)
    test_section = read_results(tmp_path)[1].partition("## test")[2]
    assert read_split_sizes(tmp_path) == [6, 2, 2] and "1 (50.0 %)" in test_section
    run_recipe(
        "gsl", corpus, tmp_path / "sd", "--split_by", "sd", "--feats", "gloss", "--stop_stage", 1
    )
    assert read_manifest(tmp_path / "sd/data/test.tsv")[0].text == "θέλω λίγο νερό"


def test_lsat(tmp_path):
    corpus = miniatures.write_lsat(tmp_path / "lsat")
    (tmp_path / "text").write_text("hoy llueve.\n")
    extra_options = ["--method", "signbt", "--monolingual", tmp_path / "text", "--glosses", "given"]
    failure = run_recipe("lsat", corpus, tmp_path / "work", *extra_options, ok=False)
    assert get_error_line(failure) == "error: --method signbt needs glosses, and LSA-T has none"
    assert not (tmp_path / "work").exists()
    run_recipe("lsat", corpus, tmp_path)
    assert read_split_sizes(tmp_path) == [8, 2, 2] and read_results(tmp_path)[0]["sentences"] == 2


@pytest.mark.parametrize(
    ("name", "extra_options", "expected"),
    [
        ("phoenix14t", [], [7096, 519, 642]),
        ("gsl", [], [8821 - 10, 588 - 1, 881 - 1]),
        ("gsl", ["--split_by", "sd"], [8189 - 6, 1063 - 1, 1043 - 5]),
    ],
)
def test_real_annotations(real_data, tmp_path, name, extra_options, expected):
    run_recipe(
        name, real_data / name, tmp_path, "--feats", "gloss", "--stop_stage", 1, *extra_options
    )
    assert read_split_sizes(tmp_path) == expected


def test_real_phoenix_videos_as_the_releases_frames(real_data, tmp_path):
    release = tmp_path / "PHOENIX-2014-T"
    shutil.copytree(real_data / "phoenix14t/annotations", release / "annotations/manual")
    for split in SPLITS:
        path = release / f"annotations/manual/PHOENIX-2014-T.{split}.corpus.csv"
        for row in read_table(path, ["name"]):
            if (video := real_data / f"phoenix14t/videos/{row['name']}.mp4").exists():
                directory = release / "features/fullFrame-210x260px" / split / row["name"]
                write_frames(directory, open_video(video).iterate_frames())
    run_recipe("phoenix14t", release, tmp_path)
    assert sum(read_split_sizes(tmp_path)) == 12 and "rejected" in read_results(tmp_path)[1]
    assert (
        min(read_detection_rates(tmp_path, "body")) > 0.95
        and min(read_detection_rates(tmp_path, "right_hand")) > 0.3
    )


def test_real_how2sign_videos_in_a_table(real_data, tmp_path):
    run_recipe("custom", real_data / "how2sign/texts.tsv", tmp_path, "--lang", "en")
    assert read_split_sizes(tmp_path) == [1, 1, 1] and read_results(tmp_path)[0]["sentences"] == 1
    assert min(read_detection_rates(tmp_path, "body")) == 1
