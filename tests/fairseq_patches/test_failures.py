"""Non-finite values, exhausted memory and disks, and invalid options in fairseq's commands."""

import errno
import shutil
import zipfile
from argparse import Namespace
from pathlib import Path
from unittest.mock import Mock

import h5py
import numpy as np
import pytest
import torch
from fairseq import utils

from slt_fairseq.criterions.translation import SignTranslationCriterion
from slt_fairseq.errors import SltError
from slt_fairseq.fairseq_patches import checkpoint_saving
from slt_fairseq.files import compute_sha256
from slt_fairseq.inference.loading import SavedModel
from slt_fairseq.models.checkpoint import read_checkpoint
from tests.helpers import (
    USER_DIR,
    get_error_line,
    load_checkpoint_state,
    read_update_count,
    run_command,
)
from tests.in_process import (
    LAST_CHECKPOINT_PATH,
    decode_in_process,
    extract_sample_workdir,
    run_fairseq_in_process,
    train_in_process,
)

RESUME_FLAGS = "--max-update 404"
VALIDATION_FLAGS = f"--task slt_translation --path {LAST_CHECKPOINT_PATH} --batch-size 2"


@pytest.fixture(autouse=True)
def sample_workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(extract_sample_workdir(tmp_path))


@pytest.fixture
def unchanged_checkpoints():
    expected_sha256 = compute_sha256(Path(LAST_CHECKPOINT_PATH))
    yield
    assert {str(path): compute_sha256(path) for path in Path("checkpoints").iterdir()} == {
        LAST_CHECKPOINT_PATH: expected_sha256
    }


def insert_nan(split, frame):
    with h5py.File(f"dump/imported/{split}.h5", "r+") as file:
        file["frames"][frame, 0] = np.nan


def patch_loss(monkeypatch, transform_loss):
    forward = SignTranslationCriterion.forward

    def patched_forward(criterion, model, sample):
        loss, *rest = forward(criterion, model, sample)
        return transform_loss(loss, model, sample), *rest

    monkeypatch.setattr(SignTranslationCriterion, "forward", patched_forward)


def read_batches(split):
    saved_model = SavedModel(Path(LAST_CHECKPOINT_PATH), Path("data"), "slt_translation", cpu=True)
    return list(saved_model.iterate_batches(saved_model.load_dataset(split)))


@pytest.mark.parametrize(
    ("split", "run_command_under_test"),
    [
        ("train", lambda: train_in_process(RESUME_FLAGS)),
        ("dev", lambda: train_in_process(RESUME_FLAGS)),
        ("dev", lambda: run_fairseq_in_process("validate", VALIDATION_FLAGS)),
        ("test", decode_in_process),
        ("test", lambda: read_batches("test")),
    ],
    ids=["training", "validation", "fairseq-validate", "fairseq-generate", "slt"],
)
def test_a_nan_in_the_input_names_its_clip_and_file(
    unchanged_checkpoints, split, run_command_under_test
):
    insert_nan(split, 9)
    with pytest.raises(SltError, match=f"{split}.h5 is damaged: .* infinity in {split}1; delete"):
        run_command_under_test()


def test_a_gradient_that_is_not_finite_names_its_batch(unchanged_checkpoints, monkeypatch):
    patch_loss(monkeypatch, lambda loss, model, sample: loss / (3 not in sample["id"]))
    with pytest.raises(SltError, match=r"infinite in update 40\d, on .*\btrain3\b.* lower --lr"):
        train_in_process(f"{RESUME_FLAGS} --max-update 410")


def test_a_validation_loss_that_is_not_finite_stops_the_run(unchanged_checkpoints, monkeypatch):
    patch_loss(monkeypatch, lambda loss, model, sample: loss if model.training else loss * np.nan)
    with pytest.raises(SltError, match="the validation loss is nan"):
        train_in_process(f"{RESUME_FLAGS} --valid-beam 1 --best-checkpoint-metric bleu")


def test_a_batch_that_does_not_fit_the_gpu_is_not_skipped(unchanged_checkpoints, monkeypatch):
    def raise_out_of_memory(loss, model, sample):
        if model.training and 3 in sample["id"]:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return loss

    patch_loss(monkeypatch, raise_out_of_memory)
    with pytest.raises(SltError, match=r"out of memory .*\btrain3\b.* lower --batch-size"):
        train_in_process(f"{RESUME_FLAGS} --max-update 410")


