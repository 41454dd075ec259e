"""Measures how much each cut resembles the other cuts of its gloss, and finds the outliers."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

CHANCE = 0.5  # the agreement of a cut that is unrelated to its gloss, or that has no other cut
MIN_CUT_COUNT = 5  # of a gloss, before any of its cuts can be judged
MIN_GLOSS_AGREEMENT = 0.6  # a gloss with a lower median is inconsistent
OUTLIER_FRACTION = 0.4  # of the distance from chance to the gloss's median agreement
MAX_DURATION_RATIO = 3.0  # between a cut and its gloss's median, either way
_OWN_SAMPLE_SIZE, _OTHER_SAMPLE_SIZE = 64, 256


def compute_agreements(
    descriptors: np.ndarray, glosses: Sequence[str], signers: Sequence[str]
) -> np.ndarray:
    """Return the (cuts,) probability that a cut of the same gloss is more similar than another's.

    A cut is compared with all cuts and with its own signer's, and the higher value counts. So a
    left-handed signer, or one with a variant of a sign, is no outlier.
    """
    gloss_ids = np.unique(glosses, return_inverse=True)[1]
    agreements = _compare_cuts(descriptors, gloss_ids, 2)
    for indices in _group_indices(signers).values():
        own = _compare_cuts(descriptors[indices], gloss_ids[indices], MIN_CUT_COUNT)
        agreements[indices] = np.fmax(agreements[indices], own)
    return np.nan_to_num(agreements, nan=CHANCE)


def find_outliers(
    agreements: np.ndarray, durations: np.ndarray, glosses: Sequence[str]
) -> np.ndarray:
    """Return a (cuts,) mask of those that are far below their gloss's agreement or duration."""
    is_outlier = np.zeros(len(glosses), bool)
    for indices in _group_indices(glosses).values():
        if len(indices) >= MIN_CUT_COUNT:
            ratios = durations[indices] / np.median(durations[indices])
            is_outlier[indices] = np.maximum(ratios, 1 / ratios) > MAX_DURATION_RATIO
            if (median := float(np.median(agreements[indices]))) >= MIN_GLOSS_AGREEMENT:
                is_outlier[indices] |= agreements[indices] < _compute_threshold(median)
    return is_outlier


def list_inconsistent_glosses(
    agreements: np.ndarray, glosses: Sequence[str]
) -> list[dict[str, Any]]:
    """Return the glosses whose cuts agree little, or far less than the corpus's, worst first."""
    threshold = max(MIN_GLOSS_AGREEMENT, _compute_threshold(float(np.median(agreements))))
    medians = (
        (round(float(np.median(agreements[indices])), 3), gloss, len(indices))
        for gloss, indices in _group_indices(glosses).items()
        if len(indices) >= MIN_CUT_COUNT
    )
    return [
        {"gloss": gloss, "count": count, "agreement": median}
        for median, gloss, count in sorted(medians)
        if median < threshold
    ]


def _compute_threshold(median_agreement: float) -> float:
    return CHANCE + OUTLIER_FRACTION * (median_agreement - CHANCE)


def _compare_cuts(descriptors: np.ndarray, gloss_ids: np.ndarray, min_count: int) -> np.ndarray:
    """Return the agreements, with NaN for the glosses that have fewer than `min_count` cuts."""
    vectors = descriptors - descriptors.mean(0)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    rng, agreements = np.random.default_rng(0), np.full(len(vectors), np.nan)
    sample = rng.permutation(len(vectors))[:_OTHER_SAMPLE_SIZE]
    for gloss_id, indices in _group_indices(gloss_ids.tolist()).items():
        others = sample[gloss_ids[sample] != gloss_id]
        if len(indices) < min_count or not len(others):
            continue
        own = rng.permutation(indices)[:_OWN_SAMPLE_SIZE]
        own_similarities = vectors[indices] @ vectors[own].T
        other_similarities = np.sort(vectors[indices] @ vectors[others].T, 1)
        for index, own_row, other_row in zip(
            indices, own_similarities, other_similarities, strict=True
        ):
            agreements[index] = other_row.searchsorted(own_row[own != index]).mean() / len(others)
    return agreements


def _group_indices[K: Hashable](keys: Iterable[K]) -> dict[K, np.ndarray]:
    groups = defaultdict(list)
    for index, key in enumerate(keys):
        groups[key].append(index)
    return {key: np.array(indices) for key, indices in groups.items()}
