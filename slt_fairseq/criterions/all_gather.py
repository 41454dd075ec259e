"""Collective operations on batches. Every training process must call them in the same order."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, distributed


def all_gather_values[T](value: T) -> list[T]:
    """Return each process's `value`, ordered by rank."""
    if not distributed.is_initialized():
        return [value]
    values = [value] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def all_gather_rows(rows: Tensor, labels: list[str]) -> tuple[Tensor, list[str], slice]:
    """Return all processes' (N, ...) `rows` and N `labels`, and the slice of this process's rows.

    N may differ between processes, or be 0. `rows` receives the gradient of every process's loss.
    """
    labels_by_rank = all_gather_values(labels)
    if len(labels_by_rank) == 1:
        return rows, labels, slice(None)
    offset = sum(map(len, labels_by_rank[: distributed.get_rank()]))
    local_slice, all_labels = slice(offset, offset + len(rows)), list(chain(*labels_by_rank))
    padded_rows = rows.new_zeros(len(all_labels), *rows.shape[1:])
    padded_rows[local_slice] = rows
    return _AllReduceSum.apply(padded_rows), all_labels, local_slice


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        return _AllReduceSum.apply(gradient)
