"""Which steps of a recipe each kind of change invalidates.

The recipe's own steps are recorded and run here. Those that need a model are replaced by a
digest of their options and inputs, so that every change to these shows in their outputs.
"""

import re
from fnmatch import fnmatch
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.cli.main import parse_arguments
from slt_fairseq.errors import SltError
from slt_fairseq.files import hash_lines, write_text
from slt_fairseq.pipeline.steps import runner
from slt_fairseq.pipeline.steps.launcher import StepLauncher
from slt_fairseq.signs.bank import write_bank
from slt_fairseq.text.table import write_table
from tests.helpers import WORDS_BY_GLOSS, run_slt, write_toy_corpus
from tests.pipeline.step_recorder import record_steps

MODEL_COMMANDS = ("align", "backtranslate", "pack", "check")
FILE_BY_OPTION = {"--corpus": "corpus.tsv", "--pairs": "pairs.tsv", "--monolingual": "text.txt"}


@pytest.fixture(scope="module")
def get_steps(tmp_path_factory):
    """A function from options to the recipe's calls of slt step, with relative paths."""
    directory = tmp_path_factory.mktemp("recorder")
    for name in FILE_BY_OPTION.values():
        (directory / name).touch()

    @cache
    def record_options(options):
        arguments = ["--lang", "en", "--feats", "imported", *sum(FILE_BY_OPTION.items(), ())]
        arguments += ["--method", "baseline best signbt stitch", *options.split()]
        steps = record_steps(directory, *arguments)
        return [[word.replace(f"{directory}/", "") for word in step] for step in steps]

    return record_options


@pytest.fixture
def run_stubbed_recipe(tmp_path, monkeypatch, get_steps):
    """A function that runs the recipe, or only requires its stages, and returns the steps run."""
    monkeypatch.chdir(tmp_path)
    signs, executed_steps = write_toy_corpus(tmp_path), []
    Path("text.txt").write_text(
        "".join(
            f"{first} and {second} and {first}\n"
            for first, second in permutations(WORDS_BY_GLOSS.values(), 2)
        )
    )

    def run_stub(_, directory, step, log):
        executed_steps.append(re.sub(r"_seed\d+|/30x.*", "", str(directory)))
        log.touch()
        program, name, *arguments = step.commands[0]
        if program == "slt" and name not in MODEL_COMMANDS:
            return run_slt(name, *arguments)
        digest = hash_lines([repr(step.compute_cache_key(directory))])
        for output in step.outputs:
            write_text(directory / output, digest)
        if name == "align":
            adjusted = [
                sign._replace(confidence=0.5 + int(digest[:3], 16) / 10_000) for sign in signs
            ]
            write_bank(directory, adjusted, [], {"alignment": directory.name, "stride": 1})
        elif name == "backtranslate":
            texts = Path(arguments[arguments.index("--sentences") + 1], "sentences.txt").read_text()
            rows = [
                (" ".join(gloss for gloss in text.upper().split() if gloss in WORDS_BY_GLOSS), text)
                for text in texts.splitlines()
            ]
            write_table(directory / "glossed.tsv", ["gloss", "text"], rows)

    monkeypatch.setattr(StepLauncher, "run", run_stub)
    monkeypatch.setattr(runner, "run_logged_command", lambda *_: None)

    def run_recipe(options="", require=False):
        executed_steps.clear()
        for args in map(parse_arguments, get_steps(options)):
            precedes_stage_3 = args.directory.parent.name in ("recombined", "monolingual")
            if require and precedes_stage_3:  # such a step is run whatever --stage is
                continue
            args.parent, args.require = None, require
            if args.directory != Path("dump/check"):
                args.run(args)
        return set(executed_steps)

    return run_recipe


def apply_change(change):
    """Apply `change` to the input files. Return the options for the next run."""
    if change.startswith("--"):
        return change
    path = Path(change.split()[0])
    if path.suffix == ".npy":
        np.save(path, np.load(path) + 0.5)
    elif "touched" in change:
        path.touch()
    elif path.name == "corpus.tsv":
        row_pattern = rf"(?m)^({change.split()[1]}\t.*) and "
        path.write_text(re.sub(row_pattern, r"\1 or ", path.read_text()))
    else:
        path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    return ""


def list_model_steps(*methods):
    return " ".join(
        f"exp/{method}/{step}"
        for method in methods
        for step in ("*tune", "pre*", "dev", "test", "model")
    )


ALL_MODEL_STEPS = list_model_steps("baseline", "best", "signbt", "stitch")
PAIR_STEPS = "dump/synthetic/* exp/*/audit"
# A change, the first stage that it affects, and patterns of all steps that run again.
CHANGES = [
    ("--nj 1 --inference_nj 2 --ngpu 0", None, ""),
    ("text.txt touched", None, ""),
    ("corpus.tsv touched", 1, "data"),
    ("corpus.tsv clip0", 1, "data dump/[bmrs]* exp/*"),  # a training sentence
    ("corpus.tsv clip60", 1, f"data dump/monolingual {PAIR_STEPS} exp/*/test exp/*/model"),
    (
        "clips/clip0.npy",
        1,
        f"data dump/imported exp/recognizer/* dump/bank/* dump/syn* {ALL_MODEL_STEPS}",
    ),
    ("clips/clip60.npy", 1, "data dump/imported exp/[!g]*/test exp/*/model"),
    ("text.txt", 5, "dump/monolingual dump/backtranslated */signbt */signbt/* */best */best/*"),
    ("pairs.tsv", 6, "*/stitch */stitch/* */best */best/*"),
    ("--seed 2", 3, f"exp/[gr]* dump/back* dump/bank/*blanks dump/[rs]* {ALL_MODEL_STEPS}"),
    ("--lang de", 1, "*"),
    ("--finetune_lr 1e-5", 10, "*/finetune exp/[bs]*/dev exp/[bs]*/test */model"),
    ("--beam 2", 11, "exp/[bs]*/dev exp/[bs]*/test */model"),
]


@pytest.mark.parametrize(
    ("change", "stage", "expected_patterns"), CHANGES, ids=[row[0] for row in CHANGES]
)
def test_a_change_reruns_exactly_the_dependent_steps(
    run_stubbed_recipe, change, stage, expected_patterns
):
    all_steps = run_stubbed_recipe()
    answers = Path("exp/llm/answers-1.jsonl")
    answers.parent.mkdir()
    answers.write_text("cached answer")
    models = {path.read_bytes() for path in Path("exp").rglob("*.pt")}

    options = apply_change(change)
    if stage and change != "text.txt":  # its selection would run, and then stage 5 be required
        with pytest.raises(SltError, match=f"; run from --stage {stage}$"):
            run_stubbed_recipe(options, require=True)
    expected = {
        step
        for step in all_steps
        if any(fnmatch(step, pattern) for pattern in expected_patterns.split())
    }
    assert run_stubbed_recipe(options) == expected
    assert run_stubbed_recipe(options, require=True) == set()
    assert models <= {path.read_bytes() for path in Path("exp").rglob("*.pt")}
    assert answers.read_text() == "cached answer"
