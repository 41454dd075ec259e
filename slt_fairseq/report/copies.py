"""The scores of a split without its copies of training clips, for RESULTS.md and the model card."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.errors import format_truncated_list
from slt_fairseq.features.duplicates import find_duplicate_clips
from slt_fairseq.metrics.scorer import DOT_LABELS, METRIC_LABELS
from slt_fairseq.report.scoring import TextVariantScores, score_hypotheses

METRIC_KEYS = ("bleu4", "chrf", "rouge_l", "wer")


def describe_copies(
    data: DataDirectory, split: str, systems: Mapping[str, Sequence[TextVariantScores]]
) -> list[str]:
    """Return sentences that name the copies in `split`, and score `systems` on the other clips."""
    if not (copies := find_duplicate_clips(data, split)):
        return []
    clips, copied_ids = data.read_clips(split), set(copies)
    indices = [index for index, clip in enumerate(clips) if clip.id not in copied_ids]
    notes = [
        f"Clips in {split} that are copies of a training clip, and are included in the table: "
        f"{len(copies):,} ({format_truncated_list(copies)})."
    ]
    if not indices:
        return [*notes, f"No clip of {split} is left to score without the copies."]
    for name, variants in systems.items():
        for variant, label in zip(variants, DOT_LABELS, strict=False):
            scores = variant.score_subset(indices)
            suffix = f", {label.lower()}" if len(variants) > 1 else ""
            values = ", ".join(f"{METRIC_LABELS[key]} {scores[key]:.2f}" for key in METRIC_KEYS)
            size = f"{len(indices):,} of {len(clips):,} clips{suffix}"
            notes.append(f"{name} on {split} without the copies ({size}): {values}.")
    return notes


def describe_experiment_copies(data: DataDirectory, experiment_directory: Path) -> list[str]:
    """Return `describe_copies` of dev and test for the hypotheses in `experiment_directory`."""
    notes = []
    for split in SPLITS[1:]:
        if find_duplicate_clips(data, split):
            _, variants = score_hypotheses(data, experiment_directory, split)
            notes += describe_copies(data, split, {"This model": variants})
    return notes
