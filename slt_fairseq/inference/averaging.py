"""Checkpoint averaging, which fairseq's wheels omit."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from slt_fairseq.errors import SltError
from slt_fairseq.fairseq_patches.checkpoint_saving import save_checkpoint
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.checkpoint import read_checkpoint


def average_checkpoints(inputs: Sequence[Path], output: Path) -> None:
    """Write the first checkpoint with the mean weights of all, and without optimiser state."""
    if output.resolve() in [path.resolve() for path in inputs]:
        raise SltError(f"--output would overwrite the input {output}")
    state = read_checkpoint(inputs[0])
    architecture = _get_architecture_key(state)
    totals = {name: weight.double() for name, weight in state["model"].items()}
    for path in inputs[1:]:
        other_state = read_checkpoint(path)
        if other_state["task_state"] != state["task_state"]:
            raise SltError(f"{path} and {inputs[0]} differ in task, vocabulary or features")
        if _get_architecture_key(other_state) != architecture:
            raise SltError(f"{path} and {inputs[0]} are different architectures")
        for name, weight in other_state["model"].items():
            totals[name] = totals[name] + weight
    for name, weight in state["model"].items():
        if torch.is_floating_point(weight):
            state["model"][name] = (totals[name] / len(inputs)).to(weight.dtype)
    state.pop("last_optimizer_state", None)
    save_checkpoint(state, output)


def _get_architecture_key(state: dict[str, Any]) -> tuple[object, ...]:
    shapes = {name: weight.shape for name, weight in state["model"].items()}
    return shapes, *map(state["cfg"]["model"].get, SignModel.fixed_options)
