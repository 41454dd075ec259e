"""Paraphrases of the training references: their filters, and the directory that holds them."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.files import FileFormat
from slt_fairseq.sentences.leaks import LeakDetector
from slt_fairseq.sentences.similarity import compute_similarity
from slt_fairseq.text.cleaning import clean_text, compute_sentence_key
from slt_fairseq.text.table import read_table, write_table

FORMAT = FileFormat("paraphrases", 1)
KEPT_FILE = "paraphrases.tsv"
REJECTED_FILE = "rejected.tsv"
SUMMARY = "paraphrases.json"

COLUMNS = ("id", "text")
DEFAULT_SIMILARITY_BOUNDS = (0.3, 0.95)  # of the mean similarity, inclusive
REJECTION_REASONS = {
    "not_in_train": "an id that no training clip has",
    "empty": "no words",
    "copy": "the words of the reference",
    "held_out": "a dev or test sentence or a near copy of one, absent from train",
    "too_long": "over twice the characters of the longest training sentence",
    "foreign": "a character that the corpus does not use",
    "too_different": "a mean similarity below the lower bound",
    "too_similar": "a mean similarity above the upper bound",
    "duplicate": "the id and words of an earlier row",
}


class ParaphraseFilter:
    def __init__(
        self, data: DataDirectory, bounds: tuple[float, float] = DEFAULT_SIMILARITY_BOUNDS
    ) -> None:
        self.references = {clip.id: clip.text for clip in data.read_clips("train")}
        self._leak_detector = LeakDetector.from_data(data)
        self.normalizer = self._leak_detector.style
        self.bounds, self._unspaced = bounds, self.normalizer.unspaced
        self._max_reference_length = max(map(len, self.references.values()))
        self._kept_keys: set[tuple[str, str]] = set()

    def find_rejection_reason(self, clip_id: str, raw_text: str, normalized: str) -> str | None:
        """Return the first of `REJECTION_REASONS` that applies, or None if it is kept."""
        if clip_id not in self.references:
            return "not_in_train"
        reference, key = self.references[clip_id], compute_sentence_key(normalized)
        if not key:
            return "empty"
        if compute_sentence_key(reference) in (key, compute_sentence_key(raw_text)):
            return "copy"
        if self._leak_detector.find_leaks(raw_text, normalized):
            return "held_out"
        if len(normalized) > 2 * self._max_reference_length:
            return "too_long"
        if self.normalizer.has_unknown_characters(normalized):
            return "foreign"
        similarity = compute_similarity(reference, normalized, self._unspaced).mean
        if not self.bounds[0] <= similarity <= self.bounds[1]:
            return "too_different" if similarity < self.bounds[0] else "too_similar"
        if (clip_id, key) in self._kept_keys:
            return "duplicate"
        self._kept_keys.add((clip_id, key))
        return None


@dataclass
class ParaphraseSelection:
    kept: list[tuple[str, str]]  # id and text, normalised
    rejected: list[tuple[int, str, str, str]]  # line, reason, id and text
    summary: dict[str, Any]

    def write(self, directory: Path) -> None:
        write_table(directory / REJECTED_FILE, ["line", "reason", *COLUMNS], self.rejected)
        write_table(directory / KEPT_FILE, COLUMNS, self.kept)
        FORMAT.write_json(directory / SUMMARY, self.summary)


def select_paraphrases(table: Path, paraphrase_filter: ParaphraseFilter) -> ParaphraseSelection:
    """Normalise a table of `id` and `text` to the corpus's conventions, and filter it."""
    kept, rejected = [], []
    for row in read_table(table, COLUMNS):
        clip_id, normalized = (
            clean_text(row["id"]),
            paraphrase_filter.normalizer.normalize(row["text"]),
        )
        if reason := paraphrase_filter.find_rejection_reason(clip_id, row["text"], normalized):
            rejected.append((row.line, reason, clip_id, normalized))
        else:
            kept.append((clip_id, normalized))
    counts = Counter(reason for _, reason, *_ in rejected)
    if not kept:
        causes = "; ".join(
            f"{count:,} with {REJECTION_REASONS[reason]}" for reason, count in counts.items()
        )
        raise SltError(f"no paraphrase in {table} can be used: {causes or 'it lists none'}")
    summary = {
        "bounds": paraphrase_filter.bounds,
        "read": len(kept) + len(rejected),
        "kept": len(kept),
        "dropped": {reason: counts[reason] for reason in REJECTION_REASONS},
        "clips": len(paraphrase_filter.references),
        "paraphrased_clips": len({clip_id for clip_id, _ in kept}),
    }
    return ParaphraseSelection(kept, rejected, summary)


def read_paraphrases(directory: Path) -> dict[str, list[str]]:
    """Return the kept paraphrases in `directory`, by clip id."""
    if not (directory / SUMMARY).is_file():
        raise SltError(
            f"{directory} is not a directory of filtered paraphrases; see slt paraphrases"
        )
    FORMAT.read_json(directory / SUMMARY)
    paraphrases_by_clip = defaultdict(list)
    for row in read_table(directory / KEPT_FILE, COLUMNS, ours=True):
        paraphrases_by_clip[row["id"]].append(row["text"])
    return dict(paraphrases_by_clip)
