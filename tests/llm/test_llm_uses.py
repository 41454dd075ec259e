"""slt rephrase, generate and judge, against the loopback server."""

import itertools
import json
import os
import random
import re
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from rapidfuzz.distance import Prefix

from slt_fairseq.cli import generate, judge, rephrase
from slt_fairseq.cli.main import main, parse_arguments
from slt_fairseq.corpus import data_directory
from slt_fairseq.corpus.manifest import SPLITS, Clip, write_manifest
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.corpus.readers import phoenix14t
from slt_fairseq.errors import SltError
from slt_fairseq.llm.judge_scores import estimate_mean
from slt_fairseq.report.filter_counts import collect_filter_counts
from slt_fairseq.report.results import write_results
from slt_fairseq.text.table import read_table, write_table
from slt_fairseq.workdir.step_inputs import StepInput
from slt_fairseq.workdir.step_record import StepRecord
from tests.helpers import run_slt
from tests.llm_server import LlmServer, RawTextReply, RefusalReply, TruncatedReply
from tests.report.test_report import (
    HYPOTHESES,
    parse_table_cells,
    write_decoding_outputs,
    write_report_data_directory,
)

WORDS = {
    "en": ["rain", "sun", "wind", "snow", "fog", "ice"],
    "el": ["βροχή", "ήλιος", "άνεμος", "χιόνι", "ομίχλη", "πάγος"],
    "zh": ["下雨", "太阳", "刮风", "下雪", "大雾", "结冰"],
}
GLOSSES = "ABCDEF"


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch, tmp_path):
    """Unset the endpoint outside `serve_replies`, and store answers in the test's directory."""
    for name in ("OPENAI_BASE_URL", "OPENAI_API_KEY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@contextmanager
def serve_replies(reply):
    with LlmServer(reply) as server, patch.dict(os.environ, server.env):
        yield server.requests


def build_arguments(command, *options, output="out", model="toy"):
    flags = ["--output", output, "--llm-model", model, "--cache", "answers"]
    return [str(word) for word in (command, *options, *flags)]


def parse_prompt_fields(body):
    """Return the data of a request, by the label in front of it."""
    text = "\n".join(message["content"] for message in body["messages"])
    matches = re.findall(r'^([A-Z]\w+)[^:\n]*: (["\[].*["\]])$', text, re.M)
    number = re.search(r"request (\d+)\.$", text)
    return {"number": number and int(number[1])} | {
        label.lower(): json.loads(value) for label, value in matches
    }


def read_rows(path, *columns):
    return [tuple(row[column] for column in columns) for row in read_table(path, columns)]


def read_json(path):
    return json.loads(path.read_bytes())


def write_data(directory, lang, splits):
    for split in SPLITS:
        clips = [Clip(f"{split}{index}", "", *pair, "") for index, pair in enumerate(splits[split])]
        write_manifest(directory / f"{split}.tsv", clips)
    config = {"lang": lang, "features": "none", "simulated": False}
    data_directory.DATA_FORMAT.write_json(directory / "config.yaml", config)
    return directory


def build_pair(glosses, lang="en"):
    text = ("" if lang == "zh" else " ").join(
        WORDS[lang][GLOSSES.index(gloss)] for gloss in glosses
    )
    return " ".join(glosses), text


def write_toy_data(directory, lang="en"):
    """Write 40 distinct training pairs, one of them twice, and a clip without glosses."""
    pairs = [build_pair(glosses, lang) for glosses in itertools.permutations(GLOSSES, 3)]
    train = [*pairs[::3], pairs[0], ("", build_pair("AA", lang)[1])]
    splits = {"train": train, "dev": [*pairs[1:30:3], pairs[3]], "test": pairs[2:30:3]}
    return write_data(directory / "data", lang, splits)


def build_pair_reply(lang="en"):
    """Return a reply function of 20 pairs, seeded by the request. Some fail the filters."""

    def reply(body):
        rng = random.Random(parse_prompt_fields(body)["number"])
        new_pairs = [
            build_pair(rng.choices(GLOSSES, k=rng.choice([2, 3, 5, 6])), lang) for _ in range(20)
        ]
        return {"pairs": [{"gloss": gloss, "text": text} for gloss, text in new_pairs]}

    return reply


def rotate_sentence(body):
    sentence = parse_prompt_fields(body)["sentence"]
    return {"paraphrases": [sentence[offset:] + sentence[:offset] for offset in (2, 4)]}


def get_error_message(capsys, command):
    assert main(command) == 1
    return capsys.readouterr().err.splitlines()[-1]


# Paraphrases


@pytest.mark.parametrize(("lang", "name"), [("el", "Greek"), ("zh", "Chinese")])
def test_each_distinct_sentence_is_requested_once_for_all_its_clips(tmp_path, lang, name):
    data = write_toy_data(tmp_path, lang)
    with serve_replies(rotate_sentence) as sent_requests:
        run_slt(*build_arguments("rephrase", data))
    train = read_rows(data / "train.tsv", "id", "text")
    assert sorted(parse_prompt_fields(body)["sentence"] for body in sent_requests) == sorted(
        {text for _, text in train}
    )
    assert len(sent_requests) == 41 and name in sent_requests[0]["messages"][0]["content"]
    table = tmp_path / "out/paraphrases.tsv"
    assert read_rows(table, "id", "text") == [
        (clip, (text[offset:] + text[:offset]).strip()) for clip, text in train for offset in (2, 4)
    ]
    run_slt("paraphrases", data, "--paraphrases", table, "--output", "kept")
    assert read_json(tmp_path / "kept/paraphrases.json")["paraphrased_clips"] > 30

    run_slt(*build_arguments("rephrase", data, output="offline"))
    for file in ("paraphrases.tsv", "rephrased.json"):
        assert (tmp_path / "offline" / file).read_bytes() == (tmp_path / "out" / file).read_bytes()


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (['"rain, sun"', '"a ""b"""'], ['"rain, sun"', '"a ""b"""']),
        (['"rain', 'sun"'], ['"rain', 'sun"']),
        (
            ["rain\tsun\r\nfog\u2028ice ", "x" * 100],
            ["rain sun fog ice"],
        ),  # the second is truncated
    ],
)
def test_answers_with_quotes_and_line_breaks_reach_the_filter_intact(tmp_path, texts, expected):
    data = write_data(tmp_path / "data", "en", {split: [("", 'a "$b"')] for split in SPLITS})
    with serve_replies(lambda body: {"paraphrases": texts}) as sent_requests:
        run_slt(*build_arguments("rephrase", data))
    assert parse_prompt_fields(sent_requests[0])["sentence"] == 'a "$b"'
    assert read_rows(tmp_path / "out/paraphrases.tsv", "id", "text") == [
        ("train0", text) for text in expected
    ]


