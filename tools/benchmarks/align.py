"""Forced alignment of PHOENIX-2014T's training clips, against torchaudio's, clip by clip.

Lengths and glosses are real, and the log-probabilities are simulated. Both sides find the best CTC
path with blanks. The baseline's tensors are made before its clock starts.
"""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torchaudio.functional import forced_align

from benchmarks._phoenix import prepare_corpus
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.signs.alignment import compute_min_step_count, find_best_path
from slt_fairseq.text.vocabulary import BLANK

STRIDES = (4, 1)  # frames a step: the recognisers' default, and none
STEPS_PER_BATCH = 2000  # aligned at a time: a batch of the recogniser's output


def run(scratch_directory: Path) -> float:
    """Return the lower of the strides' ratios."""
    data = DataDirectory(prepare_corpus(scratch_directory))
    glosses = [data.gloss_vocabulary.encode(clip.gloss) for clip in data.read_clips("train")]
    n_frames = FeatureStore(data.get_store_path("train")).n_frames
    class_count = len(data.gloss_vocabulary)
    return min(_compare_alignment(glosses, n_frames, stride, class_count) for stride in STRIDES)


def _compare_alignment(
    glosses: list[list[int]], n_frames: np.ndarray, stride: int, class_count: int
) -> float:
    # The few clips that are too short for their glosses get the steps that they need.
    steps = np.maximum(
        -(-n_frames // stride),
        [compute_min_step_count(clip_glosses, True) for clip_glosses in glosses],
    )
    rng, batch_indices = np.random.default_rng(0), steps.cumsum() // STEPS_PER_BATCH
    noise = rng.standard_normal((2 * steps.max(), class_count), np.float32)
    find_best_path(noise, glosses[0], True)  # loads the compiled code
    seconds = {find_best_path: 0.0, forced_align: 0.0}
    for batch_index in np.unique(batch_indices):
        clips = np.flatnonzero(batch_indices == batch_index)
        slt_inputs = [
            (_simulate_log_probs(noise, steps[n], glosses[n], rng), glosses[n], True) for n in clips
        ]
        baseline_inputs = [
            (torch.from_numpy(x)[None], torch.tensor([clip_glosses]))
            for x, clip_glosses, _ in slt_inputs
        ]
        implementations, results = (
            [(find_best_path, slt_inputs), (forced_align, baseline_inputs)],
            {},
        )
        for function, inputs in implementations[:: 1 if batch_index % 2 else -1]:
            results[function], elapsed_seconds = _time_calls(function, inputs)
            seconds[function] += elapsed_seconds
        for (log_probs, clip_glosses, _), path, (labels, _) in zip(
            slt_inputs, results[find_best_path], results[forced_align], strict=True
        ):
            _check_paths(log_probs, np.array([*clip_glosses, BLANK])[path], labels[0].numpy())
    ratio = seconds[forced_align] / seconds[find_best_path]
    print(
        f"{len(steps):,} clips, {steps.sum():,} steps: {seconds[find_best_path]:.3f} s, "
        f"against {seconds[forced_align]:.3f} s: {ratio:.2f}x"
    )
    return ratio


def _simulate_log_probs(
    noise: np.ndarray, steps: int, glosses: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Return (steps, V) log-probabilities: mostly blank, with a peak for each gloss."""
    logits = noise[rng.integers(len(noise) - steps) :][:steps].copy()
    logits[:, BLANK] += 8
    logits[np.sort(rng.choice(steps, len(glosses), replace=False)), glosses] += 10
    return torch.from_numpy(logits).log_softmax(1).numpy()


def _time_calls(function: Callable[..., Any], inputs: Sequence[tuple]) -> tuple[list[Any], float]:
    start_time = time.perf_counter()
    results = [function(*arguments) for arguments in inputs]
    return results, time.perf_counter() - start_time


def _check_paths(log_probs: np.ndarray, slt_path: np.ndarray, baseline_path: np.ndarray) -> None:
    """Check that the paths are equal, or tie within the rounding of the baseline's float32 sums."""
    if not np.array_equal(slt_path, baseline_path):
        scores = log_probs[np.arange(len(slt_path)), [slt_path, baseline_path]].sum(1, np.float64)
        if not 0 <= scores[0] - scores[1] < 1e-3:
            raise SltError(f"our path scores {scores[0]}, and torchaudio's {scores[1]}")
