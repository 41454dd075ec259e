"""A saved model with its task, and the batches to run it on."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils

from slt_fairseq.data.span_dataset import SpanDataset
from slt_fairseq.errors import SltError
from slt_fairseq.fairseq_patches.checkpoint_loading import to_fairseq_checkpoint
from slt_fairseq.fairseq_patches.failure_diagnostics import check_finite_input
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.checkpoint import read_checkpoint
from slt_fairseq.plugin import apply_patches
from slt_fairseq.progress import track_progress
from slt_fairseq.tasks.base import SignTask

BATCH_ROWS_BY_FEATURE_KIND = {"rgb": 1000, "text": 12000}
DEFAULT_BATCH_ROWS = 8000


class SavedModel:
    """A checkpoint, loaded through fairseq. Creating one calls `apply_patches()`."""

    model: SignModel
    task: SignTask

    def __init__(
        self, checkpoint: Path, data: Path, task_name: str, cpu: bool, precision: str = "auto"
    ) -> None:
        apply_patches()
        state = read_checkpoint(checkpoint)
        if (saved_task_name := state["task_state"]["task"]) != task_name:
            raise SltError(f"{checkpoint} is for --task {saved_task_name}, not {task_name}")
        (model,), self.cfg, self.task = checkpoint_utils.load_model_ensemble_and_task(
            [str(checkpoint)], state=to_fairseq_checkpoint(state, checkpoint, {"data": str(data)})
        )
        self._uses_cuda = torch.cuda.is_available() and not cpu
        self.model = model.cuda() if self._uses_cuda else model
        self.model.precision = precision
        self.model.prepare_for_inference_()

    def load_dataset(self, split: str) -> SpanDataset:
        self.task.load_dataset(split, task_cfg=self.cfg.task)
        return self.task.dataset(split)

    def iterate_batches(
        self, dataset: SpanDataset, shard: slice | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield all batches, or a `shard` of them, longest first and on the model's device."""
        row_limit = BATCH_ROWS_BY_FEATURE_KIND.get(
            dataset.store.settings["kind"], DEFAULT_BATCH_ROWS
        )
        shard_arguments = {"shard_id": shard.start, "num_shards": shard.step} if shard else {}
        batches = self.task.get_batch_iterator(
            dataset, max_tokens=row_limit, disable_iterator_cache=True, **shard_arguments
        )
        for batch in filter(None, batches.next_epoch_itr(shuffle=False)):
            check_finite_input(self.task, batch)
            yield utils.move_to_cuda(batch) if self._uses_cuda else batch

    def iterate_outputs(
        self,
        dataset: SpanDataset,
        forward: Callable[[dict[str, Any]], tuple[torch.Tensor, torch.Tensor]],
        label: str,
        shard: slice | None = None,
    ) -> Iterator[tuple[int, torch.Tensor]]:
        """Yield each sample's index and unpadded (steps, ...) output, on the CPU.

        `forward` takes a batch's `net_input`, and returns padded outputs and their lengths.
        """
        with track_progress(label, len(range(len(dataset))[shard or slice(None)]), "clip") as bar:
            for batch in self.iterate_batches(dataset, shard):
                outputs, lengths = forward(batch["net_input"])
                for index, row, length in zip(batch["id"], outputs.cpu(), lengths, strict=True):
                    yield int(index), row[: int(length)]
                bar.update(len(lengths))