def test_failed_paraphrases_are_counted_and_not_written(tmp_path, capsys):
    data = write_toy_data(tmp_path)
    failed_replies = {
        "rain sun wind": RefusalReply(),
        "rain sun ice": TruncatedReply(),
        "rain rain": RawTextReply("{"),
    }
    with serve_replies(
        lambda body: (
            failed_replies.get(parse_prompt_fields(body)["sentence"]) or rotate_sentence(body)
        )
    ):
        run_slt(*build_arguments("rephrase", data))
    summary = read_json(tmp_path / "out/rephrased.json")
    assert summary["failures"] == {"refused": 1, "cut_off": 1, "malformed": 1}
    assert (summary["paraphrased_sentences"], summary["rows"]) == (38, 76)

    data = write_data(tmp_path / "one", "en", {split: [("A", "rain")] for split in SPLITS})
    with serve_replies(lambda body: RefusalReply()):
        for command in ("rephrase", "generate"):
            assert "refused" in get_error_message(
                capsys, build_arguments(command, data, output="no")
            )
    assert not (tmp_path / "no").exists()


# Pairs


@pytest.mark.parametrize("lang", ["el", "zh"])
def test_generation_stops_at_the_count_with_the_filters_of_slt_pairs(tmp_path, lang):
    data = write_toy_data(tmp_path, lang)
    unusual_pairs = [
        ("", ""),
        ("gloss", "text"),
        ('"A', 'b"'),
        ("A\nA\tA A", "x"),
        ("A B A B", "x" * 100),
    ]

    def reply(body):
        if parse_prompt_fields(body)["number"] == 2:
            return {"pairs": [{"gloss": gloss, "text": text} for gloss, text in unusual_pairs]}
        return (
            RefusalReply()
            if parse_prompt_fields(body)["number"] == 3
            else build_pair_reply(lang)(body)
        )

    with serve_replies(reply) as sent_requests:
        run_slt(*build_arguments("generate", data))
    run_slt("pairs", data, "--pairs", "out/pairs.tsv", "--output", "kept")
    summary, filter_summary = (
        read_json(tmp_path / "out/generated.json"),
        read_json(tmp_path / "kept/pairs.json"),
    )
    assert (summary["stopped"], summary["kept"]) == ("count_reached", 42)
    assert all(summary[key] == filter_summary[key] for key in ("read", "kept", "dropped"))
    assert summary["dropped"]["unknown_gloss"] == 1 and summary["dropped"]["subsequence"] > 0
    assert summary["failures"] == {"cut_off": 1, "refused": 1}
    assert len(sent_requests) == summary["requests"]

    train = set(read_rows(data / "train.tsv", "gloss", "text"))
    for prompt_fields in map(parse_prompt_fields, sent_requests):
        assert prompt_fields["vocabulary"] == list(GLOSSES) and len(prompt_fields["examples"]) == 40
        assert train.issuperset(map(tuple, prompt_fields["examples"] + prompt_fields["anchors"]))


