"""The contamination audit."""

import json
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
from sacrebleu import sentence_bleu
from sacrebleu.metrics import BLEU

from slt_fairseq.cli.main import main
from slt_fairseq.metrics.overlap import BleuOverlap
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.report.audits import format_audit_section
from slt_fairseq.sentences import audit, pairs, paraphrases
from slt_fairseq.text.table import read_table, write_table
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import StepRecord
from tests.helpers import run_slt

CORPUS = [
    ("t1", "train", "HELLO ALL", "good evening to you all"),
    ("t2", "train", "NORTH RAIN", "rain in north"),
    ("d1", "dev", "HELLO ALL", "good evening to you all"),
    ("d2", "dev", "SUN WARM", "sunny and warm"),
    ("e1", "test", "SOUTH RAIN", "showers down south"),
]
POOL = [("HELLO ALL", "good evening to you all"), ("SUN COLD", "sunny and warm"), ("FOG", "fog")]


def prepare_corpus(directory, rows=CORPUS, lang="en"):
    columns = ["id", "split", "gloss", "text", "media"]
    for index, row in enumerate(rows):
        np.save(directory / f"{row[0]}.npy", np.full((9, 2), index))
    write_table(directory / "corpus.tsv", columns, [(*row, f"{row[0]}.npy") for row in rows])
    run_slt(
        "prepare",
        "--corpus",
        directory / "corpus.tsv",
        "--lang",
        lang,
        "--output",
        directory / "data",
    )


def write_pairs(directory, rows=POOL):
    """Write pairs without filtering them, so that the audit finds leaks."""
    write_table(directory / "pairs" / pairs.KEPT_FILE, ["gloss", "text"], rows)
    pairs.FORMAT.write_json(directory / "pairs" / pairs.SUMMARY, {"draw": "any_signer"})
    return "--synthetic", directory / "pairs"


def write_paraphrases(directory, texts):
    write_table(
        directory / "para" / paraphrases.KEPT_FILE, ["id", "text"], [("t1", text) for text in texts]
    )
    paraphrases.FORMAT.write_json(directory / "para" / paraphrases.SUMMARY, {})
    return "--paraphrases", directory / "para"


def run_audit(directory, *flags, output="audit"):
    run_slt("audit", directory / "data", *flags, "--output", directory / output)
    return json.loads((directory / output / "audit.json").read_text())


def parse_table_cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]


@pytest.mark.parametrize("seed", range(8))
def test_best_scores_match_brute_force_sacrebleu(seed, monkeypatch):
    monkeypatch.setattr(
        "slt_fairseq.metrics.overlap._COMMON_NGRAM_RATIO", 3
    )  # so that some n-grams are rare
    rng = random.Random(seed)
    words = "abcdefghijklmnopqrst"[: rng.choice([2, 3, 6, 20])]

    def sample_sentences(count):
        lengths = rng.choices([0, 1, 2, 3, 4, 5, 8, 13, 30], k=count)
        return [tuple(rng.choices(words, k=length)) for length in lengths]

    references = sample_sentences(12)
    items = sample_sentences(30) + [(*rng.choice(references)[1:], "new") for _ in range(5)]
    scores = np.array(
        [
            [sentence_bleu(" ".join(item), [" ".join(reference)]).score for reference in references]
            for item in items
        ]
    )
    overlap = BleuOverlap(references)
    for batch in (items[:7], [], items[7:]):
        overlap.add_items(batch)
    assert overlap.item_scores == pytest.approx(scores.max(1), abs=1e-8)
    assert overlap.reference_scores == pytest.approx(scores.max(0), abs=1e-8)
    first_best = np.isclose(scores, scores.max(0), rtol=1e-13, atol=0).argmax(0)
    assert overlap.closest.tolist() == np.where(scores.any(0), first_best, -1).tolist()
    for reference, column in zip(references, scores.T, strict=True):  # every pair, not the best
        single_overlap = BleuOverlap([reference])
        single_overlap.add_items(items)
        assert single_overlap.item_scores == pytest.approx(column, abs=1e-8)


@pytest.mark.parametrize(
    "scorer", [Scorer(["regen"]), Scorer(["雨"]), Scorer(["regen"], glosses=True)]
)
def test_the_default_tokenizers_treat_words_independently(scorer):
    rng = random.Random(0)
    for _ in range(1000):
        text = "".join(rng.choices([*"a1.,-'/中  \xa0", "&amp;", "<skipped>"], k=9))
        assert scorer.tokenize_text(text) == [
            token for word in text.split() for token in scorer.tokenize_text(word)
        ]


def test_a_score_of_100_is_not_always_a_copy():
    overlap = BleuOverlap([tuple("abcXabcYabc")])
    overlap.add_items([tuple("abcYabcXabc")])
    assert overlap.item_scores.tolist() == [100] and not overlap.copies


