"""Runs fairseq's commands in this process, to avoid their start-up time, on the stored samples."""

import tarfile
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

from fairseq import checkpoint_utils, options
from fairseq.logging import metrics

from slt_fairseq.fairseq_patches import training_loop
from slt_fairseq.plugin import apply_patches
from tests.helpers import REPOSITORY_ROOT

apply_patches()

SAMPLES_DIRECTORY = REPOSITORY_ROOT / "tests/samples"
LAST_CHECKPOINT_PATH = "checkpoints/checkpoint_last.pt"
PARSER_NAMES_BY_COMMAND = {"train": "training", "generate": "generation", "validate": "validation"}


def extract_sample_workdir(directory, version="v1"):
    with tarfile.open(SAMPLES_DIRECTORY / version / "workdir.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory


def run_fairseq_in_process(name, flags):
    """Run fairseq-`name` on ./data, and restore its global state afterwards."""
    module = import_module(f"fairseq_cli.{name}")
    parser = getattr(options, f"get_{PARSER_NAMES_BY_COMMAND[name]}_parser")()
    with (
        patch.object(training_loop, "save_on_sigterm"),
        patch.object(module, "reset_logging", create=True),
        patch.dict(vars(checkpoint_utils.save_checkpoint)),
        patch.dict(training_loop.get_early_stopping_state()),
    ):
        try:
            module.main(options.parse_args_and_arch(parser, ["data", "--cpu", *flags.split()]))
        finally:
            metrics.reset()


def train_in_process(flags):
    """Train with the options of the sample's checkpoint, which has had 400 updates."""
    run_fairseq_in_process("train", f"{Path('train.txt').read_text()} {flags}")


def decode_in_process(flags=""):
    run_fairseq_in_process(
        "generate",
        f"--task slt_translation --gen-subset test --path {LAST_CHECKPOINT_PATH} {flags}",
    )