def test_a_larger_count_reuses_the_answers_and_a_rerun_is_offline(tmp_path):
    data = write_toy_data(tmp_path)
    with serve_replies(build_pair_reply()) as sent_requests:
        run_slt(*build_arguments("generate", data, "--count", 50, "--context", 10, output="few"))
        run_slt(*build_arguments("generate", data, "--count", 330, "--context", 10, output="many"))
    run_slt(*build_arguments("generate", data, "--count", 330, "--context", 10, output="offline"))
    few, many, offline = (
        (tmp_path / name / "pairs.tsv").read_text() for name in ("few", "many", "offline")
    )
    assert many.startswith(few) and many == offline
    prompt_fields = sorted(
        map(parse_prompt_fields, sent_requests), key=lambda request: request["number"]
    )
    request_count = read_json(tmp_path / "many/generated.json")["requests"]
    assert [request["number"] for request in prompt_fields] == list(range(1, request_count + 1))

    use_counts = Counter(gloss for gloss, _ in prompt_fields[0]["examples"])
    for request in prompt_fields:
        use_counts.update(gloss for gloss, _ in request["anchors"])
        assert max(use_counts.values()) == 1 or len(use_counts) == 40
        assert max(use_counts.values()) - min(use_counts.values()) <= 1


def test_batches_are_few_and_give_the_same_pairs(tmp_path):
    command = build_arguments("generate", write_toy_data(tmp_path), "--count", 600)
    with LlmServer(build_pair_reply()) as server, patch.dict(os.environ, server.env):
        run_slt(*command, "--batch")
    batched = (tmp_path / "out/pairs.tsv").read_text()
    request_count = read_json(tmp_path / "out/generated.json")["requests"]
    assert server.batch_sizes[0] == 30 and len(server.batch_sizes) <= 3
    assert request_count <= sum(server.batch_sizes) < 1.15 * request_count
    run_slt(*command)
    assert (tmp_path / "out/pairs.tsv").read_text() == batched


def test_a_resumed_generation_estimates_the_remainder_and_replays_in_any_mode(tmp_path, capsys):
    def reply(body):  # 10 of the 20 pairs asked for
        number = parse_prompt_fields(body)["number"]
        return {
            "pairs": [
                {"gloss": "A A A A", "text": f"rain {number} {index} {number}"}
                for index in range(10)
            ]
        }

    command = build_arguments("generate", write_toy_data(tmp_path))
    with serve_replies(reply) as sent_requests:
        run_slt(*command, "--count", 100)
        assert "take 5 requests if all pass" in capsys.readouterr().out
        run_slt(*command, "--count", 180)
    output = capsys.readouterr().out
    assert "10 stored answers give 100 pairs" in output and "requests: 8 new" in output
    assert len(sent_requests) == 18
    summary = read_json(tmp_path / "out/generated.json")
    run_slt(*command, "--count", 180, "--batch")
    assert read_json(tmp_path / "out/generated.json") == summary


