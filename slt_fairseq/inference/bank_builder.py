"""Runs a recogniser over the training clips and segments them into signs."""

from pathlib import Path
from typing import Any

import numpy as np

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.errors import SltError
from slt_fairseq.inference.loading import SavedModel
from slt_fairseq.signs.alignment import align_glosses, compute_confidences, compute_min_step_count
from slt_fairseq.signs.bank import SignInstance, write_bank
from slt_fairseq.text.vocabulary import BLANK, UNK


def build_bank(
    checkpoint: Path, data: Path, output_directory: Path, mode: str, cpu: bool = False
) -> dict[str, Any]:
    """Align the train split only, write the bank, and return its summary."""
    saved_model = SavedModel(checkpoint, data, "slt_recognition", cpu)
    dataset = saved_model.load_dataset("train")
    stride = dataset.store.stride * saved_model.model.encoder.frontend.downsample

    signs: dict[int, list[SignInstance]] = {}
    unaligned: dict[int, tuple[str, str]] = {}
    for index, logits in saved_model.iterate_outputs(
        dataset, lambda inputs: saved_model.model(**inputs), "aligning"
    ):
        # Clip by clip, since a large vocabulary's batch would not fit the CPU cache.
        clip, log_probs = dataset.clips[index], logits.float().log_softmax(-1).numpy()
        if np.isnan(log_probs[:, BLANK]).any():
            raise SltError("the recogniser's output is NaN; its training has diverged")
        glosses = dataset.glosses.encode(clip.gloss)
        if clip.id in dataset.store.no_signer:
            unaligned[index] = clip.id, "no signer in view"
        elif reason := _find_unalignable_reason(glosses, len(log_probs), mode):
            unaligned[index] = clip.id, reason
        else:
            frame_count = int(dataset.spans[index][0, 2])
            signs[index] = _segment_clip(clip, glosses, log_probs, mode, stride, frame_count)
    if not signs:
        raise SltError(f"no training clip can be aligned; the first has {unaligned[0][1]}")
    return write_bank(
        output_directory,
        [sign for index in sorted(signs) for sign in signs[index]],
        [unaligned[index] for index in sorted(unaligned)],
        {"alignment": mode, "stride": stride},
    )


def _find_unalignable_reason(glosses: list[int], step_count: int, mode: str) -> str | None:
    if not glosses:
        return "no glosses"
    if UNK in glosses:
        return "a gloss that the recogniser does not know"
    min_step_count = compute_min_step_count(glosses, mode == "blanks")
    return (
        f"{step_count} steps, but its glosses need {min_step_count}"
        if step_count < min_step_count
        else None
    )


def _segment_clip(
    clip: Clip, glosses: list[int], log_probs: np.ndarray, mode: str, stride: int, frame_count: int
) -> list[SignInstance]:
    step_ranges = align_glosses(log_probs, glosses, mode == "blanks")
    frame_ranges = np.minimum(step_ranges * stride, frame_count).tolist()
    return [
        SignInstance(clip.id, clip.signer, gloss, start, end, round(confidence, 3))
        for gloss, (start, end), confidence in zip(
            clip.gloss.split(),
            frame_ranges,
            compute_confidences(log_probs, glosses, step_ranges),
            strict=True,
        )
    ]
