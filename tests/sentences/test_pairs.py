import json
import random

import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.manifest import Clip, read_manifest
from slt_fairseq.sentences.pair_filter import PairFilter
from slt_fairseq.sentences.pairs import read_pairs
from slt_fairseq.signs.bank import read_signs, write_bank
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import run_slt


def build_clip(gloss, text="t"):
    return Clip("", "", gloss, text, "")


def test_each_rejection_reason():
    train = [build_clip("NORTH RAIN HEAVY", "heavy rain"), build_clip("SUN RAINBOW", "seen twice")]
    pair_filter = PairFilter(
        train, [build_clip("SUN NORTH", "Sun up north."), build_clip("SUN SUN", "seen twice")], "en"
    )
    cases = [
        ("", "text", "empty"),
        ("HEAVY SUN", "sun up NORTH", "held_out"),
        ("SUN NORTH", "other words", "held_out"),
        ("SUN HAIL", "hail", "unknown_gloss"),
        ("NORTH RAIN HEAVY", "new words", "copy"),
        ("RAIN HEAVY", "pouring", "subsequence"),
        ("SUN", "sun", "subsequence"),
        ("SUN " * 20 + "SUN", "endless sun", "too_long"),
        ("SUN RAIN", "seen twice", None),
        ("NORTH HEAVY", "heavy north", None),
        ("NORTH HEAVY", "Heavy north!", "duplicate"),
        ("NORTH HEAVY", "the north is heavy", None),
    ]
    assert [
        (gloss, text, pair_filter.find_rejection_reason(gloss, text)) for gloss, text, _ in cases
    ] == cases


@pytest.mark.parametrize("seed", range(10))
def test_subsequences_agree_with_brute_force(seed):
    rng = random.Random(seed)
    glosses = ["A", "B", "AB", "BA"]
    train = [rng.choices(glosses, k=rng.randint(1, 7)) for _ in range(10)] + [glosses]
    subsequences = {
        tuple(sequence[start:end])
        for sequence in train
        for end in range(len(sequence) + 1)
        for start in range(end)
    }
    pair_filter = PairFilter([build_clip(" ".join(sequence)) for sequence in train], [], "en")
    for index in range(200):
        candidate = rng.choices(glosses, k=rng.randint(1, 5))
        expected = (
            "copy"
            if candidate in train
            else "subsequence"
            if tuple(candidate) in subsequences
            else None
        )
        assert pair_filter.find_rejection_reason(" ".join(candidate), str(index)) == expected


def build_pairs_command(workdir, rows):
    write_table(workdir / "mine.tsv", ["gloss", "text"], rows)
    options = {"--pairs": "mine.tsv", "--bank": "bank", "--output": "out"}
    arguments = [word for flag, name in options.items() for word in (flag, str(workdir / name))]
    return ["pairs", str(workdir / "data"), *arguments]


def test_pairs_that_cannot_be_used_are_counted_and_listed(workdir):
    removed_signs = {
        ("signer0", "FOG"),
        ("signer1", "SNOW"),
        ("signer0", "ICE"),
        ("signer1", "ICE"),
    }
    signs = [
        sign
        for sign in read_signs(workdir / "bank")
        if (sign.signer, sign.gloss) not in removed_signs
    ]
    write_bank(workdir / "bank", signs, [], {})
    leaked_text = read_manifest(workdir / "data/test.tsv")[0].text.upper()
    rows = [
        ("SUN SUN", "two suns"),
        ("ICE ICE", "much ice"),
        ("RAIN RAIN", leaked_text),
        ("FOG SNOW FOG SNOW", "winter"),
    ]
    run_slt(*build_pairs_command(workdir, rows))
    assert read_pairs(workdir / "out") == ([rows[0]], "one_signer")
    rejected = [
        (row["line"], row["reason"]) for row in read_table(workdir / "out/rejected.tsv", ["line"])
    ]
    assert rejected == [("3", "not_in_bank"), ("4", "held_out"), ("5", "no_single_signer")]
    summary = json.loads((workdir / "out/pairs.json").read_text())
    assert (summary["read"], summary["kept"], sum(summary["dropped"].values())) == (4, 1, 3)


def test_a_table_with_no_usable_pair_is_an_error(workdir, capsys):
    assert main(build_pairs_command(workdir, [("sun sun", "two suns")])) == 1
    assert "1 with a gloss that the training set lacks" in capsys.readouterr().err
    assert not (workdir / "out").exists()
