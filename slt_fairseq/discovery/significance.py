"""Tests on dev whether the spotter predicts a clip's sentence, overall and for each unit.

The clips of one sentence are one observation. Neither length nor signer counts as evidence: both
are regressed out of the spotter's outputs, and each sentence competes with decoys that the same
signers signed at about the same length.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

DECOY_COUNT = 19  # for each dev sentence
MIN_SIGNER_CLIP_COUNT = 5  # dev clips, from which a signer's mean is removed
SIMULATION_COUNT = 20_000  # draws from the null distribution
MIN_UNIT_SENTENCE_COUNT = 8  # dev sentences with a unit, and without it, from which it is tested
MIN_UNIT_Z_SCORE = 1.28  # one-sided p = 0.1


class ClipDescription(NamedTuple):
    sentence_key: str  # equal for the clips of one sentence
    signer: str
    frame_count: int
    units: np.ndarray


class PairingTestResult(NamedTuple):
    accuracy: float  # the fraction of decoys that the true sentences outscore; chance is 0.5
    p_value: float


def compute_evidence(probabilities: np.ndarray) -> np.ndarray:
    """Return the (units,) evidence for each unit in a clip's (steps, units + 1) probabilities."""
    return np.sqrt(np.sort(probabilities[:, :-1], axis=0)[-3:].mean(0))


def run_pairing_test(
    evidence: np.ndarray,
    dev: Sequence[ClipDescription],
    train: Sequence[ClipDescription],
    rng: np.random.Generator,
) -> PairingTestResult:
    """Rank each dev sentence among its decoys, by the (dev clips, units) `evidence`."""
    residuals = _remove_confounders(evidence, dev)
    clips = [*dev, *train]
    groups = _group_by_sentence(clips)
    signers = {signer: i for i, signer in enumerate(dict.fromkeys(c.signer for c in clips))}
    log_lengths = np.log([clip.frame_count for clip in clips])
    group_lengths = np.array([log_lengths[group].mean() for group in groups])
    entries = [
        (count / len(group), row, signers[signer])
        for row, group in enumerate(groups)
        for signer, count in Counter(clips[i].signer for i in group).items()
    ]
    shares, rows, columns = map(np.array, zip(*entries, strict=True))
    signer_roots = csr_array((np.sqrt(shares), (rows, columns)))
    decoy_count = min(DECOY_COUNT, len(groups) - 1)
    win_counts = []
    for row, group in enumerate(groups):
        if not (dev_clips := [i for i in group if i < len(dev)]):
            break  # the groups with a dev clip come first
        signer_overlaps = signer_roots @ signer_roots[[row]].toarray()[0]
        distances = np.abs(group_lengths - group_lengths[row]) + 2 * (1 - signer_overlaps)
        distances += rng.random(len(groups)) * 1e-6
        distances[row] = np.inf
        decoys = np.argpartition(distances, decoy_count - 1)[:decoy_count]
        mean = residuals[dev_clips].mean(0)
        unit_sets = [np.unique(clips[groups[index][0]].units) for index in (row, *decoys)]
        scores = np.array([mean[units].sum() / max(1, len(units)) ** 0.5 for units in unit_sets])
        scores = scores + rng.random(len(scores)) * 1e-9  # breaks ties at random
        win_counts.append(int((scores[0] > scores[1:]).sum()))
    rank_counts = rng.multinomial(
        len(win_counts), np.full(decoy_count + 1, 1 / (decoy_count + 1)), SIMULATION_COUNT
    )
    exceeding_count = (rank_counts @ np.arange(decoy_count + 1) >= sum(win_counts)).sum()
    return PairingTestResult(
        float(np.mean(win_counts) / max(1, decoy_count)),
        float((exceeding_count + 1) / (SIMULATION_COUNT + 1)),
    )


def find_refuted_units(evidence: np.ndarray, dev: Sequence[ClipDescription]) -> np.ndarray:
    """Return the (units,) mask of units that dev can test, and whose evidence is at chance."""
    residuals = _remove_confounders(evidence, dev)
    groups = _group_by_sentence(dev)
    means = np.stack([residuals[group].mean(0) for group in groups])
    is_present = np.zeros(means.shape, bool)
    for row, group in enumerate(groups):
        is_present[row, dev[group[0]].units] = True
    counts, total = is_present.sum(0), len(groups)
    # The exact mean and variance of the sum, over all permutations of the sentences.
    excess = (means * is_present).sum(0) - counts * means.mean(0)
    variance = counts * (total - counts) / max(1, total - 1) * means.var(0)
    is_testable = np.minimum(counts, total - counts) >= MIN_UNIT_SENTENCE_COUNT
    return is_testable & (excess <= MIN_UNIT_Z_SCORE * np.sqrt(variance))


def _group_by_sentence(clips: Sequence[ClipDescription]) -> list[list[int]]:
    groups: defaultdict[str, list[int]] = defaultdict(list)
    for index, clip in enumerate(clips):
        groups[clip.sentence_key].append(index)
    return list(groups.values())


def _remove_confounders(evidence: np.ndarray, clips: Sequence[ClipDescription]) -> np.ndarray:
    """Return what the clips' lengths and signers do not explain of (clips, units) `evidence`."""
    signer_counts = Counter(clip.signer for clip in clips)
    signers = [signer for signer, count in signer_counts.items() if count >= MIN_SIGNER_CLIP_COUNT]
    design = np.array(
        [[1, np.log(c.frame_count), *(c.signer == signer for signer in signers)] for c in clips]
    )
    return evidence - design @ np.linalg.lstsq(design, evidence)[0]
