import itertools

import numpy as np
import pytest

from slt_fairseq.signs.alignment import (
    align_glosses,
    compute_confidences,
    compute_min_step_count,
    find_best_path,
)
from slt_fairseq.signs.bank import SignInstance
from slt_fairseq.signs.boundary_errors import compute_boundary_errors
from slt_fairseq.text.table import write_table


def sample_case(seed):
    """Return log probabilities and up to 4 glosses of 2 classes, so most cases have a repeat."""
    rng = np.random.default_rng(seed)
    log_probs = np.log(rng.dirichlet(np.ones(3), rng.integers(1, 8)))
    return log_probs, rng.integers(1, 3, rng.integers(1, 5)).tolist()


def iterate_labelings(step_count, glosses, blanks):
    if blanks:
        for labels in itertools.product(range(3), repeat=step_count):
            if [label for label, _ in itertools.groupby(labels) if label] == glosses:
                yield list(labels)
    else:
        for boundaries in itertools.combinations(range(1, step_count), len(glosses) - 1):
            yield np.repeat(glosses, np.diff([0, *boundaries, step_count])).tolist()


def compute_score(log_probs, labels):
    return log_probs[np.arange(len(labels)), labels].sum()


@pytest.mark.parametrize("blanks", [False, True])
def test_viterbi_agrees_with_brute_force(blanks):
    repeat_count = infeasible_count = 0
    for seed in range(400):
        log_probs, glosses = sample_case(seed)
        labelings = list(iterate_labelings(len(log_probs), glosses, blanks))
        assert bool(labelings) == (len(log_probs) >= compute_min_step_count(glosses, blanks))
        if not labelings:
            infeasible_count += 1
            with pytest.raises(ValueError, match="no path"):
                find_best_path(log_probs, glosses, blanks)
            continue
        repeat_count += any(a == b for a, b in itertools.pairwise(glosses))
        path = find_best_path(log_probs, glosses, blanks)
        path_labels = [glosses[position] if position >= 0 else 0 for position in path]
        assert path_labels == max(labelings, key=lambda labels: compute_score(log_probs, labels))
    assert min(repeat_count, infeasible_count) > 40


@pytest.mark.parametrize("blanks", [False, True])
def test_ranges_are_ordered_and_never_empty(blanks):
    for seed in range(400):
        log_probs, glosses = sample_case(seed)
        if seed % 2:
            log_probs[log_probs < -1] = -np.inf
        if len(log_probs) < compute_min_step_count(glosses, blanks):
            continue
        start, end = align_glosses(log_probs, glosses, blanks).T
        assert (start < end).all() and (end[:-1] <= start[1:]).all()
        assert start[0] >= 0 and end[-1] <= len(log_probs)
        if not blanks:
            assert [*start, len(log_probs)] == [0, *end]


def build_peaked_log_probs(steps):
    """Encode an upper-case step as a gloss peak, and a lower-case one as a blank peak.

    At a blank peak, the letter's gloss is the second most probable class.
    """
    probs = np.full((len(steps), 4), 0.01)
    for row, step in zip(probs, steps, strict=True):
        row[[0, "_abc".index(step.lower())]] = (0.08, 0.9) if step.isupper() else (0.9, 0.08)
    return np.log(probs)


def test_with_blanks_peaks_expand_and_leave_transitions():
    assert align_glosses(build_peaked_log_probs("caAaccbBc"), [1, 2], True).tolist() == [
        [1, 4],
        [6, 8],
    ]


def test_repeated_glosses_split_their_steps_evenly():
    assert align_glosses(build_peaked_log_probs("AaaaaA"), [1, 1], True).tolist() == [
        [0, 3],
        [3, 6],
    ]
    assert align_glosses(build_peaked_log_probs("AaaaaAbB"), [1, 1, 2], False).tolist() == [
        [0, 3],
        [3, 6],
        [6, 8],
    ]


def test_long_clips_do_not_underflow():
    log_probs = build_peaked_log_probs("a" * 3000 + "b" * 2000).astype(np.float32)
    assert align_glosses(log_probs, [1, 2], False).tolist() == [[0, 3000], [3000, 5000]]


def test_confidence_is_low_where_the_gloss_was_forced():
    ranges = np.array([[0, 2], [2, 4]])
    correct, forced = compute_confidences(build_peaked_log_probs("aAcC"), [1, 2], ranges)
    assert (correct, forced) == pytest.approx((0.98 / 1.02, 0.02 / 1.02))


def test_boundary_errors(tmp_path):
    truth = [["a", "X", 2, 8], ["a", "Y", 12, 22], ["dev", "X", 0, 3]]
    write_table(tmp_path / "truth", ["id", "gloss", "start", "end"], truth)
    signs = [SignInstance("a", "", "X", 0, 11, 1), SignInstance("a", "", "Y", 11, 30, 1)]
    assert compute_boundary_errors(signs, tmp_path / "truth") == {
        "boundaries": 1,
        "iou": pytest.approx((6 / 11 + 10 / 19) / 2),
        "edge_error": 2,
        "cut_error": 1,
        "even_cut_error": 5,
    }
