"""Interrupted, damaged and finished runs of fairseq-train."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import torch

from slt_fairseq.fairseq_patches import checkpoint_saving
from slt_fairseq.files import compute_sha256
from tests.helpers import (
    SUBPROCESS_ENV,
    TRANSLATION_FLAGS,
    build_fairseq_command,
    get_error_line,
    have_equal_weights,
    load_checkpoint_state,
    read_update_count,
    run_command,
    run_fairseq,
    write_workdir,
)

# 11 updates an epoch, with dropout and redrawn samples.
TRAINING_FLAGS = (
    f"{TRANSLATION_FLAGS} --synthetic synthetic --bank bank --dropout 0.2 --speed-jitter 0.2 "
    "--lr-scheduler slt_linear --max-update 150 --valid-beam 0 --log-interval 1 "
    "--keep-last-epochs 2"
)
LAST_CHECKPOINT = "checkpoints/checkpoint_last.pt"
BEST_CHECKPOINT = "checkpoints/checkpoint_best.pt"


@pytest.fixture(scope="module")
def reference_workdir(tmp_path_factory):
    workdir = write_workdir(tmp_path_factory.mktemp("resuming"))
    run_fairseq("train", workdir, TRAINING_FLAGS)
    return workdir


@pytest.fixture
def finished_workdir(reference_workdir, tmp_path):
    return shutil.copytree(reference_workdir, tmp_path / "copy")


@pytest.mark.parametrize("worker_count", [0, 2])
def test_sigterm_saves_and_the_resumed_run_is_identical(workdir, reference_workdir, worker_count):
    flags = f"{TRAINING_FLAGS} --num-workers {worker_count}"
    with subprocess.Popen(
        build_fairseq_command("train", flags),
        cwd=workdir,
        env={**SUBPROCESS_ENV, "PYTHONUNBUFFERED": "1"},
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        next(line for line in process.stdout if "num_updates=14," in line)
        os.killpg(process.pid, signal.SIGTERM)  # the workers too, as a scheduler does
        output = process.stdout.read()
    assert process.returncode == 143
    assert 14 <= read_update_count(workdir / LAST_CHECKPOINT) < 150
    assert f"stopped by SIGTERM at update {read_update_count(workdir / LAST_CHECKPOINT)}" in output

    run_fairseq("train", workdir, flags)
    assert have_equal_weights(workdir / LAST_CHECKPOINT, reference_workdir / LAST_CHECKPOINT)
    assert have_equal_weights(workdir / BEST_CHECKPOINT, reference_workdir / BEST_CHECKPOINT)


KILL_DURING_THIRD_COPY_SCRIPT = """
import os, shutil, signal
from fairseq_cli.train import cli_main

copy, calls = shutil.copyfile, []

def copyfile(source, target):
    copy(source, target)
    calls.extend([target] if "last" in str(target) else [])
    if len(calls) == 3:
        os.truncate(target, 1000)
        os.kill(os.getpid(), signal.SIGKILL)

