"""The LLM stages through a recipe, against the loopback server."""

import json
import re
import shutil
import subprocess

import pytest

from tests.helpers import (
    REPOSITORY_ROOT,
    SUBPROCESS_ENV,
    TINY_MODEL_FLAGS,
    WORDS_BY_GLOSS,
    build_sentence,
    get_error_line,
    write_toy_corpus,
)
from tests.llm_server import LlmServer


def build_recipe_reply(body):
    (response_field, *_), user_message = (
        body["response_format"]["json_schema"]["schema"]["properties"],
        get_last_message(body),
    )
    if response_field == "paraphrases":
        sentence = json.loads(user_message.partition(": ")[2])
        return {"paraphrases": [f"{sentence.capitalize()} and {word}." for word in ("sun", "fog")]}
    if response_field == "pairs":
        repeated_gloss = list(WORDS_BY_GLOSS)[
            int(re.search(r"request (\d+)", user_message)[1]) % len(WORDS_BY_GLOSS)
        ]
        gloss_sequences = [[repeated_gloss, repeated_gloss, other] for other in WORDS_BY_GLOSS]
        return {
            "pairs": [
                {"gloss": " ".join(glosses), "text": build_sentence(glosses).title()}
                for glosses in gloss_sequences
            ]
        }
    if response_field == "better":
        return {"better": "tie"}
    return {"fidelity": 3, "quality": 8, "fluent_but_wrong": True}


def get_last_message(body):
    return body["messages"][-1]["content"]


def run_recipe(directory, *extra_options, env=None):
    command = [
        *("bash", REPOSITORY_ROOT / "egs/custom/run.sh", "--corpus", "corpus.tsv", "--lang", "en"),
        *("--feats", "gloss", "--workdir", "work", "--model", "signformer", "--beam", 1),
        *("--method", "stitch paraphrase", "--pair_count", 12, "--train_args", TINY_MODEL_FLAGS),
        *("--pretrain_updates", 3, "--finetune_updates", 1, *extra_options),
    ]
    subprocess_options = {
        "cwd": directory,
        "env": SUBPROCESS_ENV | (env or {}),
        "capture_output": True,
        "text": True,
    }
    return subprocess.run(list(map(str, command)), check=False, **subprocess_options)


LLM_MODEL_OPTIONS = ("--llm_model", "writer", "--judge_model", "judge")


@pytest.fixture
def corpus_directory(tmp_path):
    write_toy_corpus(tmp_path)
    return tmp_path


@pytest.mark.parametrize("extra_options", [(), LLM_MODEL_OPTIONS])
def test_without_an_endpoint_the_recipe_names_the_tables_before_stage_1(
    corpus_directory, extra_options
):
    message = get_error_line(run_recipe(corpus_directory, *extra_options))
    assert all(word in message for word in ("OPENAI_API_KEY", "--pairs", "--paraphrases"))
    assert not (corpus_directory / "work").exists()


def test_the_paraphrase_config_sets_no_llm_model(corpus_directory):
    with LlmServer(build_recipe_reply) as server:
        result = run_recipe(corpus_directory, "--config", "paraphrase", env=server.env)
    assert "give --llm_model" in get_error_line(result) and not server.calls


def test_no_preset_sets_an_llm_model():
    presets = REPOSITORY_ROOT / "slt_fairseq/pipeline/presets.toml"
    for path in (presets, *REPOSITORY_ROOT.glob("egs/**/*.sh")):
        assert not re.search(r"\b(llm|judge)_model *:?= *\S", path.read_text()), path


def test_a_dry_run_estimates_every_stage_and_sends_nothing(corpus_directory):
    with LlmServer(build_recipe_reply) as server:
        result = run_recipe(
            corpus_directory, *LLM_MODEL_OPTIONS, "--llm_dry_run", "true", env=server.env
        )
    assert result.returncode == 0, result.stderr
    assert re.findall(r"^Stage (\d+),", result.stdout, re.M) == ["6", "7", "12", "12"]
    assert "requests: 43 new" in result.stdout and server.url.rstrip("/") in result.stdout
    assert server.requests == [] and not (corpus_directory / "work/exp").exists()


def test_all_llm_stages_run_and_then_replay_without_an_endpoint(corpus_directory):
    workdir = corpus_directory / "work"
    with LlmServer(build_recipe_reply) as server:
        stopped = run_recipe(
            corpus_directory, *LLM_MODEL_OPTIONS, "--llm_budget", 2000, env=server.env
        )
        assert "budget" in get_error_line(stopped)
        result = run_recipe(corpus_directory, *LLM_MODEL_OPTIONS, env=server.env)
    assert result.returncode == 0, result.stderr
    request_keys = [json.dumps([body["model"], body["messages"]]) for body in server.requests]
    assert len(request_keys) == len(set(request_keys))

    pairs = (workdir / "dump/synthetic/stitch/pairs.tsv").read_text().splitlines()[1:]
    assert len(pairs) == 12 and all(pair.split("\t")[1].islower() for pair in pairs)
    for phase, expected in (("pretrain", True), ("finetune", False)):
        (command,) = json.loads((workdir / f"exp/paraphrase/{phase}/step.json").read_text())[
            "commands"
        ]
        assert ("--paraphrases" in command) == expected and "slt_signformer" in command
    results = (workdir / "exp/RESULTS.md").read_text()
    assert "## Model-judged" in results and "## Closeness to dev and test" in results
    key = server.env["OPENAI_API_KEY"].encode()
    assert not [path for path in workdir.rglob("*") if path.is_file() and key in path.read_bytes()]

    shutil.rmtree(workdir / "dump")
    shutil.rmtree(workdir / "exp/stitch/judge")
    replayed = run_recipe(corpus_directory, *LLM_MODEL_OPTIONS)
    assert replayed.returncode == 0, replayed.stderr
    assert "pretrain: running" not in replayed.stdout
    assert (workdir / "exp/RESULTS.md").read_text() == results
