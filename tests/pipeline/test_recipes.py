"""Runs the recipes with Bash, on the toy corpus with tiny models."""

import json
import re
import runpy
import shutil
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest

from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.text.table import read_table
from tests.helpers import (
    REPOSITORY_ROOT,
    SPLIT_SIZES,
    SUBPROCESS_ENV,
    TINY_MODEL_FLAGS,
    get_error_line,
    read_update_count,
    run_command,
    write_toy_corpus,
)

SMALL_MODEL_OPTIONS = [
    *("--ctc_updates", 150, "--pretrain-updates", 400, "--finetune_updates=20"),
    *("--valid_interval", 50, "--batch_size", 8, "--lr", "1e-2"),
    *("--ctc_args", f"{TINY_MODEL_FLAGS} --batch-size 8 --lr 1e-2"),
    *("--train_args", f"{TINY_MODEL_FLAGS} --decoder-layers 1 --adam-betas '(0.9, 0.98)'"),
]
WORKDIR = "work 'a' $HOME:${x}"


def build_recipe_command(*extra_options):
    corpus = ["--corpus", "my corpus/corpus.tsv", "--pairs", "my corpus/pairs.tsv"]
    options = ["--feats", "imported", "--lang", "en", "--method", "baseline stitch"]
    script = ["bash", REPOSITORY_ROOT / "egs/custom/run.sh"]
    return list(
        map(
            str,
            [
                *script,
                *corpus,
                *options,
                "--workdir",
                WORKDIR,
                *SMALL_MODEL_OPTIONS,
                *extra_options,
            ],
        )
    )


def list_executed_steps(result):
    return re.findall(r"^  (\S+): running", result.stdout, re.M)


@pytest.fixture
def corpus_only_directory(tmp_path):
    write_toy_corpus(tmp_path / "my corpus")
    return tmp_path


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recipe")
    write_toy_corpus(directory / "my corpus")
    run_command(build_recipe_command(), directory)
    return directory


@pytest.fixture
def copied_directory(finished_directory, tmp_path):
    """A finished run, copied elsewhere together with its corpus, without extended attributes."""
    run_command(["cp", "-r", "--preserve=timestamps", finished_directory, tmp_path / "moved"])
    return tmp_path / "moved"


def test_hypotheses_and_scores_are_written_for_every_model(finished_directory):
    workdir = finished_directory / WORKDIR
    (recognizer,) = workdir.glob("exp/recognizer*")
    for split in ("dev", "test"):
        ids = [clip.id for clip in read_manifest(workdir / f"data/{split}.tsv")]
        for name in ("baseline", "stitch", recognizer.name):
            directory = workdir / "exp" / name / split
            assert [row["id"] for row in read_table(directory / "hyp.tsv", ["id", "text"])] == ids
            scores = json.loads((directory / "scores.json").read_text())
            assert scores["sentences"] == SPLIT_SIZES[split] and not scores["simulated"]
            assert f"{scores['wer']:.2f}" in (workdir / "exp/RESULTS.md").read_text()

    stored = json.loads((workdir / "exp/stitch/test/scores.json").read_text())
    command = "slt score --hyp exp/stitch/test/hyp.tsv --ref data/test.tsv --lang en --json"
    assert json.loads(run_command(command.split(), workdir).stdout).items() <= stored.items()
    assert stored["wer"] < 15
    assert re.search(
        r"stitch .* p = .* against baseline \|", (workdir / "exp/RESULTS.md").read_text()
    )


