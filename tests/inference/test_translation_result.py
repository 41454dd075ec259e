import pickle

from slt_fairseq.inference.hypothesis import Hypothesis
from slt_fairseq.inference.translation import Sentence, Translation

FIRST = Sentence.from_hypotheses(0, 1, [Hypothesis("a", -1), Hypothesis("b", -4)])
SECOND = Sentence.from_hypotheses(2, 3, [Hypothesis("c", -2), Hypothesis("d", -3)])


def test_a_sentence_is_a_triple_with_a_score():
    sentence = pickle.loads(pickle.dumps(FIRST))
    assert (*sentence, sentence.score) == (0, 1, "a", -1)
    assert repr(sentence) == "Sentence(start=0, end=1, text='a', score=-1.000)"


def test_several_sentences_are_ranked_by_mean_score():
    translation = Translation([FIRST, SECOND], [])
    assert translation.nbest == [("a c", -1.5), ("a d", -2)]
    assert repr(translation) == "<Translation 'a c', score -1.500, 2 sentences>"
    expected = {"start": 0, "end": 1, "text": "a", "confidence": None, "unfamiliar": None}
    assert translation.to_dict()["sentences"][0] == expected


def test_no_signer_has_no_score():
    translation = Translation([], [(0, 2)])
    assert (translation.text, translation.score, translation.nbest) == ("", None, [])
