"""Beam search with the same trained weights, in our model and in fairseq's own layers.

The model is that of the training benchmarks. It decodes PHOENIX's dev set with a beam of 5, in
fairseq-generate's default batches. A GPU is used if there is one.
"""

import time
from argparse import Namespace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from fairseq import checkpoint_utils, utils
from fairseq.sequence_generator import SequenceGenerator

from benchmarks._measure import measure_command
from benchmarks._phoenix import BIN_DIRECTORY, get_shared_directory, prepare_corpus
from benchmarks._stock_model import StockTransformer
from benchmarks._training import SLT_FLAGS, USER_DIR
from slt_fairseq.plugin import apply_patches

BEAM, BATCH_FRAMES = 5, 12_000
HAS_CUDA = torch.cuda.is_available()


class DecodingResult(NamedTuple):
    seconds: float
    texts: list[str]
    bleu: float


def train_checkpoint(scratch_directory: Path) -> Path:
    """Train on clips subsampled to 16 frames, which is fast, then fine-tune on whole clips."""

    def run_training(directory: Path) -> None:
        common_flags = f"{SLT_FLAGS} --lr-scheduler slt_linear --clip-norm 1 --batch-size 32"
        common_flags += " --disable-validation --no-epoch-checkpoints --distributed-world-size 1"
        for flags in (
            "--save-dir thinned --max-frames 16 --max-update 440 --lr 1e-3",
            "--save-dir whole --finetune-from-model thinned/checkpoint_last.pt --max-update 30 "
            "--lr 2e-4",
        ):
            arguments = [
                prepare_corpus(scratch_directory),
                "--user-dir",
                USER_DIR,
                *f"{common_flags} {flags}".split(),
            ]
            measure_command(BIN_DIRECTORY / "fairseq-train", *arguments, cwd=directory)

    return (
        get_shared_directory(scratch_directory, "translator", run_training)
        / "whole"
        / "checkpoint_last.pt"
    )


@cache
def decode_dev_set(checkpoint: Path, implementation: str) -> DecodingResult:
    """`implementation` is "fairseq", or a value of our --precision."""
    apply_patches()
    (model,), cfg, task = checkpoint_utils.load_model_ensemble_and_task([str(checkpoint)])
    task.load_dataset("dev", task_cfg=cfg.task)
    dataset = task.dataset("dev")
    batches = list(task.get_batch_iterator(dataset, max_tokens=BATCH_FRAMES).next_epoch_itr(False))
    model.precision, options = implementation, {}
    if implementation == "fairseq":
        slt_model, model = model, StockTransformer.build_model(None, task)
        model.copy_weights_from(slt_model)
        options = {"seq_gen_cls": SequenceGenerator}
    model = model.cuda() if HAS_CUDA else model
    model.prepare_for_inference_(cfg)
    generator = task.build_generator([model], Namespace(beam=BEAM), **options)
    if HAS_CUDA:  # it loads its kernels on first use
        _translate_batches(task, generator, batches)
    start_time = time.perf_counter()
    texts = _translate_batches(task, generator, batches)
    seconds = time.perf_counter() - start_time
    references = [text for batch in batches for text in batch["references"]]
    bleu = task.scorer.compute_scores(texts, references)["bleu4"]
    name = (
        implementation
        if implementation == "fairseq"
        else f"slt_fairseq --precision {implementation}"
    )
    print(f"  {name}: {len(texts) / seconds:.1f} sentences/s, BLEU-4 {bleu:.2f}")
    return DecodingResult(seconds, texts, bleu)


def _translate_batches(task: Any, generator: Any, batches: list[dict[str, Any]]) -> list[str]:
    return [
        task.target_vocabulary.decode(nbest[0]["tokens"].tolist())
        for batch in batches
        for nbest in generator.generate([], utils.move_to_cuda(batch) if HAS_CUDA else batch)
    ]


def compare_decoding(scratch_directory: Path, precision: str) -> tuple[float, int, float]:
    """Return the speed ratio, the count of differing sentences, and the BLEU difference."""
    slt_result, fairseq_result = (
        decode_dev_set(train_checkpoint(scratch_directory), implementation)
        for implementation in (precision, "fairseq")
    )
    mismatch_count = sum(
        a != b for a, b in zip(slt_result.texts, fairseq_result.texts, strict=True)
    )
    print(f"  {mismatch_count} of {len(slt_result.texts)} sentences differ")
    return (
        fairseq_result.seconds / slt_result.seconds,
        mismatch_count,
        slt_result.bleu - fairseq_result.bleu,
    )
