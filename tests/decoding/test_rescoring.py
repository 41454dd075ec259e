"""Lexical rescoring of a beam's hypotheses."""

import json
from argparse import Namespace
from collections import defaultdict

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from slt_fairseq import Translator
from slt_fairseq.decoding import word_translation_model
from slt_fairseq.decoding.rescoring import LexicalRescorer
from slt_fairseq.decoding.word_translation_model import SMOOTHING_WEIGHT, WordTranslationModel
from slt_fairseq.errors import SltError
from slt_fairseq.files import compute_sha256
from slt_fairseq.text.vocabulary import BLANK, EOS, PAD
from tests.decoding.test_beam_search import (
    build_partially_trained_model,
    get_nbest_tokens,
    run_beam_search,
)
from tests.helpers import TRANSLATION_FLAGS, write_toy_corpus
from tests.inference.test_translate import (
    TRANSFORMER_FLAGS,
    generate_hypotheses,
    list_media_paths,
    pack_random_model,
    prepare_data_directory,
    save_model,
)

JOINT_CTC_FLAGS = "--criterion slt_cross_entropy --ctc-weight 0.5"
SHAPE = 14, 9
RAIN, SUN, WIND = 4, 5, 6  # as glosses, and as words
THE = 7
PAIRS = [([THE, a, b], [b, a]) for a in (RAIN, SUN, WIND) for b in (RAIN, SUN, WIND) if a != b]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    write_toy_corpus(directory := tmp_path_factory.mktemp("rescoring"))
    return prepare_data_directory(directory, "imported")


def compute_reference_lifts(pairs, sentence):
    pairs = [([*text, EOS], glosses) for text, glosses in pairs]
    probabilities = defaultdict(lambda: 1.0)
    for _ in range(word_translation_model.EM_ITERATION_COUNT):
        counts = np.zeros(SHAPE)
        for text, glosses in pairs:
            for gloss in glosses:
                for word in text:
                    counts[word, gloss] += probabilities[word, gloss] / sum(
                        probabilities[w, gloss] for w in text
                    )
        probabilities = counts / np.maximum(counts.sum(1, keepdims=True), 1e-30)
    gloss_counts = np.bincount(
        [gloss for _, glosses in pairs for gloss in glosses], minlength=SHAPE[1]
    )
    lifts = probabilities[sentence].mean(0) * gloss_counts.sum() / np.maximum(gloss_counts, 1)
    return SMOOTHING_WEIGHT + (1 - SMOOTHING_WEIGHT) * lifts


@pytest.mark.parametrize("seed", range(5))
def test_the_word_model_is_ibm_model_1(seed):
    rng = np.random.default_rng(seed)

    def draw_tokens(symbols):
        return rng.integers(4, symbols, rng.integers(0, 6)).tolist()

    pairs = [(draw_tokens(SHAPE[0]), draw_tokens(SHAPE[1])) for _ in range(30)]
    sentences = [np.array([*draw_tokens(SHAPE[0]), EOS]) for _ in range(6)]
    model = WordTranslationModel.from_arrays(WordTranslationModel.fit(pairs, SHAPE).arrays, SHAPE)
    expected = np.array([compute_reference_lifts(pairs, sentence) for sentence in sentences])
    actual = model.compute_lifts(sentences)
    np.testing.assert_allclose(actual[:, 4:], expected[:, 4:], atol=word_translation_model.MIN_LIFT)
    assert (actual[:, :4] == 1).all()


def test_a_large_corpus_is_subsampled_evenly(monkeypatch):
    expected = WordTranslationModel.fit((PAIRS * 5)[::3], SHAPE).arrays
    monkeypatch.setattr(word_translation_model, "MAX_LINK_COUNT", 100)  # of 240
    np.testing.assert_equal(WordTranslationModel.fit(PAIRS * 5, SHAPE).arrays, expected)


def compute_penalties(sentences, glosses, pairs=PAIRS, logits=None):
    """Return each sentence's penalty, given the input's glosses or the CTC output's `logits`."""
    nbest = [
        {"tokens": torch.tensor([*words, EOS]), "positional_scores": torch.zeros(len(words) + 1)}
        for words in sentences
    ]
    models = [Namespace(gloss_output=lambda states: states)]
    encoded = [Namespace(states=logits, lengths=[len(glosses)])]
    rescorer = LexicalRescorer(
        WordTranslationModel.fit(pairs, SHAPE), 1.0, reads_glosses=logits is None
    )
    rescorer([nbest], torch.tensor([glosses]), models, encoded)
    return [-each["positional_scores"].sum().item() for each in nbest]


def test_a_sentence_is_penalised_for_each_omitted_sign():
    sentences = [THE, RAIN, SUN], [THE, RAIN, WIND], [THE, WIND, WIND]
    complete, half, unrelated = compute_penalties(sentences, [SUN, RAIN, EOS])
    assert complete == 0 and half > 0.5 and unrelated == pytest.approx(2 * half, rel=0.01)
    assert compute_penalties(sentences, [SUN, RAIN, EOS, PAD, PAD]) == [complete, half, unrelated]
    assert compute_penalties(sentences, [SUN, RAIN], pairs=[([THE], [])]) == [
        0,
        0,
        0,
    ]  # a corpus with none