def test_generation_stops_at_a_low_acceptance_rate(tmp_path, capsys):
    data = write_toy_data(tmp_path)
    with serve_replies(
        lambda body: {"pairs": [{"gloss": "A A A A", "text": "rain"}]}
    ) as sent_requests:
        run_slt(*build_arguments("generate", data, "--count", 100_000))
    assert "too low, short of 100,000 pairs after 20 requests" in capsys.readouterr().out
    assert len({json.dumps(body) for body in sent_requests}) == len(sent_requests) == 32
    run_slt(*build_arguments("generate", data, "--count", 100_000, output="offline"))
    summary = read_json(tmp_path / "offline/generated.json")
    assert (summary["stopped"], summary["kept"], summary["read"]) == ("dried_up", 1, 20)


def test_generation_needs_glosses(tmp_path, capsys):
    data = write_data(tmp_path / "data", "en", {split: [("", "rain")] for split in SPLITS})
    assert "train.tsv has no glosses" in get_error_message(
        capsys, build_arguments("generate", data)
    )


def test_phoenix_requests_hold_only_training_text_behind_a_shared_prefix(tmp_path, real_data):
    corpus = phoenix14t.read_corpus(real_data / "phoenix14t", ReaderOptions(feats="gloss"))
    splits = {split: [(clip.gloss, clip.text) for clip in corpus.splits[split]] for split in SPLITS}
    data = write_data(tmp_path / "data", "de", splits)

    def reply(body):
        return {
            "pairs": [
                {"gloss": f"{gloss} {gloss}", "text": text}
                for gloss, text in parse_prompt_fields(body)["anchors"]
            ]
        }

    with serve_replies(reply) as sent_requests:
        run_slt(*build_arguments("generate", data, "--count", 400))
    train = set(splits["train"])
    for prompt_fields in map(parse_prompt_fields, sent_requests):
        assert (len(prompt_fields["vocabulary"]), len(prompt_fields["examples"])) == (1085, 500)
        assert train.issuperset(map(tuple, prompt_fields["examples"] + prompt_fields["anchors"]))
    texts = ["".join(message["content"] for message in body["messages"]) for body in sent_requests]
    repeated = sum(Prefix.similarity(*text_pair) for text_pair in itertools.pairwise(texts))
    assert repeated / sum(map(len, texts)) > 0.8

    requests = rephrase.ParaphraseGenerator(data_directory.DataDirectory(data), 3, None).requests
    sentences = [json.loads(request.user.removeprefix("Sentence: ")) for request in requests]
    assert sorted(sentences) == sorted({text for _, text in train})
    assert len({request.system for request in requests}) == 1


# The judge

# Reference, hypothesis and baseline. `build_judge_reply` scores a text by its digit.
CASES = {
    "win": ("r1", "9", "3"),
    "loss": ("r2", "2", "5"),
    "equal": ("r3", "6", "6"),
    "tie": ("r4", "4", "4 too"),
    "biased": ("r5", "8", "8 first"),
    "empty": ("r6", "", "1"),
    "over empty": ("r7", "5", "."),
    "refused": ("r8", "7", "6"),
}


def build_judge_reply(body):
    prompt_fields = parse_prompt_fields(body)
    if prompt_fields["reference"] == "r8":
        return RefusalReply()
    if "translation" in prompt_fields:
        score = int(prompt_fields["translation"][0])
        return {"fidelity": score, "quality": 8, "fluent_but_wrong": score <= 4}
    first, second = prompt_fields["first"][0], prompt_fields["second"][0]
    if first > second or prompt_fields["reference"] == "r5":
        return {"better": "first"}
    return {"better": "tie" if first == second else "second"}