def test_methods_get_equal_updates(finished_directory):
    for phase, expected in (("pretrain", 400), ("finetune", 20)):
        for name in ("baseline", "stitch"):
            directory = finished_directory / WORKDIR / "exp" / name / phase
            assert read_update_count(directory / "checkpoint_last.pt") == expected
            assert (directory / "log.txt").read_text().count(": validation") == -(-expected // 50)


def test_a_rerun_skips_every_step(finished_directory):
    report_path = finished_directory / WORKDIR / "exp/report.html"
    modification_time, result = (
        report_path.stat().st_mtime_ns,
        run_command(build_recipe_command("--nj", 1), finished_directory),
    )
    assert list_executed_steps(result) == [] and report_path.stat().st_mtime_ns == modification_time
    assert (finished_directory / WORKDIR / "exp/RESULTS.md").read_text() in result.stdout


def test_a_packed_model_contains_no_local_path(finished_directory):
    for path in (finished_directory / WORKDIR / "exp/stitch/model").iterdir():
        assert not [
            directory
            for directory in (finished_directory, REPOSITORY_ROOT)
            if bytes(directory) in path.read_bytes()
        ]


def test_moving_the_workdir_and_deleting_dump_causes_no_retraining(copied_directory):
    shutil.rmtree(copied_directory / WORKDIR / "dump")
    steps = list_executed_steps(run_command(build_recipe_command(), copied_directory))
    assert "dump/imported" in steps
    assert not [step for step in steps if step.startswith("exp/")]


def test_a_changed_test_clip_is_decoded_again(copied_directory):
    np.save(copied_directory / "my corpus/clips/clip60.npy", np.zeros((9, 7), "f4"))
    result = run_command(build_recipe_command("--method", "baseline"), copied_directory)
    steps = [step for step in list_executed_steps(result) if step.startswith("exp/")]
    assert steps == ["exp/baseline/test", "exp/baseline/model"]
    assert re.search(r"made from data that has changed: recognizer\w*, stitch", result.stdout)


def test_changed_pairs_retrain_the_stitch_model_and_archive_the_previous_one(copied_directory):
    workdir, pairs = copied_directory / WORKDIR, copied_directory / "my corpus/pairs.tsv"
    previous_content = (workdir / "exp/stitch/test/hyp.tsv").read_bytes()
    pairs.write_text("".join(pairs.read_text().splitlines(keepends=True)[:-3]))
    steps = list_executed_steps(
        run_command(build_recipe_command("--stop_stage", 9), copied_directory)
    )
    assert [step for step in steps if step.startswith("exp/")] == [
        "exp/stitch/audit",
        "exp/stitch/pretrain",
    ]
    assert not (workdir / "exp/stitch/test").exists()
    assert [path.read_bytes() for path in workdir.glob("exp/old/*/stitch/test/hyp.tsv")] == [
        previous_content
    ]
    assert list(workdir.glob("exp/old/*/stitch/finetune/checkpoint_best.pt"))

    result = run_command(build_recipe_command("--stage", 11), copied_directory, ok=False)
    assert get_error_line(result) == "error: exp/stitch/finetune is missing; run from --stage 10"


def test_a_tagged_variant_changes_no_other_experiment_and_reports_its_differences(copied_directory):
    variant_options = [
        "--method",
        "stitch",
        "--tag",
        "short",
        "--pretrain_updates",
        5,
        "--lr",
        "1e-3",
    ]
    result = run_command(build_recipe_command(*variant_options), copied_directory)
    assert {step.split("/")[1] for step in list_executed_steps(result) if "exp/" in step} == {
        "stitch_short"
    }
    assert "Left out" not in result.stdout
    assert re.search(r"stitch_short .* which differs in --lr, --max-update \|", result.stdout)


def test_a_replaced_vocabulary_is_archived(copied_directory):
    workdir = copied_directory / WORKDIR
    previous_content = (workdir / "data/text.model").read_bytes()
    run_command(build_recipe_command("--vocab", "char", "--stop_stage", 1), copied_directory)
    assert (workdir / "data/text.model").read_bytes() != previous_content
    assert [path.read_bytes() for path in workdir.glob("exp/old/*/data/text.model")] == [
        previous_content
    ]


def test_an_interrupted_run_resumes_to_the_same_result(corpus_only_directory, finished_directory):
    """Send one SIGTERM in stage 9, and one SIGKILL in each stage that the baseline runs."""
    command = build_recipe_command("--method", "baseline")
    kill_demo = SimpleNamespace(
        **runpy.run_path(str(REPOSITORY_ROOT / "tools/experiments/kill_demo.py"))
    )
    baseline_step_pattern = "data|dump/(imported|check)|exp/(baseline/.*|report.html)"
    all_steps = kill_demo.read_timed_steps(finished_directory / WORKDIR)
    steps = [step for step in all_steps if re.fullmatch(baseline_step_pattern, step.directory)]
    kill_points = kill_demo.sample_kill_points(steps, kill_count=8, seed=1)
    assert [point.step.stage for point in kill_points] == [1, 2, 3, 9, 10, 11, 12, 13]

    def run_and_kill_in_stages(*stages):
        selected_points = [point for point in kill_points if point.step.stage in stages]
        return "".join(
            kill_demo.run_and_kill(point, command, cwd=corpus_only_directory, env=SUBPROCESS_ENV)
            for point in selected_points
        )

    early_output = run_and_kill_in_stages(1, 2, 3)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        command, cwd=corpus_only_directory, env=SUBPROCESS_ENV, text=True, **pipes
    ) as process:
        next(line for line in process.stdout if "update 50:" in line)
        process.send_signal(signal.SIGTERM)
        _, errors = process.communicate()
    assert process.returncode == 143 and "interrupted" in errors
    assert (
        50
        <= read_update_count(
            corpus_only_directory / WORKDIR / "exp/baseline/pretrain/checkpoint_last.pt"
        )
        < 400
    )

    late_output = (
        run_and_kill_in_stages(9, 10, 11, 12, 13)
        + run_command(command, corpus_only_directory).stdout
    )
    assert "update 50:" not in late_output and "not needed by baseline" in late_output
    assert not list(
        kill_demo.find_failures(
            steps,
            finished_directory / WORKDIR,
            corpus_only_directory / WORKDIR,
            early_output + late_output,
        )
    )
    hypothesis_path = f"{WORKDIR}/exp/baseline/test/hyp.tsv"
    assert (corpus_only_directory / hypothesis_path).read_bytes() == (
        finished_directory / hypothesis_path
    ).read_bytes()


