"""`slt_fairseq.compute_scores` and `Scores`."""

import json

import numpy as np
import pytest

from slt_fairseq import Scores, SltError, compute_scores
from slt_fairseq.text.table import write_table
from tests.helpers import run_slt

HYPOTHESES = ["morgen regnet es im Süden .", "", "es wird  warm"]
REFERENCES = [["morgen regnet es im norden", "morgen regnet es"], "heute sonne", "es wird kalt"]


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--lang de", {"lang": "de"}),
        ("--corpus phoenix14t", {"corpus": "phoenix14t"}),
        ("--lowercase --tokenize char", {"lowercase": True, "tokenize": "char"}),
        ("--smooth none --rouge-beta 1", {"smooth": "none", "rouge_beta": 1}),
    ],
)
def test_scores_equal_those_of_the_command(tmp_path, monkeypatch, capsys, flags, options):
    scores = compute_scores(np.array(HYPOTHESES), iter(REFERENCES), **options)
    assert capsys.readouterr() == ("", "")
    monkeypatch.chdir(tmp_path)
    columns = {
        "hyp": HYPOTHESES,
        "ref": [REFERENCES[0][0], *REFERENCES[1:]],
        "alt": REFERENCES[0][1:],
    }
    for name, texts in columns.items():
        write_table(tmp_path / name, ["id", "text"], enumerate(texts))
    command = f"score --hyp hyp --ref ref alt {flags}".split()
    run_slt(*command)
    assert capsys.readouterr().out == f"{scores}\n"
    run_slt(*command, "--json")
    stored = json.loads(capsys.readouterr().out)
    assert Scores.from_stored(stored) == scores and scores["bleu4"] == scores.bleu4
    assert stored == {"format": "slt_fairseq.scores", "version": 1, **scores}


def test_stored_scores_are_validated():
    stored = {**compute_scores(["a"], ["a"]), "simulated": True}
    del stored["distinct_sentences"]  # as in release 0.1.0
    scores = Scores.from_stored(stored)
    assert scores["simulated"] and "with_dot" not in scores and "BLEU-4" in str(scores)
    with pytest.raises(SltError, match=r"scores\.json has an invalid wer"):
        Scores.from_stored({**stored, "wer": "low"})


@pytest.mark.parametrize(
    ("hypotheses", "references", "options", "message"),
    [
        ("ab", ["a", "b"], {}, "hypotheses must be a list of sentences, got str"),
        (["a"], None, {}, "references must be a list of sentences, got NoneType"),
        ({"id": "a"}, ["a"], {}, "got dict"),
        (["a", None], ["a", "b"], {}, r"hypotheses\[1\] must be a string, got NoneType"),
        (["a"], [["a", None]], {}, r"references\[0\]\[1\] must be a string"),
        (["a", "b"], [["a", "b"]], {}, r"len\(hypotheses\)=2 differs from len\(references\)=1"),
        (["a"], [" "], {}, r"references\[0\] is empty"),
        ([], [], {}, "no references"),
        (["a" * 10_001], ["a"], {}, "over 10,000 characters"),
        (["a"], ["a"], {"corpus": "phoenix"}, "choose from: .*phoenix14t"),
        (["a"], ["a"], {"tokenize": "flores200"}, "tokenize is 'flores200'"),
        (["a"], ["a"], {"smooth": "x"}, "smooth is 'x'"),
        (["a"], ["a"], {"rouge_beta": -1}, "rouge_beta must be"),
    ],
)
def test_invalid_arguments_are_named(hypotheses, references, options, message):
    with pytest.raises(SltError, match=message):
        compute_scores(hypotheses, references, **options)