def test_a_disk_that_fills_between_two_files_of_a_save_loses_nothing(monkeypatch):
    def copy_until_disk_is_full(source, target):
        Path(target).write_bytes(b"PK half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patcher:
        patcher.setattr(shutil, "copyfile", copy_until_disk_is_full)
        patcher.setattr(checkpoint_saving, "RETRY_SECONDS", 0)
        with pytest.raises(SltError, match=r"cannot write checkpoints/.*: No space left on device"):
            train_in_process("--max-update 401 --save-interval-updates 1")
    assert read_update_count(LAST_CHECKPOINT_PATH) == 400 and not list(
        Path("checkpoints").glob("*.tmp")
    )
    train_in_process(RESUME_FLAGS)
    assert read_update_count(LAST_CHECKPOINT_PATH) == 404


def test_ema_starts_from_the_weights_of_a_parent_without_ema():
    ema_flags = "--store-ema --ema-fp32 --ema-decay 0.75"
    train_in_process(
        f"--save-dir new --finetune-from-model {LAST_CHECKPOINT_PATH} --max-update 1 {ema_flags}"
    )
    parent, child = (
        load_checkpoint_state(LAST_CHECKPOINT_PATH)["model"],
        load_checkpoint_state("new/checkpoint_last.pt"),
    )
    expected = {name: 0.75 * parent[name] + 0.25 * new for name, new in child["model"].items()}
    torch.testing.assert_close(child["extra_state"]["ema"], expected)


def test_a_checkpoint_is_loaded_once(monkeypatch):
    load, loaded_paths = torch.load, []
    monkeypatch.setattr(
        torch, "load", lambda path, **kwargs: loaded_paths.append(path) or load(path, **kwargs)
    )
    read_batches("dev")
    train_in_process("--max-update 401")
    assert loaded_paths == [Path(LAST_CHECKPOINT_PATH)] * 2


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        ("--optimizer adam", "the optimizer FusedAdamW, not FairseqAdam; repeat"),
        (f"--finetune-from-model {LAST_CHECKPOINT_PATH} --reset-meters", r"no --reset-\* option"),
        ("--save-dir new --decoder-layers 129", "cannot have 129 as --decoder-layers"),
    ],
)
def test_invalid_training_options_are_refused(unchanged_checkpoints, flags, expected_message):
    with pytest.raises(SltError, match=expected_message):
        train_in_process(f"{RESUME_FLAGS} {flags}")


@pytest.mark.parametrize(
    ("split", "run_command_under_test"),
    [
        ("train", lambda: train_in_process(RESUME_FLAGS)),
        ("dev", lambda: train_in_process(RESUME_FLAGS)),
        ("test", decode_in_process),
    ],
)
def test_an_empty_split_is_named(split, run_command_under_test):
    manifest = Path(f"data/{split}.tsv")
    manifest.write_text(manifest.read_text().splitlines(keepends=True)[0])
    with pytest.raises(SltError, match=f"the {split} split is empty"):
        run_command_under_test()


def test_any_path_to_the_loaded_package_is_accepted_as_user_dir():
    Path("slt_fairseq").symlink_to(USER_DIR)
    for path in (Path("slt_fairseq").absolute(), f"{USER_DIR}/../slt_fairseq/"):
        utils.import_user_module(Namespace(user_dir=str(path)))
    Path("slt_fairseq").unlink()
    utils.import_user_module(Namespace(user_dir="slt_fairseq"))
    with pytest.raises(FileNotFoundError):
        utils.import_user_module(Namespace(user_dir="other"))


def test_a_missing_batch_size_is_reported_when_user_dir_is_a_symlink():
    Path("plug").symlink_to(USER_DIR)
    flags = f"--user-dir plug --task slt_translation --path {LAST_CHECKPOINT_PATH}"
    process = run_command(["fairseq-validate", "data", *flags.split()], ok=False)
    assert "either with --max-tokens or --batch-size" in get_error_line(process)
    assert "DEBUG" not in process.stdout + process.stderr


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.EIO, "Input/output error")])
def test_a_read_error_is_not_reported_as_corruption(tmp_path, monkeypatch, error):
    torch.save({}, tmp_path / "valid.pt")
    monkeypatch.setattr(zipfile.ZipFile, "testzip", Mock(side_effect=error))
    with pytest.raises((SltError, OSError), match=r"(memory to read|output error).*valid\.pt"):
        read_checkpoint(tmp_path / "valid.pt")