def test_statistics_table_and_closest_pairs(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(audit, "_BATCH_SIZE", 2)
    prepare_corpus(tmp_path)
    capsys.readouterr()
    summary = run_audit(tmp_path, *write_pairs(tmp_path))
    assert (summary["format"], summary["version"]) == ("slt_fairseq.audit", 1)
    assert summary["pools"]["synthetic"]["gloss"]["dev"] == {
        "per_item": pytest.approx({"count": 3, "mean": 50, "close": 200 / 3, "exact": 100 / 3}),
        "per_held_out": {
            **{"count": 2, "mean": 75, "close": 100, "exact": 50},
            **{"closer_than_train": 1, "leaked": 0},
        },
    }
    assert [" | ".join(row) for row in parse_table_cells(capsys.readouterr().out)[:4]] == [
        "real train | glosses | 2 | 50.00 / 25.00 | 50.00 / 50.00 | 50.00 / 0.00 |  | ",
        "synthetic | glosses | 3 | 50.00 / 0.00 | 66.67 / 0.00 | 33.33 / 0.00 | 1 / 0 | 0 / 0",
        "real train | sentences | 2 | 50.00 / 0.00 | 50.00 / 0.00 | 50.00 / 0.00 |  | ",
        "synthetic | sentences | 3 | 66.67 / 0.00 | 66.67 / 0.00 | 66.67 / 0.00 | 1 / 0 | 1 / 0",
    ]
    lines = (tmp_path / "audit/closest.tsv").read_text().replace("\t", "|").splitlines()
    assert lines[:4] == [
        "bleu|train_bleu|pool|field|split|id|held_out|closest|closest_in_train",
        "100.00|0.00|synthetic|text|dev|d2|sunny and warm|sunny and warm|",
        "50.00|0.00|synthetic|gloss|dev|d2|SUN WARM|SUN COLD|",
        "100.00|100.00|synthetic|gloss|dev|d1|HELLO ALL|HELLO ALL|HELLO ALL",
    ]
    assert len(lines) == 7


@pytest.mark.parametrize(
    ("lang", "tokenize", "held_out", "item"),
    [
        ("en", "13a", "Rain, then 3.5 hours of sun.", "rain, then 3.5 hours of snow."),
        ("zh", "char", "明天北京下大雨。", "明天上海下大雨。"),
    ],
)
def test_sentences_use_the_corpus_tokenizer(tmp_path, lang, tokenize, held_out, item):
    prepare_corpus(tmp_path, [(*row[:3], held_out) for row in CORPUS], lang)
    summary = run_audit(tmp_path, *write_paraphrases(tmp_path, [item]))
    bleu = BLEU(tokenize=tokenize, effective_order=True)
    expected = bleu.sentence_score(item, [held_out]).score
    mean = summary["pools"]["paraphrases"]["text"]["test"]["per_item"]["mean"]
    assert mean == pytest.approx(expected)
    assert summary["signatures"]["text"] == str(bleu.get_signature())


def test_items_without_glosses_are_skipped(tmp_path, capsys):
    prepare_corpus(
        tmp_path,
        [
            (clip_id, split, "" if clip_id in ("d1", "e1") else gloss, text)
            for clip_id, split, gloss, text in CORPUS
        ],
    )
    flags = (*write_pairs(tmp_path), *write_paraphrases(tmp_path, ["fog"]))
    pools = run_audit(tmp_path, *flags)["pools"]
    assert list(pools["paraphrases"]) == ["text"] and list(pools["synthetic"]["gloss"]) == ["dev"]
    assert pools["synthetic"]["gloss"]["dev"]["per_held_out"]["count"] == 1
    assert "| 16.67 / - " in capsys.readouterr().out
    rows = read_table(tmp_path / "audit/closest.tsv", ["id"], ours=True)
    assert [row["id"] for row in rows if row["field"] == "gloss"] == ["d2"]

    prepare_corpus(tmp_path, [(clip_id, split, "", text) for clip_id, split, _, text in CORPUS])
    assert [list(pool) for pool in run_audit(tmp_path, *flags)["pools"].values()] == [["text"]] * 3


def test_invalid_inputs_give_one_error_line(tmp_path, capsys):
    prepare_corpus(tmp_path)
    for flags, message in [
        ((), "give --synthetic, --paraphrases or both"),
        (("--synthetic", tmp_path), "is not a directory of filtered pairs"),
        (write_paraphrases(tmp_path, []), "lists no paraphrases"),
    ]:
        arguments = ["audit", tmp_path / "data", *flags, "--output", tmp_path / "audit"]
        assert main(list(map(str, arguments))) == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "audit").exists()


def test_the_report_lists_current_audits_beside_train(tmp_path):
    prepare_corpus(tmp_path)
    assert format_audit_section(tmp_path) == []
    pair_flags, paraphrase_flags = write_pairs(tmp_path), write_paraphrases(tmp_path, ["fog"])
    for name, flags in {
        "stitch": pair_flags,
        "best": (*pair_flags, *paraphrase_flags),
        "stale": pair_flags,
    }.items():
        directory = Path("exp", name, "audit")
        run_audit(tmp_path, *flags, output=directory)
        shutil.copy(tmp_path / "pairs/pairs.tsv", tmp_path / f"{name}.tsv")
        inputs = [StepInput.from_path("file", f"{name}.tsv", tmp_path)]
        StepRecord(8, [["slt", "audit"]], inputs, ["audit.json"], finished=True).save(
            tmp_path / directory
        )
    (tmp_path / "stale.tsv").write_text("changed")
    heading, table, _ = format_audit_section(tmp_path)
    assert heading == "## Closeness to dev and test"
    assert [row[:3] for row in parse_table_cells(table)] == [
        ["real train", "glosses", "2"],
        ["best: synthetic", "glosses", "3"],
        ["stitch", "glosses", "3"],
        ["real train", "sentences", "2"],
        ["best: synthetic", "sentences", "3"],
        ["best: paraphrases", "sentences", "1"],
        ["stitch", "sentences", "3"],
    ]
