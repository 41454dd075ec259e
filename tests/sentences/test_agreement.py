"""Recombination in rule-made languages with agreement."""

import random

import pytest

from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.sentences.recombination import Recombiner, create_recombiner
from tests.helpers import run_slt
from tests.sentences import test_recombination
from tests.sentences.inflecting_languages import LANGUAGES, build_all_pairs


def generate_pairs(train, *, has_discovered_glosses=False):
    clips = test_recombination.build_clips(train)
    recombiner = create_recombiner(clips, has_discovered_glosses=has_discovered_glosses)
    return {pair for pair, _ in recombiner.generate_pairs(1500, 1)}


@pytest.mark.parametrize("lang", LANGUAGES)
def test_new_pairs_are_grammatical_and_cover_the_grammar(lang):
    all_pairs = build_all_pairs(lang)
    generated = generate_pairs(random.Random(0).sample(all_pairs, 80))
    correct_count = len(generated & set(all_pairs))
    assert correct_count >= 0.99 * len(generated) and correct_count >= 0.9 * (1500 - 80)


def test_a_form_that_train_lacks_is_built_by_analogy():
    pairs = [pair for pair in build_all_pairs("it") if "rossa" not in pair.text]
    generated = generate_pairs(random.Random(0).sample(pairs, 80))
    assert sum("sedia rossa" in pair.text for pair in generated) > 10
    assert generated <= set(build_all_pairs("it"))


def test_clips_with_omitted_glosses_are_no_templates():
    all_pairs, rng = build_all_pairs("it"), random.Random(0)
    train = rng.sample(all_pairs, 60)
    partial = [GlossTextPair(gloss.partition(" ")[2], text) for gloss, text in train]
    generated = generate_pairs(train[3:] + partial * 2, has_discovered_glosses=True)
    assert len(generated) > 1000 and generated <= set(all_pairs)


def test_a_corpus_that_the_agreement_model_cannot_reproduce_keeps_its_recombiner(tmp_path):
    run_slt("simulate", "--output", tmp_path)
    options = ["--lang", "en", "--feats", "gloss", "--output", tmp_path / "data"]
    run_slt("prepare", "--corpus", tmp_path / "corpus.tsv", *options)
    clips = read_manifest(tmp_path / "data/train.tsv")
    assert isinstance(create_recombiner(clips, has_discovered_glosses=False), Recombiner)


@pytest.mark.parametrize("pairs", [[("", "no gloss")], [("A B", "one two"), ("C", "three")]])
def test_a_corpus_without_links_gives_no_pairs(pairs):
    assert not generate_pairs(pairs, has_discovered_glosses=True)