@pytest.fixture
def table_flags(tmp_path):
    flags = ["--lang", "en"]
    for index, name in enumerate(["ref", "hyp", "baseline"]):
        table_rows = [(clip, texts[index]) for clip, texts in CASES.items()]
        write_table(
            tmp_path / f"{name}.tsv", ["id", "text"], sorted(table_rows) if index else table_rows
        )
        flags += [f"--{name}", f"{name}.tsv"]
    return flags


def test_judge_verdicts_and_scores(tmp_path, table_flags, capsys):
    with serve_replies(build_judge_reply) as sent_requests:
        assert "only 7 of 8 clips got a rating" in get_error_message(
            capsys, build_arguments("judge", *table_flags)
        )
    assert len(sent_requests) == 7 + 2 * 5 and not (tmp_path / "out").exists()
    assert not re.search("baseline|hypothes", json.dumps(sent_requests))

    run_slt(*build_arguments("judge", *table_flags, "--min-coverage", 0.875))
    assert (tmp_path / "out/judge.tsv").read_text().replace("\t", ",").splitlines() == [
        "id,fidelity,quality,fluent_but_wrong,preference,failure",
        "win,9,8,0,win,",
        "loss,2,8,1,loss,",
        "equal,6,8,0,tie,",
        "tie,4,8,1,tie,",
        "biased,8,8,0,inconsistent,",
        "empty,1,1,0,loss,",
        "over empty,5,8,0,win,",
        "refused,,,,,refused",
    ]
    summary = read_json(tmp_path / "out/judge.json")
    assert summary["rating"].pop("coverage") == summary["preference"].pop("coverage") == 87.5
    means = {
        key: value["mean"] for key, value in (summary["rating"] | summary["preference"]).items()
    }
    assert means == pytest.approx(
        {"fidelity": 5, "quality": 7, "fluent_but_wrong": 200 / 7}
        | {"win": 200 / 7, "tie": 300 / 7, "loss": 200 / 7, "margin": 0, "inconsistent": 25}
    )


def test_one_failed_order_gives_no_preference(table_flags, capsys):
    def reply(body):
        return (
            RawTextReply("first")
            if parse_prompt_fields(body).get("first") == "9"
            else build_judge_reply(body)
        )

    with serve_replies(reply):
        error = get_error_message(
            capsys, build_arguments("judge", *table_flags, "--min-coverage", 0.8)
        )
    assert "only 6 of 8 clips got a preference (answers: malformed, refused)" in error


def test_an_estimate_counts_each_clip_of_a_repeated_sentence(tmp_path, capsys):
    write_table(tmp_path / "ref.tsv", ["id", "text"], [(index, "rain") for index in range(4)])
    missing_table_flags = [
        "--hyp",
        "a.tsv",
        "--baseline",
        "b.tsv",
        "--ref",
        "ref.tsv",
        "--lang",
        "en",
    ]
    run_slt(*build_arguments("judge", *missing_table_flags, "--dry-run"))
    assert "requests: 12 new" in capsys.readouterr().out


def test_the_interval_matches_the_normal_approximation():
    values = [(str(index), 100 * (index % 2)) for index in range(400)]
    estimate = estimate_mean(values)  # 50 ± 1.96 * 50 / 20
    assert estimate == pytest.approx({"mean": 50, "low": 45.1, "high": 54.9}, abs=0.5)
    assert estimate == pytest.approx(estimate_mean(values * 5))  # repeats add no information


