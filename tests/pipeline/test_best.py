"""--method best, the recipes' default, with each combination of optional inputs."""

import json
import re

import pytest

from slt_fairseq.sentences.pairs import read_pairs
from slt_fairseq.text.table import read_table, write_table
from slt_fairseq.workdir.step_record import parse_flags
from tests.helpers import (
    REPOSITORY_ROOT,
    SUBPROCESS_ENV,
    TINY_MODEL_FLAGS,
    run_command,
    write_toy_corpus,
)
from tests.llm_server import LlmServer
from tests.pipeline.test_llm_recipe import build_recipe_reply


def run_recipe(directory, *extra_options):
    command = [
        "bash",
        REPOSITORY_ROOT / "egs/custom/run.sh",
        "--corpus",
        "corpus.tsv",
        "--lang",
        "en",
    ]
    return run_command([*command, "--workdir", "work", *extra_options], directory).stdout


def read_step_flags(directory, step):
    record = json.loads((directory / f"work/exp/best/{step}/step.json").read_text())
    return parse_flags(record["commands"][0])


def update_corpus_rows(directory, get_updates):
    rows = [row.cells for row in read_table(directory / "corpus.tsv", ["text"])]
    rows = [{**row, **get_updates(index, row)} for index, row in enumerate(rows)]
    write_table(directory / "corpus.tsv", list(rows[0]), [row.values() for row in rows])


def test_best_learns_new_sentences_from_the_corpus_alone(tmp_path):
    write_toy_corpus(tmp_path)
    run_recipe(
        tmp_path,
        *("--method", "best", "--batch_size", 8, "--lr", "1e-2"),
        *("--ctc_updates", 150, "--pretrain_updates", 400, "--finetune_updates", 20),
        *("--ctc_args", f"{TINY_MODEL_FLAGS} --batch-size 8 --lr 1e-2"),
        *("--train_args", f"{TINY_MODEL_FLAGS} --decoder-layers 1"),
    )
    exp_directory = tmp_path / "work/exp"
    assert json.loads((exp_directory / "best/test/scores.json").read_text())["wer"] < 15
    pool = json.loads((exp_directory / "best/audit/audit.json").read_text())["pools"]["synthetic"]
    assert pool["text"]["test"]["per_held_out"]["leaked"] == 0
    assert read_step_flags(tmp_path, "pretrain")["--synthetic"] == "dump/synthetic/best"
    decoding = json.loads((exp_directory / "best/model/model.json").read_text())["decoding"]
    assert (
        decoding["lexical_weight"]
        == float(read_step_flags(tmp_path, "test")["--lexical-weight"])
        == 1
    )


@pytest.mark.parametrize(
    ("gloss_interval", "extra_options", "expected_weight"),
    [
        (1, [], "1"),
        (3, [], None),
        (1, ["--lexical_weight", 0], None),
    ],
)
def test_best_rescores_by_default_only_if_most_clips_have_glosses(
    tmp_path, gloss_interval, extra_options, expected_weight
):
    write_toy_corpus(tmp_path)
    update_corpus_rows(
        tmp_path, lambda index, row: {"gloss": "" if index % gloss_interval else f"SIGN{index}"}
    )
    run_recipe(
        tmp_path,
        *("--method", "best", "--pretrain_updates", 1, "--finetune_updates", 1, "--beam", 2),
        *(
            "--train_args",
            f"{TINY_MODEL_FLAGS} --decoder-layers 1 --valid-beam 0",
            "--select_by",
            "loss",
        ),
        *("--stop_stage", 11, *extra_options),
    )
    assert read_step_flags(tmp_path, "dev").get("--lexical-weight") == expected_weight


def test_best_adds_the_pairs_and_paraphrases_of_llm_model(tmp_path, monkeypatch):
    write_toy_corpus(tmp_path)
    with LlmServer(build_recipe_reply) as server:
        for name, value in server.env.items():
            monkeypatch.setitem(SUBPROCESS_ENV, name, value)
        options = ["--feats", "gloss", "--llm_model", "writer", "--pair_count", 12]
        run_recipe(tmp_path, *options, "--stop_stage", 8)
    glosses = [pair.gloss.split() for pair in read_pairs(tmp_path / "work/dump/synthetic/best")[0]]
    doubled = [
        sequence for sequence in glosses if sequence[0] == sequence[1]
    ]  # only the mock LLM writes these
    assert len(doubled) == 12 and len(glosses) > 40
    audit = json.loads((tmp_path / "work/exp/best/audit/audit.json").read_text())
    assert {"synthetic", "paraphrases"} < audit["pools"].keys()


@pytest.mark.parametrize(
    ("get_updates", "expected_message"),
    [
        (lambda index, row: {"gloss": ""}, "no glosses, so best makes no new clips"),
        (lambda index, row: {"gloss": ""} if row["split"] == "dev" else {}, "no glosses, so best"),
        (lambda index, row: {"gloss": f"SIGN{index}"}, "made 0 pairs"),
    ],
)
def test_best_skips_the_recognizer_without_synthetic_samples(
    tmp_path, get_updates, expected_message
):
    write_toy_corpus(tmp_path)
    update_corpus_rows(tmp_path, get_updates)
    output = run_recipe(tmp_path, "--stop_stage", 8)
    assert "Finished" in run_recipe(tmp_path, "--stop_stage", 2)
    assert expected_message in output and re.search(
        "Stage 3.*\n  not needed by baseline best", output
    )


def test_results_and_model_card_report_a_missing_sentence_source(tmp_path):
    write_toy_corpus(tmp_path)
    update_corpus_rows(tmp_path, lambda index, row: {"gloss": ""})
    run_recipe(
        tmp_path,
        *("--method", "best", "--pretrain_updates", 1, "--finetune_updates", 1, "--beam", 1),
        *(
            "--train_args",
            f"{TINY_MODEL_FLAGS} --decoder-layers 1 --valid-beam 0",
            "--select_by",
            "loss",
        ),
    )
    for name in ("RESULTS.md", "best/model/README.md"):
        assert "best had no source of synthetic data" in (tmp_path / "work/exp" / name).read_text()
