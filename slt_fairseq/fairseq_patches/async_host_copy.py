"""fairseq reads the loss and the gradient norm in every update, which synchronizes with the GPU."""

from typing import Any

import torch
from fairseq.utils import apply_to_sample


class AsyncHostCopy:
    """Starts a copy of GPU tensors to the CPU, and returns the copy of the previous call."""

    def __init__(self) -> None:
        self._pending: tuple[Any, torch.cuda.Event] | None = None

    def __call__(self, values: Any) -> Any:
        """`values` is a tensor or a dict of tensors. The first call blocks on its own copy."""
        (copied,) = apply_to_sample(lambda tensor: tensor.to("cpu", non_blocking=True), [values])
        current = copied, torch.cuda.Event()
        current[1].record()
        (previous, copy_event), self._pending = self._pending or current, current
        copy_event.synchronize()
        return previous