def test_results_separate_judges_and_omit_stale_scores(tmp_path):
    write_report_data_directory(tmp_path)
    systems = {"baseline": "toy", "stitch": "toy", "signbt": "other", "old": "toy"}

    def reply(body):
        rating = {"fidelity": 4, "quality": 9, "fluent_but_wrong": True}
        return rating if "translation" in parse_prompt_fields(body) else {"better": "tie"}

    with serve_replies(reply):
        for name, model in systems.items():
            write_decoding_outputs(
                tmp_path, name, [f"{hypothesis} {name}" for hypothesis in HYPOTHESES]
            )
            hyp, directory = f"exp/{name}/test/hyp.tsv", tmp_path / "exp" / name / "judge"
            flags = ["--hyp", hyp, "--ref", "data/test.tsv", "--lang", "de"]
            flags += ["--baseline", "exp/baseline/test/hyp.tsv"] * (name == "stitch")
            run_slt(*build_arguments("judge", *flags, output=directory, model=model))
            StepRecord(
                12, [], [StepInput.from_path("file", hyp, tmp_path)], [], finished=True
            ).save(directory)
    write_decoding_outputs(tmp_path, "old", HYPOTHESES)

    section = write_results(tmp_path).split("## Model-judged")[1]
    legend, first, second = section.split("Judge: ")
    assert "rubric is our own" in legend and "judges or prompts below differ" in legend
    rating = ["4.00", "9.00", "100.0", "100.0"]
    scores = {name: parse_table_cells(first.replace("\\", ""), name) for name in systems}
    assert first.startswith("toy") and scores["baseline"] == scores["stitch"][:1] == [rating]
    assert scores["stitch"][1][:3] == ["baseline", "0.0", "100.0"]
    assert (
        second.startswith("other") and parse_table_cells(second, "signbt") and not scores["signbt"]
    )
    assert not parse_table_cells(section, "old") and "has changed: old/judge." in section
    page = (tmp_path / "exp/report.html").read_text("utf-8")
    assert page.count("<p>Judge: ") == 2 and page.count("<td>4.00</td>") == 3


def test_filter_counts_include_generated_and_kept_items(tmp_path):
    data = write_toy_data(tmp_path)
    new_pairs = [
        {"gloss": gloss, "text": text}
        for gloss, text in map(build_pair, ["ABCDE", "ABCDE", "BCDEF"])
    ]
    with serve_replies(lambda _: {"pairs": new_pairs}):
        run_slt(*build_arguments("generate", data, "--count", 2, output="generated"))
    with serve_replies(
        lambda body: {"paraphrases": [parse_prompt_fields(body)["sentence"], "rain fog"]}
    ):
        run_slt(*build_arguments("rephrase", data, "--count", 2, output="rephrased"))
    run_slt("pairs", data, "--pairs", "generated/pairs.tsv", "--output", "pairs")
    run_slt("paraphrases", data, "--paraphrases", "rephrased/paraphrases.tsv", "--output", "kept")
    result = SimpleNamespace(name="both", steps=["generated", "pairs", "rephrased", "kept"])
    (filter_counts,) = collect_filter_counts(tmp_path, [result])
    assert [counts[:3] for counts in filter_counts] == [
        ("Pairs written", 3, 3),
        ("Pairs kept", 3, 2),
        ("Paraphrases written", 84, 84),  # two for each of 42 clips
        ("Paraphrases kept", 84, 25),
    ]
    assert filter_counts[2].details == ("by toy, for 41 sentences",)
    assert filter_counts[3].details == (
        "dropped 42 with the words of the reference",
        "dropped 17 with a mean similarity below the lower bound",
    )


# Checks and dry runs


@pytest.mark.parametrize("module", [rephrase, generate, judge])
def test_checks_and_dry_runs_send_and_write_nothing(tmp_path, capsys, module):
    name, data = module.__name__.rpartition(".")[2], write_toy_data(tmp_path)
    missing_table_flags = [
        "--hyp",
        "a.tsv",
        "--baseline",
        "b.tsv",
        "--ref",
        data / "test.tsv",
        "--lang",
        "en",
    ]
    command = build_arguments(name, *(missing_table_flags if module is judge else [data]))
    with serve_replies(rotate_sentence) as sent_requests:
        module.check_inputs(parse_arguments(command))
    run_slt(*command, "--dry-run")
    assert sent_requests == [] and list(tmp_path.iterdir()) == [data]
    with pytest.raises(SltError, match="OPENAI_API_KEY"):
        module.check_inputs(parse_arguments(command))

    for prompt in ("paraphrase", "generate", "compare"):
        (data / f"{prompt}.txt").write_text("version: 1\n[system]\n$typo\n[user]\nhello\n")
    with pytest.raises(SltError, match="typo"):
        module.check_inputs(parse_arguments([*command, "--prompts", str(data)]))