def test_recognised_signs_are_weighted_by_their_posteriors():
    sentences, steps = ([THE, RAIN], [THE, SUN]), [BLANK, RAIN, BLANK]
    confident_logits = 50 * torch.eye(SHAPE[1])[[*steps, SUN]][None]  # the last step is padding
    assert compute_penalties(sentences, steps, logits=confident_logits) == pytest.approx(
        compute_penalties(sentences, [RAIN])
    )
    confident_logits[0, 1, SUN] = 49
    assert (
        0
        < compute_penalties(sentences, steps, logits=confident_logits)[1]
        < 0.6 * compute_penalties(sentences, [RAIN])[1]
    )


@pytest.mark.parametrize("options", [{}, {"no_repeat_ngram_size": 2}, {"lenpen": 0.5}])
def test_the_beam_is_reordered_independently_of_the_batch(directory, options):
    task, model, batch = build_partially_trained_model(directory, JOINT_CTC_FLAGS)
    unrescored = run_beam_search(task, [model], batch, beam=6, **options)
    task.cfg.lexical_weight = 5.0
    del task.rescorer
    actual = run_beam_search(task, [model], batch, beam=6, **options)
    assert get_nbest_tokens(actual) != get_nbest_tokens(unrescored)
    assert list(map(sorted, get_nbest_tokens(actual))) == list(
        map(sorted, get_nbest_tokens(unrescored))
    )
    assert get_nbest_tokens(
        run_beam_search(task, [model, model], batch, beam=6, **options)
    ) == get_nbest_tokens(actual)
    dataset = task.dataset("test")
    for n, nbest in enumerate(actual):
        (single,) = run_beam_search(
            task, [model], dataset.collater([dataset[n]]), beam=6, **options
        )
        scores = [float(each["score"]) for each in nbest]
        assert scores == sorted(scores, reverse=True)
        assert scores == pytest.approx([float(each["score"]) for each in single], abs=1e-3)


@pytest.mark.parametrize(("criterion", "rescored"), [(JOINT_CTC_FLAGS, True), ("", False)])
def test_a_packed_model_rescores_as_in_stage_11(directory, tmp_path, caplog, criterion, rescored):
    path = save_model(
        directory, "trained.pt", f"{TRANSLATION_FLAGS} --decoder-layers 2 {criterion}"
    )
    weights = build_partially_trained_model(directory, criterion)[1].state_dict()
    torch.save({**torch.load(path), "model": weights}, path)
    flags, weight = ["--path", path, "--beam", 8, "--gnmt-alpha", 2], ["--lexical-weight", 100]
    model = pack_random_model(directory, tmp_path / "model", "--", *flags, *weight)
    assert ("not rescoring" in caplog.text) != rescored
    flags += ["--task", "slt_translation"]
    expected = generate_hypotheses(directory, "test", tmp_path / "with", *flags, *weight)
    assert (
        expected != generate_hypotheses(directory, "test", tmp_path / "without", *flags)
    ) == rescored
    translator = Translator(model)
    assert [translator.translate(path).text for path in list_media_paths(directory)] == expected
    assert ("lexical_weight 100" in (model / "README.md").read_text()) == rescored


@pytest.mark.parametrize(
    "corrupt_weights",
    [
        lambda weights: weights.pop("words.lifts"),
        lambda weights: weights["words.lifts"].fill_(float("nan")),
        lambda weights: weights["words.pieces"].fill_(10**6),
        lambda weights: weights["words.glosses"].fill_(-1),
        lambda weights: weights.update({"words.glosses": torch.zeros(2, 2)}),
        lambda weights: weights.update({"words.lifts": weights["words.lifts"].bfloat16()}),
    ],
)
def test_a_bad_word_model_is_refused(directory, tmp_path, corrupt_weights):
    model = pack_random_model(
        directory,
        tmp_path,
        "--",
        "--lexical-weight",
        1,
        model=f"{TRANSFORMER_FLAGS} {JOINT_CTC_FLAGS}",
    )
    path, settings = model / "model.safetensors", json.loads((model / "model.json").read_text())
    corrupt_weights(weights := {name: each.clone() for name, each in load_file(path).items()})
    save_file(weights, path)
    settings["sha256"][path.name] = compute_sha256(path)
    (model / "model.json").write_text(json.dumps(settings))
    with pytest.raises(SltError, match="has a bad word model"):
        Translator(model).translate(list_media_paths(directory)[0])


@pytest.mark.parametrize("weight", ["-1", "nan"])
def test_a_bad_weight_is_refused(directory, tmp_path, weight):
    pack_random_model(directory, tmp_path / "model")
    flags = ["--task", "slt_translation", "--path", directory / "translator.pt"]
    with pytest.raises(SltError, match="--lexical-weight must be from 0 to 100"):
        generate_hypotheses(directory, "test", tmp_path, *flags, f"--lexical-weight={weight}")
