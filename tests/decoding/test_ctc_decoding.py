import itertools
from argparse import Namespace
from collections import defaultdict

import numpy as np
import pytest
import torch

from slt_fairseq.decoding.ctc import CtcGenerator
from slt_fairseq.decoding.ctc_beam_search import run_prefix_beam_search
from slt_fairseq.errors import SltError
from slt_fairseq.text.vocabulary import BLANK, EOS, PAD, UNK
from tests.helpers import RECOGNITION_FLAGS, build_task_and_model


def make_random_probs(seed, steps, classes):
    rng = np.random.default_rng(seed)
    return rng.dirichlet(np.full(classes, rng.choice([0.3, 1, 5])), steps)


def sum_all_paths(probs):
    totals = defaultdict(float)
    for path in itertools.product(range(probs.shape[1]), repeat=len(probs)):
        glosses = tuple(gloss for gloss, _ in itertools.groupby(path) if gloss != BLANK)
        totals[glosses] += probs[np.arange(len(probs)), path].prod()
    return totals


def run_unpruned_search(probs, beam):
    """Run the textbook algorithm, which tries every gloss after every prefix."""
    prefixes = {(): np.array([1.0, 0.0])}  # ending in a blank, and not
    for step in probs:
        candidates = defaultdict(lambda: np.zeros(2))
        for prefix, (blank, other) in prefixes.items():
            candidates[prefix][0] += (blank + other) * step[BLANK]
            for gloss in range(1, len(step)):
                repeat = prefix[-1:] == (gloss,)
                candidates[prefix][1] += repeat * other * step[gloss]
                candidates[(*prefix, gloss)][1] += (blank if repeat else blank + other) * step[
                    gloss
                ]
        prefixes = dict(sorted(candidates.items(), key=lambda item: -item[1].sum())[:beam])
    return {prefix: both.sum() for prefix, both in prefixes.items()}


def run_pruned_search(probs, beam):
    candidates = run_prefix_beam_search(np.log(probs), beam)
    assert candidates == sorted(candidates, key=lambda item: -item[1])
    return {glosses: np.exp(score) for glosses, score in candidates}


def test_a_wide_beam_finds_every_sequence_with_its_probability():
    for seed in range(20):
        probs = make_random_probs(seed, steps=1 + seed % 5, classes=2 + seed % 3)
        assert run_pruned_search(probs, 1000) == pytest.approx(sum_all_paths(probs), rel=1e-9)


def test_pruning_does_not_change_the_result():
    for seed in range(100):
        probs, beam = make_random_probs(seed, steps=9, classes=3 + seed % 7), 1 + seed % 4
        assert run_pruned_search(probs, beam) == pytest.approx(
            run_unpruned_search(probs, beam), rel=1e-9, abs=0
        )


def test_the_beam_sums_paths_where_greedy_decoding_takes_one():
    log_probs = np.log(np.array([[0.6, 0.4], [0.7, 0.3]], np.float32))
    (greedy,), (best, second) = (CtcGenerator(beam).decode(log_probs) for beam in (1, 5))
    assert [each["tokens"].tolist() for each in (greedy, best, second)] == [[EOS], [1, EOS], [EOS]]
    scores = [each["score"].exp() for each in (greedy, best, second)]
    assert scores == pytest.approx([0.42, 0.58, 0.42])
    assert best["positional_scores"].exp().tolist() == pytest.approx([0.4])


@pytest.mark.parametrize("beam", [1, 10])
def test_a_long_clip_among_many_glosses_keeps_its_repeats(beam):
    glosses = np.repeat(np.arange(4, 2000, 20), 2)
    path = np.stack([glosses, glosses, np.full_like(glosses, BLANK)], 1).ravel()
    log_probs = np.full((len(path), 2000), np.log(0.9 / 1999), np.float32)
    log_probs[np.arange(len(path)), path] = np.log(0.1)  # the path's probability underflows
    assert CtcGenerator(beam).decode(log_probs)[0]["tokens"].tolist() == [*glosses, EOS]


def test_the_task_gives_only_real_glosses_in_any_batch(workdir):
    task, model, cfg = build_task_and_model(workdir, RECOGNITION_FLAGS)
    model.eval().gloss_output.bias.data[[PAD, EOS, UNK]] = 10
    task.load_dataset("dev")
    dataset = task.dataset("dev")

    def decode_clips(indices):
        batch = dataset.collater([dataset[index] for index in indices])
        candidates = task.inference_step(
            task.build_generator([model], cfg.generation), [model], batch
        )
        return [[each["tokens"].tolist() for each in nbest] for nbest in candidates]

    for cfg.generation.beam in (1, 4):
        candidates = decode_clips(range(11))
        assert candidates == [decode_clips([index])[0] for index in range(11)]
        assert {len(nbest) for nbest in candidates} == {cfg.generation.beam}
        assert (
            torch.tensor(
                [token for nbest in candidates for each in nbest for token in each[:-1]]
            ).min()
            > UNK
        )

    for options in ({"beam": 0}, {"beam": 2, "nbest": 3}, {"beam": 2, "sampling": True}):
        with pytest.raises(SltError, match=f"--{list(options)[-1]}"):
            task.build_generator([model], Namespace(**options))
