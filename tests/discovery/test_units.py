from collections import Counter

import numpy as np
import pytest

from slt_fairseq.discovery.given_glosses import link_given_glosses
from slt_fairseq.discovery.merging import merge_units
from slt_fairseq.discovery.units import (
    Term,
    TermSplitter,
    UnitInventory,
    choose_gloss,
    select_candidates,
)
from slt_fairseq.discovery.words import StemIndex, create_lemmatizer, split_words


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("¿Dónde | está, 3.5?", ["dónde", "está", "3.5"]),
        ("椅子下面有蛇。", ["椅子", "下面", "有", "蛇"]),
        ("มีงูอยู่ใต้เก้าอี้", ["มี", "งู", "อยู่", "ใต้", "เก้าอี้"]),
        ("...", []),
    ],
)
def test_words_are_split_in_any_script(text, expected):
    assert split_words(text) == expected


def test_the_corpus_resolves_an_ambiguous_word_boundary():
    texts = ["床上面有蛇", "椅子上面有蛇", "箱子上面有猴子", "床下面有猴子"]
    terms = TermSplitter(texts, "zh").split_terms(texts[0])
    assert [term.form for term in terms] == ["床", "上面", "有", "蛇"]


def test_a_language_without_a_lemmatizer_keeps_its_forms():
    assert create_lemmatizer("en-GB")("bought") == "buy"
    assert create_lemmatizer("eu")("aulkiaren") == "aulkiaren"


def test_stems_relate_suffixed_and_prefixed_forms_but_not_numbers():
    index = StemIndex([("aulki", 0), ("kitabu", 1), ("100", 2), ("뱀", 3)])
    queries = ["aulkiaren", "vitabu", "1000", "뱀이", "hormaul"]
    assert [index.find_items(word) for word in queries] == [[0], [1], [], [3], []]


def test_words_that_are_always_adjacent_form_one_term():
    texts = [f"rio de janeiro {word}" for word in "abcd"] + ["a b", "c d"]
    terms = TermSplitter(texts, "xx").split_terms("A Rio de Janeiro")
    assert [term.form for term in terms] == ["a", "rio de janeiro"]
    assert choose_gloss(Counter(terms[1:])) == "RIO_DE_JANEIRO"


def test_a_gloss_is_the_lemma_only_if_that_form_is_common():
    assert choose_gloss(Counter({Term("florar", "flores"): 3})) == "FLORES"
    assert choose_gloss(Counter({Term("buy", "buys"): 3, Term("buy", "buy"): 2})) == "BUY"


def test_rare_constant_and_collinear_words_are_no_candidates():
    texts = ["is a snake"] * 4 + ["is lion"] * 5 + ["is monkey"]
    sentences = [[Term(word, word) for word in text.split()] for text in texts]
    assert select_candidates(sentences).unit_by_lemma == {"lion": 0, "snake": 1}


def test_forms_with_one_stem_merge_only_if_their_signs_are_similar():
    lemmas = ["negro", "carro", "negra", "carta", "coche", "la"]
    inventory = UnitInventory({lemma: unit for unit, lemma in enumerate(lemmas)})
    directions = np.array(
        [[1, 0, 0], [0, 1, 0], [0.6, 0, 0.8], [0, 0, -1], [0, 0.96, 0.28], [1, 0, 0]]
    )
    new_units = merge_units(inventory, np.array(lemmas) != "la", directions)
    assert new_units.tolist() == [0, 1, 0, 2, 1, -1]


def test_a_unit_is_not_named_after_a_gloss_that_another_unit_explains():
    clips = [({0, 1}, ["RAIN"]), ({0}, ["RAIN"]), ({0, 2}, ["RAIN", "SUN"]), ({2}, ["SUN"])]
    assert link_given_glosses(clips) == {0: "RAIN", 2: "SUN"}
