"""Drops the units that have no sign, and merges those that have the same one."""

from collections.abc import Sequence

import numpy as np

from slt_fairseq.discovery.spotting import Segment
from slt_fairseq.discovery.units import MIN_CLIP_COUNT, UnitInventory
from slt_fairseq.discovery.words import StemIndex

MIN_SEGMENT_SCORE = 1.0  # of a segment that counts as evidence for its unit
MIN_SPOTTED_FRACTION = 0.2  # of a unit's occurrences in the text
MIN_MEAN_PROBABILITY = 0.03  # of a unit's segments
# The same two, from which a unit is taken to be signed wherever it is written.
MIN_REQUIRED_FRACTION = 0.8
MIN_REQUIRED_PROBABILITY = 0.4
# Cosine similarities of two units' mean embeddings, from which they are one sign.
MIN_SIMILARITY = 0.85
MIN_SIMILARITY_WITH_STEM = 0.65
MIN_SIMILARITY_WITH_STEM_IF_NEAREST = 0.45


class UnitStatistics:
    """Accumulates the segments of each unit over the training clips."""

    def __init__(self, unit_count: int, embedding_dim: int) -> None:
        self._text_counts = np.zeros(unit_count)
        self._segment_counts = np.zeros(unit_count)
        self._probability_sums = np.zeros(unit_count)
        self._embedding_sums = np.zeros((unit_count, embedding_dim))

    def add_clip(
        self, units: np.ndarray, segments: Sequence[Segment], embeddings: np.ndarray
    ) -> None:
        np.add.at(self._text_counts, units, 1)
        for start, end, unit, score, probability in segments:
            if score >= MIN_SEGMENT_SCORE:
                self._segment_counts[unit] += 1
                self._probability_sums[unit] += probability
                self._embedding_sums[unit] += embeddings[start:end].mean(0)

    def find_signed_units(self) -> np.ndarray:
        """Return the (units,) mask of the units that are spotted often and clearly enough."""
        counts = self._segment_counts
        min_counts = np.maximum(MIN_CLIP_COUNT - 1, MIN_SPOTTED_FRACTION * self._text_counts)
        return (counts >= min_counts) & (self._probability_sums >= MIN_MEAN_PROBABILITY * counts)

    def find_required_units(self) -> np.ndarray:
        """Return the (units,) mask of the units that are spotted nearly always, and clearly."""
        counts = self._segment_counts
        is_clear = self._probability_sums >= MIN_REQUIRED_PROBABILITY * counts.clip(1)
        return is_clear & (counts >= MIN_REQUIRED_FRACTION * self._text_counts)

    def compute_directions(self) -> np.ndarray:
        """Return each unit's centred mean embedding, with length 1: (units, dim)."""
        means = self._embedding_sums / self._segment_counts.clip(1)[:, None]
        means -= self._embedding_sums.sum(0) / max(1, self._segment_counts.sum())
        return means / np.linalg.norm(means, axis=1, keepdims=True).clip(1e-9)


def merge_units(
    inventory: UnitInventory, is_signed: np.ndarray, directions: np.ndarray
) -> np.ndarray:
    """Return each unit's new index, which is -1 where `is_signed` is false.

    In order of frequency, a unit joins the group whose first unit has the most similar
    `directions`, or starts a group. Units that share a stem need a lower similarity.
    """
    stem_index = StemIndex(inventory.unit_by_lemma.items())
    related_units: list[list[int]] = [[] for _ in is_signed]
    for lemma, unit in inventory.unit_by_lemma.items():
        for other in stem_index.find_items(lemma):
            related_units[unit].append(other)
            related_units[other].append(unit)
    new_units = np.full(len(is_signed), -1)
    first_units: list[int] = []
    for unit in np.flatnonzero(is_signed).tolist():
        similarities = directions[first_units] @ directions[unit]
        thresholds = np.full(len(first_units), MIN_SIMILARITY)
        for group in set(new_units[related_units[unit]].tolist()) - {-1}:
            is_nearest = group == similarities.argmax()
            thresholds[group] = (
                MIN_SIMILARITY_WITH_STEM_IF_NEAREST if is_nearest else MIN_SIMILARITY_WITH_STEM
            )
        if (matches := np.flatnonzero(similarities >= thresholds)).size:
            new_units[unit] = matches[similarities[matches].argmax()]
        else:
            new_units[unit] = len(first_units)
            first_units.append(unit)
    return new_units