def replace_in_file(path, pattern, replacement):
    path.write_text(re.sub(pattern, replacement, path.read_text()))


CORRUPTION_BY_CAUSE = {
    "clip5.npy does not exist": lambda corpus: (corpus / "clips/clip5.npy").unlink(),
    "(clip clip60) holds NaN": lambda corpus: np.save(
        corpus / "clips/clip60.npy", np.full((9, 7), np.nan)
    ),
    "the test split is empty": lambda corpus: replace_in_file(
        corpus / "corpus.tsv", "\ttest\t", "\tdev\t"
    ),
    "needs glosses": lambda corpus: replace_in_file(
        corpus / "corpus.tsv", "\tgloss\t", "\tnotes\t"
    ),
    "pairs.tsv has no column named gloss": lambda corpus: replace_in_file(
        corpus / "pairs.tsv", "gloss", "signs"
    ),
}


def get_recipe_error(directory, *extra_options):
    result = run_command(build_recipe_command(*extra_options), directory, ok=False)
    assert len(result.stderr.splitlines()) == 1
    assert not (directory / WORKDIR / "exp").exists()
    return get_error_line(result)


@pytest.mark.parametrize("cause", CORRUPTION_BY_CAUSE)
def test_invalid_data_gives_one_error_line_before_training(corpus_only_directory, cause):
    CORRUPTION_BY_CAUSE[cause](corpus_only_directory / "my corpus")
    assert cause in get_recipe_error(corpus_only_directory)


@pytest.mark.parametrize(
    ("extra_options", "cause"),
    [
        (["--stop_stge", 3], "unknown option --stop_stge"),
        (
            ["--method", "stich"],
            "--method is 'stich'; choose from: baseline best paraphrase signbt",
        ),
        (["--method", "baseline", "stitch"], "unexpected argument 'stitch'"),
        (["--seed"], "--seed needs a value"),
        (["--seed", "one"], "--seed is 'one'"),
        (["--tag", "../x"], "--tag is '../x'"),
        (["--lang", ""], "language code"),
        (["--pairs", ""], "--method stitch needs an LLM: give --llm_model and set OPENAI_API_KEY"),
        (["--pairs", "gone.tsv"], "--pairs gone.tsv is not a file"),
        (["--stage", 9], "run from --stage 1"),
        (["--train_args", "--lr '1"], "unclosed quote"),
        (["--train_args", "--dropuot 0.3"], "did you mean --dropout?"),
        (["--finetune_args", "--attention-heads 5"], "multiple of --attention-heads 5"),
        (["--finetune_args", "--attention-heads 4"], "has --attention-heads 2, not 4"),
        (["--decode_args", "--score-reference"], "would show the model the references"),
        (["--decode_args", "--diverse-beam-groups 5"], "must divide --beam, which is 12"),
        (["--decode_args", "--sampling-topk 5"], "--sampling-topk requires --sampling"),
        (["--beam", 1001], "--beam 1001 is beyond what a packed model can hold"),
        (["--decode_args", "--lenpen x"], "--lenpen: invalid float value"),
    ],
)
def test_invalid_options_give_one_error_line_before_training(
    corpus_only_directory, extra_options, cause
):
    assert cause in get_recipe_error(corpus_only_directory, *extra_options)


def test_config_files_set_defaults_and_flags_take_precedence(corpus_only_directory):
    (corpus_only_directory / "mine.sh").write_bytes(b"\xef\xbb\xbfbeam=7\r\nseed=8 # mine\r\n")
    help_text = run_command(
        build_recipe_command("--seed", 9, "--config", "mine.sh", "--help"), corpus_only_directory
    ).stdout
    assert re.search(r"--beam .*\[7\]\n", help_text) and re.search(r"--seed .*\[9\]\n", help_text)
    (corpus_only_directory / "mine.sh").write_text("baem=7\n")
    assert "sets baem, which is not an option" in get_recipe_error(
        corpus_only_directory, "--config", "mine.sh"
    )


def test_the_demo_is_marked_as_simulated(tmp_path):
    options = ["--method", "stitch", "--tag", "any", "--draw", "any_signer", "--seed", 2]
    short_run_options = ["--pretrain_updates", 5, "--finetune_updates", 5, "--beam", 1]
    result = run_command(
        [
            "bash",
            REPOSITORY_ROOT / "egs/demo/run.sh",
            "--workdir",
            tmp_path,
            *SMALL_MODEL_OPTIONS,
            *options,
            *short_run_options,
        ]
    )
    assert (
        "# Results (simulated)" in result.stdout and "sign boundaries, in frames" in result.stdout
    )
    assert json.loads((tmp_path / "exp/stitch_any/test/scores.json").read_text())["simulated"]
    assert list(tmp_path.glob("exp/recognizer_seed2*/test/scores.json"))
