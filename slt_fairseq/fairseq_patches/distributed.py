"""Training in several processes, on GPUs or on the CPU, with torchrun or with fairseq's own spawn.

On the CPU, fairseq ignores torchrun's processes or divides by its count of GPUs.
"""

import logging
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
from fairseq.trainer import Trainer
from omegaconf import DictConfig
from torch import distributed

from slt_fairseq.errors import SltError, format_error_line
from slt_fairseq.fairseq_patches.patch import Call


def launch_main(
    initialize_process: Callable[[], None],
    call_main: Call,
    cfg: DictConfig,
    main: Call,
    **kwargs: Any,
) -> None:
    """Run `main` in each process. `initialize_process` is pickled, and runs first in each child."""
    if str(getattr(cfg.task, "_name", "")).startswith("slt_"):
        if distributed.is_torchelastic_launched():
            _apply_torchrun_environment(cfg)
        if cfg.distributed_training.distributed_world_size > 1:
            _configure_distributed_training(cfg)
            main = partial(_run_distributed_main, initialize_process, main)
    call_main(cfg, main, **kwargs)


def broadcast_batch_norm_statistics(begin_validation: Call, trainer: Trainer, epoch: int) -> None:
    """Each process has its own statistics. Validate with those of rank 0, which are saved."""
    if trainer.data_parallel_world_size > 1:
        for name, buffer in trainer.get_model().named_buffers():
            if name.endswith(("running_mean", "running_var")):
                distributed.broadcast(buffer, 0)
    begin_validation(trainer, epoch)


def _count_gpus(cfg: DictConfig) -> int:
    return 0 if cfg.common.cpu else torch.cuda.device_count()


def _apply_torchrun_environment(cfg: DictConfig) -> None:
    """torchrun's process count overrides --distributed-world-size."""
    options = cfg.distributed_training
    local_world_size = int(os.environ["LOCAL_WORLD_SIZE"])
    if 0 < _count_gpus(cfg) < local_world_size:
        raise SltError(
            f"{local_world_size} processes need as many GPUs, and this node has {_count_gpus(cfg)}"
        )
    options.distributed_world_size = int(os.environ["WORLD_SIZE"])
    if options.distributed_world_size > 1:
        options.distributed_rank = int(os.environ["RANK"])
        options.device_id = int(os.environ["LOCAL_RANK"])
        options.distributed_init_method, options.distributed_no_spawn = "env://", True
        # One node needs no rendezvous port: torchrun gives each attempt a private directory.
        error_file = os.getenv("TORCHELASTIC_ERROR_FILE")
        if error_file and local_world_size == options.distributed_world_size:
            attempt_directory = Path(error_file).absolute().parents[1]
            options.distributed_init_method = f"file://{attempt_directory}/store"


def _configure_distributed_training(cfg: DictConfig) -> None:
    options = cfg.distributed_training
    if not _count_gpus(cfg):
        if not options.distributed_no_spawn:
            raise SltError(
                "on the CPU, start several processes with torchrun --nproc-per-node "
                f"{options.distributed_world_size} --no-python, "
                "and not with --distributed-world-size"
            )
        options.distributed_backend = "gloo"
    # fairseq's default needs a GPU and a gradient for every weight. `c10d` still selects it.
    if options.ddp_backend == "pytorch_ddp":
        options.ddp_backend = "legacy_ddp"
    cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True  # fairseq's broadcast of it fails


def _run_distributed_main(
    initialize_process: Callable[[], None], main: Call, cfg: DictConfig, **kwargs: Any
) -> None:
    """Only rank 0 logs, and only the first process to fail prints its error."""
    initialize_process()
    rank = distributed.get_rank()
    if rank:
        logging.getLogger("slt_fairseq").setLevel(logging.ERROR)
    # torchrun forwards SIGINT, which would end training before it has saved.
    signal.signal(signal.SIGINT, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        main(cfg, **kwargs)
    except SystemExit:  # no rank may exit while rank 0 is saving
        distributed.barrier()
        distributed.destroy_process_group()
        raise
    except Exception as error:
        if _is_first_to_fail():
            is_user_error = isinstance(error, SltError | OSError)
            if not is_user_error:
                traceback.print_exc()
            cause = error if is_user_error else f"training process {rank} failed: {error!r}"
            print(format_error_line(cause), file=sys.stderr)
        sys.stdout.flush()
        os._exit(1)  # a normal exit could deadlock with the other ranks


def _is_first_to_fail() -> bool:
    with suppress(RuntimeError):  # the process that hosts the store may have exited
        return distributed.distributed_c10d._get_default_store().add("slt_failures", 1) == 1
    return False
