"""The planner: option layers, presets, and the commands that the stage files build from them."""

import json
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from slt_fairseq.cli.main import parse_arguments
from slt_fairseq.errors import SltError
from slt_fairseq.pipeline.command_line import CommandLine
from slt_fairseq.pipeline.configuration import describe_options, load_configuration
from slt_fairseq.pipeline.corpus_statistics import CorpusStatistics
from slt_fairseq.pipeline.methods import METHODS
from slt_fairseq.pipeline.plan import Plan
from slt_fairseq.pipeline.shell import format_assignments
from slt_fairseq.workdir.step_record import StepRecord, parse_flags
from tests.helpers import REPOSITORY_ROOT, run_command, run_slt
from tests.pipeline.step_recorder import record_steps

CUSTOM_RECIPE = REPOSITORY_ROOT / "egs/custom"
REQUIRED_OPTIONS = ["--corpus", "corpus.tsv", "--lang", "en", "--feats", "imported"]


@pytest.fixture(autouse=True)
def corpus_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("corpus.tsv", "pairs.tsv", "text.txt"):
        Path(name).touch()


def build_plan(*arguments, recipe=CUSTOM_RECIPE, statistics=None):
    command_line = CommandLine.parse([*REQUIRED_OPTIONS, "--workdir", "work", *map(str, arguments)])
    return Plan.build(load_configuration(recipe, command_line), statistics)


def get_commands(steps):
    """Return the flags of each step's first command, by the step's directory."""
    parsed = map(parse_arguments, steps)
    return {str(args.directory): parse_flags(args.words[1:]) for args in parsed}


def test_later_layers_take_precedence(tmp_path):
    run_slt("init", "custom", "mine")
    Path("mine/conf/defaults.sh").write_text("beam=2\nlr=1\ndropout=0.9\nseed=4\nnj=7\n")
    Path("mine/conf/signformer.sh").write_text("dropout=0.8\nseed=5\n")
    Path("first.sh").write_text("seed=6\nbeam=3\n")
    arguments = ["--beam", 9, "--config", "first.sh", "--model", "signformer"]
    options = build_plan(*arguments, recipe=tmp_path / "mine").options
    assert (options.nj, options.lr, options.dropout) == (7, "1e-3", "0.8")
    assert (options.seed, options.beam) == (6, 9)


def test_a_config_file_is_evaluated_by_bash(monkeypatch):
    monkeypatch.setenv("MY_SEED", "3")
    Path("shared.sh").write_text('WIDTH=64\nexport MY_VARIABLE="a b"\n')
    Path("mine.sh").write_text(
        'source shared.sh\nseed=$((MY_SEED + 1))\n[ "$size" = s ] || beam=4\n'
        'train_args="--embed-dim $WIDTH"\ntrain_args+=" --dropout 0"\n'
    )
    configuration = build_plan("--config", "mine.sh").configuration
    assert (configuration.options.seed, configuration.options.beam) == (4, 4)
    assert configuration.options.train_args == "--embed-dim 64 --dropout 0"
    assert configuration.environment["MY_VARIABLE"] == "a b"
    assert "MY_VARIABLE" not in os.environ


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"beam = 7\n", "mine.sh: line 1: beam: command not found"),
        (b"seed=$UNSET_VARIABLE\n", "UNSET_VARIABLE: unbound variable"),
        (b"baem=7\n", "sets baem, which is not an option (see --help); did you mean beam?"),
        (b"method=(baseline best)\n", "makes method an array"),
        (b"exit 0\n", "mine.sh exits"),
        ("beam=7\n".encode("utf-16"), "not UTF-8 text"),
    ],
)
def test_an_invalid_config_file_raises_the_cause(content, cause):
    Path("mine.sh").write_bytes(content)
    with pytest.raises(SltError, match=re.escape(cause)):
        build_plan("--config", "mine.sh")


def test_any_text_round_trips_through_bash_assignments():
    rng = random.Random(0)
    texts = [
        "".join(rng.choices("a '\"\\$`(){}[]*;&|\n\t#!é-", k=index % 9)) for index in range(200)
    ]
    script = format_assignments({"words": texts, "text": texts[8], "table": {"key": texts[7]}})
    script += 'printf "%s\\0" "${words[@]}" "$text" "${table[key]}"'
    output = subprocess.check_output(["bash", "-euc", script], text=True)
    assert output.split("\0")[:-1] == [*texts, texts[8], texts[7]]


def test_help_lists_every_method_and_sentence_source():
    text = describe_options(CUSTOM_RECIPE, CommandLine.parse(["--model", "gfslt"]))
    for name in (*METHODS, "recombined", "monolingual", "pairs", "training"):
        assert re.search(rf"^  {name} +\w", text, re.M)
    assert re.search(r"--beam .*\[4\]\n", text)


