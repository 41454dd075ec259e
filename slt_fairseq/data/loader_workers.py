"""Selects the number of data loader processes."""

import logging
import multiprocessing
import shutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch

from slt_fairseq.data.span_dataset import SpanDataset

logger = logging.getLogger(__name__)

GPU_WORKER_COUNT = 2
BUFFERED_BATCHES_PER_WORKER = 3
SHARED_MEMORY_DIRECTORY = Path("/dev/shm")


def get_default_worker_count() -> int:
    """Without a GPU, workers would compete with the trainer for cores."""
    return GPU_WORKER_COUNT if torch.cuda.is_available() else 0


def set_fork_start_method() -> None:
    """Under Python's default, forkserver, each worker of each epoch imports fairseq again."""
    multiprocessing.set_start_method("fork", force=True)


def select_worker_count(dataset: SpanDataset, options: Mapping[str, Any]) -> int:
    """Return `num_workers`, or 0 if shared memory is too small for their batches."""
    worker_count = options.get("num_workers", 0)
    if not worker_count or not SHARED_MEMORY_DIRECTORY.is_dir():
        return worker_count
    max_length = int(dataset.num_tokens_vec(np.arange(len(dataset))).max())
    row_count = options.get("max_tokens") or max_length * (options.get("max_sentences") or 1)
    required_bytes = (
        worker_count * BUFFERED_BATCHES_PER_WORKER * row_count * dataset.store.blank_row.nbytes
    )
    if required_bytes < shutil.disk_usage(SHARED_MEMORY_DIRECTORY).total:
        return worker_count
    _warn_insufficient_shared_memory(worker_count)
    return 0


@cache
def _warn_insufficient_shared_memory(worker_count: int) -> None:
    logger.warning(
        f"{SHARED_MEMORY_DIRECTORY} is too small for {worker_count} loader workers; using none"
    )
