"""`--tracker mediapipe`. That package reports usage, so it runs only with networking off."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

from slt_fairseq.features.store import FeatureStore
from slt_fairseq.files import compute_sha256
from slt_fairseq.inference.init_model_options import iterate_recipe_options
from slt_fairseq.media.opening import open_video
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.pose import layout
from slt_fairseq.pose.trackers.network_files import find_or_download_networks
from slt_fairseq.pose.trackers.registry import create_tracker
from slt_fairseq.text.table import write_table
from tests.footage import draw_signer_frames, read_pose, write_video
from tests.helpers import REPOSITORY_ROOT, TINY_MODEL_FLAGS, get_error_line, run_command

OFFLINE = ["unshare", "--map-root-user", "--net"]
NOTICE = "reports usage metrics to Google"


def run_offline(task, command, cwd, ok=True):
    return run_command([*OFFLINE, "env", f"SLT_MEDIAPIPE_TASK={task}", *command], cwd, ok)


@pytest.fixture(scope="module")
def task(tmp_path_factory):
    if not find_spec("mediapipe"):
        pytest.skip("the mediapipe extra is not installed")
    if subprocess.run([*OFFLINE, "true"], capture_output=True).returncode:
        pytest.skip("unshare cannot turn networking off here")
    find_or_download_networks()
    path = tmp_path_factory.mktemp("task") / "holistic_landmarker.task"
    run_command([*OFFLINE, sys.executable, REPOSITORY_ROOT / "tests/mediapipe_task.py", path])
    return path


def test_landmarks_are_close_to_those_of_the_default_tracker(task, tmp_path):
    frames = draw_signer_frames(5)
    video = write_video(tmp_path / "a.mp4", [np.full_like(frames[0], 120), *frames])
    command = ["slt", "pose", video, "--output", "a.pose", "--tracker", "mediapipe"]
    [notice] = run_offline(task, command, tmp_path).stderr.splitlines()
    assert NOTICE in notice
    points = read_pose(tmp_path / "a.pose").points
    expected = open_video(video).read_landmarks(create_tracker()).points
    assert np.isnan(points[0]).all()
    distances = np.linalg.norm(points - expected, axis=-1)[1:]
    for part in (layout.SHOULDERS, layout.LEFT_HAND, layout.RIGHT_HAND, layout.FACE):
        assert np.median(distances[:, part]) < 2


def test_features_and_packed_models_record_the_tracker(task, tmp_path):
    rows = [(f"{n}.mp4", split, f"day {n}") for n, split in enumerate(["train", "dev", "test"])]
    for seed, (name, *_) in enumerate(rows):
        write_video(tmp_path / name, draw_signer_frames(4, seed))
    write_table(tmp_path / "corpus.tsv", ["media", "split", "text"], rows)
    recipe = ["bash", REPOSITORY_ROOT / "egs/custom/run.sh", "--corpus", "corpus.tsv"]
    recipe += ["--lang", "en", "--workdir", "work", "--method", "baseline", "--nj", 1]
    recipe += ["--train_args", TINY_MODEL_FLAGS]
    recipe += ["--pretrain_updates", 1, "--finetune_updates", 1, "--beam", 1]
    (tmp_path / "own.task").symlink_to(task)
    assert NOTICE in run_offline("own.task", [*recipe, "--tracker", "mediapipe"], tmp_path).stdout
    store = tmp_path / "work/dump/pose/train.h5"
    assert (
        FeatureStore(store).settings["tracker_version"]
        == f"mediapipe task {compute_sha256(task)[:16]}"
    )

    translate = ["slt", "translate", "0.mp4", "--model", "work/exp/baseline/model"]
    assert NOTICE in run_offline(task, translate, tmp_path).stderr
    assert "SLT_MEDIAPIPE_TASK" in get_error_line(run_offline("", translate, tmp_path, ok=False))
    assert "trained with mediapipe task" in get_error_line(
        run_offline("corpus.tsv", translate, tmp_path, ok=False)
    )
    options = dict(iterate_recipe_options(PackedModel(tmp_path / "work/exp/baseline/model")))
    assert options["tracker"] == "mediapipe"

    assert "done already" not in run_offline("", [*recipe, "--stop_stage", 2], tmp_path).stdout
    assert FeatureStore(store).settings["tracker_version"] == "mediapipe 0.10.14"


def test_an_invalid_task_file_is_reported(task, tmp_path):
    write_video(tmp_path / "a.mp4", draw_signer_frames(1))
    (tmp_path / "bad.task").write_text("<html>404</html>")
    command = ["slt", "pose", "a.mp4", "--output", "a.pose", "--tracker", "mediapipe"]
    error = get_error_line(run_offline("bad.task", command, tmp_path, ok=False))
    assert "bad.task is not a HolisticLandmarker task" in error