shutil.copyfile = copyfile
cli_main()
"""


def test_a_kill_while_copying_leaves_valid_checkpoints(workdir, reference_workdir):
    command = [
        sys.executable,
        "-c",
        KILL_DURING_THIRD_COPY_SCRIPT,
        *build_fairseq_command("train", TRAINING_FLAGS)[1:],
    ]
    assert run_command(command, workdir, ok=False).returncode == -signal.SIGKILL
    assert read_update_count(workdir / LAST_CHECKPOINT) == 22
    assert list(workdir.glob("checkpoints/*.tmp"))

    run_fairseq("train", workdir, TRAINING_FLAGS)
    assert have_equal_weights(workdir / LAST_CHECKPOINT, reference_workdir / LAST_CHECKPOINT)
    assert not list(workdir.glob("checkpoints/*.tmp"))


def test_a_corrupt_last_checkpoint_falls_back_to_the_newest_valid_one(
    finished_workdir, reference_workdir
):
    (finished_workdir / BEST_CHECKPOINT).unlink()
    os.truncate(finished_workdir / LAST_CHECKPOINT, 5000)
    process = run_fairseq("train", finished_workdir, TRAINING_FLAGS)
    assert "resuming from checkpoints/checkpoint13.pt" in process.stdout
    assert have_equal_weights(
        finished_workdir / LAST_CHECKPOINT, reference_workdir / LAST_CHECKPOINT
    )


@pytest.mark.parametrize("raises", [True, False])
def test_a_failed_write_is_retried_from_the_start(tmp_path, monkeypatch, raises):
    from fairseq import checkpoint_utils

    from slt_fairseq.plugin import apply_patches

    apply_patches()
    save = torch.save

    def fail_once(obj, file):
        monkeypatch.setattr(torch, "save", save)
        file.write(b"PK half a checkpoint")
        if raises:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fail_once)
    monkeypatch.setattr(checkpoint_saving, "RETRY_SECONDS", 0)
    checkpoint_utils.torch_persistent_save({"weight": torch.ones(3)}, str(tmp_path / "c.pt"))
    assert load_checkpoint_state(tmp_path / "c.pt")["weight"].tolist() == [1, 1, 1]
    assert [path.name for path in tmp_path.iterdir()] == ["c.pt"]


def compute_checkpoint_hashes(workdir):
    return {path.name: compute_sha256(path) for path in (workdir / "checkpoints").iterdir()}


def test_a_write_that_keeps_failing_stops_the_run_and_keeps_the_old_files(finished_workdir):
    expected_hashes = compute_checkpoint_hashes(finished_workdir)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    flags = f"{TRAINING_FLAGS} --max-update 160"
    process = run_fairseq("train", finished_workdir, flags, ok=False, preexec_fn=limit_file_size)
    error_line = get_error_line(process)
    assert "cannot write checkpoints/" in error_line and "File too large" in error_line
    assert compute_checkpoint_hashes(finished_workdir) == expected_hashes


def test_a_finished_run_is_not_trained_further(finished_workdir):
    expected_hashes = compute_checkpoint_hashes(finished_workdir)
    assert (
        "already finished at update 150"
        in run_fairseq("train", finished_workdir, TRAINING_FLAGS).stdout
    )
    assert compute_checkpoint_hashes(finished_workdir) == expected_hashes


def test_early_stopping_state_is_restored_on_resume(workdir):
    stalled_flags = f"{TRAINING_FLAGS} --lr 1e-20 --lr-scheduler fixed --patience 3"
    run_fairseq("train", workdir, f"{stalled_flags} --max-epoch 3")
    # `python -m` runs the training loop under another module name.
    run_command(
        [
            sys.executable,
            "-m",
            "fairseq_cli.train",
            *build_fairseq_command("train", stalled_flags)[1:],
        ],
        workdir,
    )
    assert read_update_count(workdir / LAST_CHECKPOINT) == 4 * 11
    assert "already finished at update 44" in run_fairseq("train", workdir, stalled_flags).stdout


def test_fine_tuning_starts_from_its_parent_and_refuses_another(finished_workdir):
    fine_tuning_flags = (
        f"{TRAINING_FLAGS} --save-dir tuned --lr 1e-20 --ctc-weight 0.5 --finetune-from-model"
    )
    run_fairseq("train", finished_workdir, f"{fine_tuning_flags} {BEST_CHECKPOINT} --max-update 2")
    fine_tuned_path = finished_workdir / "tuned/checkpoint_last.pt"
    assert read_update_count(fine_tuned_path) == 2
    torch.testing.assert_close(
        load_checkpoint_state(fine_tuned_path)["model"],
        load_checkpoint_state(finished_workdir / BEST_CHECKPOINT)["model"],
    )

    run_fairseq("train", finished_workdir, f"{fine_tuning_flags} {BEST_CHECKPOINT} --max-update 3")
    assert read_update_count(fine_tuned_path) == 3
    process = run_fairseq(
        "train", finished_workdir, f"{fine_tuning_flags} checkpoints/checkpoint12.pt", ok=False
    )
    assert "was not fine-tuned from checkpoints/checkpoint12.pt" in get_error_line(process)


def test_a_missing_restore_file_is_an_error(workdir):
    process = run_fairseq("train", workdir, f"{TRAINING_FLAGS} --restore-file gone.pt", ok=False)
    assert get_error_line(process) == "error: --restore-file gone.pt does not exist"
