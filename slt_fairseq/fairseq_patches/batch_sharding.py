"""Shards each batch across the processes, so an update has the same samples at any world size.

fairseq would give each process a whole batch. Here the batch size, the length of an epoch and a
checkpoint's offset in it do not depend on the number of processes.
"""

import logging
from functools import partial
from typing import Any

from fairseq.trainer import Trainer

from slt_fairseq.fairseq_patches.patch import Call, is_slt_task

logger = logging.getLogger(__name__)

DUMMY_BATCH_KEY = "slt_dummy"  # marks the batch that a process runs when its shard is empty


def shard_batches(get_iterator: Call, trainer: Trainer, *args: Any, **kwargs: Any) -> Any:
    rank, world_size = trainer.data_parallel_rank, trainer.data_parallel_world_size
    if world_size == 1 or not is_slt_task(trainer.task):
        return get_iterator(trainer, *args, **kwargs)
    iterator = get_iterator(trainer, *args, **{**kwargs, "shard_batch_itr": False})
    batches, dataset = iterator.frozen_batches, iterator.dataset
    if not hasattr(trainer, "slt_dummy_batch"):
        batch = dataset.collater([dataset[batches[0][0]]])
        trainer.slt_dummy_batch = {**batch, DUMMY_BATCH_KEY: True}
        trainer.task.train_step = partial(_ignore_dummy_batch, trainer.task.train_step)
        if (batch_size := max(map(len, batches))) < world_size:
            idle_count = world_size - batch_size
            logger.warning(
                f"batches of {batch_size} leave {idle_count} of {world_size} processes idle"
            )
    iterator._frozen_batches = tuple(batch[rank::world_size] for batch in batches)
    return iterator


def fill_empty_shards(
    train_step: Call, trainer: Trainer, samples: list[Any], raise_oom: bool = False
) -> Any:
    """Every process must join each collective operation, so an empty shard runs a dummy batch."""
    if dummy_batch := getattr(trainer, "slt_dummy_batch", None):
        samples = [sample or dummy_batch for sample in samples]
    return train_step(trainer, samples, raise_oom)


def _ignore_dummy_batch(train_step: Call, sample: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq's own dummy batches are miscounted under --update-freq."""
    if not sample.get(DUMMY_BATCH_KEY):
        return train_step(sample, *args, **kwargs)
    loss, _, log = train_step(sample, *args, **{**kwargs, "ignore_grad": True})
    return loss, 0, {key: 0 * value for key, value in log.items()}