@pytest.mark.parametrize(
    ("arguments", "statistics", "expected"),
    [
        ([], {}, ("recombined",)),
        (["--pairs", "pairs.tsv"], {"is_recombinable": False}, ("pairs",)),
        (["--monolingual", "text.txt"], {}, ("recombined", "monolingual")),
        (["--monolingual", "text.txt"], {"has_dev_glosses": False}, ()),
        (["--pairs", "pairs.tsv", "--sentences", "training"], {}, ("training",)),
    ],
)
def test_best_uses_the_available_sources(arguments, statistics, expected):
    baseline, best = build_plan(*arguments, statistics=CorpusStatistics(**statistics)).experiments
    assert best.preset.sentences == expected and baseline.preset.sentences == ()


def test_options_override_a_preset_except_for_its_fixed_fields():
    methods = ["--method", "stitch stitch-l2", "--pairs", "pairs.tsv", "--model", "gfslt"]
    stitch, control = build_plan(*methods, "--draw", "blank").experiments
    assert (stitch.preset.draw, control.preset.draw) == ("blank", "nearest")
    assert stitch.preset.pretrain_ratio == "1" and not stitch.bank_directory


def test_update_counts_follow_the_corpus_size(tmp_path):
    options = ["--method", "signbt", "--monolingual", "text.txt", "--batch_size", 10]
    steps = record_steps(
        tmp_path, *REQUIRED_OPTIONS, *options, "--max_passes", 3, "--warmup_epochs", 7
    )
    commands = get_commands(steps)
    assert commands["exp/signbt/pretrain"]["--max-update"] == "35"  # 7 * ceil((44 + 5) / 10)
    assert commands["exp/signbt/finetune"]["--max-update"] == "15"  # 3 * ceil(44 / 10)


def test_a_stage_file_in_the_recipe_directory_overrides_the_shared_one(tmp_path):
    run_slt("init", "custom", "mine")
    Path("mine/stages").mkdir()
    stage_file = Path(shutil.copy(REPOSITORY_ROOT / "recipes/stages/11_decode.sh", "mine/stages"))
    stage_file.write_text(stage_file.read_text().replace("--gen-subset", "--lenpen 2 --gen-subset"))
    steps = record_steps(tmp_path, *REQUIRED_OPTIONS, "--seed", 2, recipe=tmp_path / "mine")
    assert get_commands(steps)["exp/best/test"]["--lenpen"] == "2"
    settings = json.loads(parse_arguments(steps[-1]).experiment[1])
    assert (settings["method"], settings["seed"], settings["sources"]) == (
        "best",
        2,
        ["recombined"],
    )
    assert settings["parents"]["bank"] == "dump/bank/hmm"


def test_slt_plan_prints_the_variables_that_run_sh_gets_and_no_key():
    Path("mine.sh").write_text("OPENAI_API_KEY=secret\n")
    output = run_command(
        ["slt", "plan", "gsl", "--", *REQUIRED_OPTIONS, "--config", "mine.sh"]
    ).stdout
    assert "\narch=slt_transformer_s\n" in output and "\ncorpus_name=gsl\n" in output
    assert "secret" not in output


def test_configuration_files_share_run_sh_s_variables_and_process():
    run_slt("init", "demo", "mine")
    script = Path("mine/run.sh")
    script.write_text(script.read_text().replace("\nrecipe=", "\nMY_SEED=7\nrecipe="))
    Path("mine/conf/defaults.sh").write_text("lang=en feats=pose seed=$MY_SEED\n[ ] && beam=3")
    Path("mine/cmd.sh").write_text("umask 077\n")
    Path("mine/stages").mkdir()
    Path("mine/stages/01_prepare.sh").write_text('echo "seed $seed, umask $(umask)"\n')
    Path("mine/stages/01_second.sh").write_text("echo second file\n")
    output = run_command(["bash", script, "--stop_stage", 1]).stdout
    assert output.startswith("seed 7, umask 0077\nsecond file\n")


def test_a_tilde_is_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = build_plan("--workdir", "~/w", "--pairs", "~/pairs.tsv").options
    assert (options.workdir, options.pairs) == (f"{tmp_path}/w", f"{tmp_path}/pairs.tsv")


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("2e-3", "0.002", True),
        ("0", "0.0", True),
        (".5", "5E-1", True),
        ("1e-3", "1e-4", False),
        ("007", "7", False),
        ("10", "1", False),
    ],
)
def test_a_step_compares_numbers_by_value(first, second, is_equal):
    stored, expected = (StepRecord(9, [["train", "--lr", w]], [], []) for w in (first, second))
    assert (stored.describe_difference(expected, Path()) is None) == is_equal
