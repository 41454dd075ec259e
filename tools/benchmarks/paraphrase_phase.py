"""Training on four targets per clip: one encoder pass, against four separate samples.

Both sides are our own model and criterion at the default precision, on the training benchmarks'
batches. A clip's targets are its reference and three of its real paraphrases.
"""

import time
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from benchmarks._measure import measure_command
from benchmarks._phoenix import BIN_DIRECTORY, get_real_data_path, prepare_corpus
from benchmarks._training import BATCH_SIZE, SLT_FLAGS
from slt_fairseq.inference.dry_run import build_trainer

UPDATE_COUNT = 5  # the first is not timed
MODELS = {
    "every frame": "embedding",
    "the default front end, which keeps one step in 4": "imported",
}


def run(scratch_directory: Path) -> float:
    """For the model of the other benchmarks, which is the first."""
    table, data = get_real_data_path("paraphrases.tsv"), prepare_corpus(scratch_directory)
    measure_command(
        BIN_DIRECTORY / "slt",
        "paraphrases",
        data,
        "--paraphrases",
        table,
        "--output",
        ".",
        cwd=scratch_directory,
    )
    flags = f"{SLT_FLAGS} --lr 1e-4 --clip-norm 1 --batch-size {BATCH_SIZE} --cpu".split()
    arguments = [str(data), *flags, "--paraphrases", str(scratch_directory)]
    return [_compare_batching(name, arguments, kind) for name, kind in MODELS.items()][0]  # noqa: RUF015


def _compare_batching(name: str, arguments: list[str], kind: str) -> float:
    def choose_front_end(task: Any) -> None:
        task.train_store.settings["kind"] = kind

    trainer = build_trainer(arguments, choose_front_end)
    batches = trainer.get_train_iterator(1).next_epoch_itr()
    dataset, seconds = trainer.task.dataset("train"), []
    for shared_batch in islice(batches, UPDATE_COUNT):
        samples = [dataset[index] for index in shared_batch["id"].tolist()]
        separate_batch = dataset.collater(
            [sample._replace(targets=[target]) for sample in samples for target in sample.targets]
        )
        if not seconds:
            with torch.no_grad():
                losses = [
                    trainer.criterion(trainer.model.eval(), batch)[0]
                    for batch in (shared_batch, separate_batch)
                ]
            torch.testing.assert_close(*losses, rtol=1e-5, atol=0)
        seconds.append([_time_update(trainer, batch) for batch in (shared_batch, separate_batch)])
    shared_seconds, separate_seconds = torch.tensor(seconds[1:]).mean(0).tolist()
    print(
        f"  {name}: {shared_seconds:.3f} s an update, "
        f"against {separate_seconds:.3f} s: {separate_seconds / shared_seconds:.2f}x"
    )
    return separate_seconds / shared_seconds


def _time_update(trainer: Any, batch: dict[str, Any]) -> float:
    start_time = time.perf_counter()
    trainer.train_step([batch])
    return time.perf_counter() - start_time
