"""Replaces `fairseq.data.data_utils_fast` where fairseq was built without its C++ extensions.

The names and signatures are those that `fairseq.data.data_utils.batch_by_size` imports.
"""

from collections.abc import Callable
from typing import NoReturn

import numpy as np


def batch_by_size_vec(
    indices: np.ndarray,
    token_counts: np.ndarray,
    max_tokens: int,
    max_sentences: int,
    multiple: int,
) -> list[np.ndarray]:
    """Split (N,) `indices`, in order, into the largest batches within both limits.

    A batch's token count is its size times its largest entry of the (N,) `token_counts`. A limit
    of 0 or less is disabled. A batch size above `multiple` is rounded down to a multiple of it.
    """
    if len(indices) and 0 < max_tokens < (longest := token_counts.max()):
        raise AssertionError(f"a sample has {longest} tokens, more than --max-tokens {max_tokens}")
    batches, start = [], 0
    while start < len(indices):
        size = len(indices) - start
        if max_sentences > 0:
            size = min(size, max_sentences)
        if max_tokens > 0:
            size = min(size, max_tokens // max(1, token_counts.item(start)))
            padded_lengths = np.maximum.accumulate(token_counts[start : start + size])
            size = int((padded_lengths * np.arange(1, size + 1) <= max_tokens).sum())
        if size > multiple:
            size -= size % multiple
        batches.append(indices[start : start + size])
        start += size
    return batches


def batch_by_size_fn(
    indices: np.ndarray, count_tokens: Callable[[int], int], *limits: int
) -> list[np.ndarray]:
    token_counts = np.fromiter(map(count_tokens, indices.tolist()), np.int64, len(indices))
    return batch_by_size_vec(indices, token_counts, *limits)


def batch_fixed_shapes_fast(*_: object) -> NoReturn:
    raise ImportError("--num-batch-buckets needs a fairseq that was built with its C++ extensions")
