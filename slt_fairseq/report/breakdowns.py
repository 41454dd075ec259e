"""Scores on subsets of a split: by signer, by length, and by whether train has the sentence."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.report.markdown import TextTable
from slt_fairseq.report.report_data import SplitReport
from slt_fairseq.report.tables import TEXT_METRIC_LABELS
from slt_fairseq.text.cleaning import compute_sentence_key

METRIC_KEYS = ("bleu4", "chrf", "rouge_l", "wer", "exact_match")
MAX_SIGNERS = 20  # those with the most clips; the others share a row

type ClipPartition = dict[str, list[int]]  # the clip indices of each subset, by its name


def build_breakdown_tables(train: Sequence[Clip], split: SplitReport) -> dict[str, list[TextTable]]:
    """Return, by metric label, one table for each partition of the clips."""
    systems = {result.name: result.variants[0] for result in split.translators}
    first = split.translators[0].variants[0]
    lengths = [sentence.get_count("ref_tokens") for sentence in first.sentences]
    unit = "characters" if first.scorer.by_character else "tokens"
    train_keys = {compute_sentence_key(clip.text) for clip in train}
    partitions = {
        "Sentence": _partition_by_name(
            "seen in train" if compute_sentence_key(clip.text) in train_keys else "unseen"
            for clip in split.clips
        ),
        f"Reference {unit}": _partition_by_length(lengths),
    }
    if any(clip.signer for clip in split.clips):
        partitions["Signer"] = _partition_by_signer(split.clips)

    tables = defaultdict(list)
    for heading, partition in partitions.items():
        scores = {
            name: [variant.score_subset(indices) for variant in systems.values()]
            for name, indices in partition.items()
        }
        for key in METRIC_KEYS:
            rows = []
            for name, indices in partition.items():
                # BLEU-4 is 0 even for a perfect output of three tokens.
                is_too_short = key == "bleu4" and max(lengths[index] for index in indices) < 4
                cells = ["-" if is_too_short else f"{each[key]:.2f}" for each in scores[name]]
                rows.append([name, f"{len(indices):,}", *cells])
            tables[TEXT_METRIC_LABELS[key]].append(TextTable([heading, "Clips", *systems], rows))
    return dict(tables)


def _partition_by_name(names: Iterable[str]) -> ClipPartition:
    partition = defaultdict(list)
    for index, name in enumerate(names):
        partition[name].append(index)
    return dict(sorted(partition.items()))


def _partition_by_signer(clips: Sequence[Clip]) -> ClipPartition:
    names = [clip.signer or "(not named)" for clip in clips]
    most_common = dict(Counter(names).most_common(MAX_SIGNERS))
    return _partition_by_name(name if name in most_common else "(all others)" for name in names)


def _partition_by_length(lengths: list[int]) -> ClipPartition:
    """Return up to four subsets, split at the quartiles of `lengths`."""
    quartiles = np.searchsorted(np.quantile(lengths, [0.25, 0.5, 0.75]), lengths)
    partition = {}
    for indices in _partition_by_name(map(str, quartiles)).values():
        subset_lengths = [lengths[index] for index in indices]
        low, high = min(subset_lengths), max(subset_lengths)
        partition[f"{low}–{high}" if low < high else str(low)] = indices
    return partition
