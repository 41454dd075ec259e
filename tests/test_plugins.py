"""The example plugins, copied out of the checkout and run through a recipe; and plugin loading."""

import json
import re
import shutil
import sys

import pytest

from tests.helpers import (
    REPOSITORY_ROOT,
    SUBPROCESS_ENV,
    get_error_line,
    run_command,
    write_toy_corpus,
)
from tests.miniatures import write_example_corpus

EXAMPLES = sorted((REPOSITORY_ROOT / "examples/plugins").glob("*.py"))
RUN_SCRIPT = ["bash", REPOSITORY_ROOT / "egs/custom/run.sh"]
TINY_FLAGS = "--embed-dim 32 --ffn-embed-dim 32 --attention-heads 2 --encoder-layers 1"
RECIPE_COMMAND = [
    *(*RUN_SCRIPT, "--plugin", " ".join(path.name for path in EXAMPLES), "--workdir", "work"),
    *("--corpus_name", "my_corpus", "--corpus", "corpus", "--model", "my_encoder"),
    *("--method", "my_method", "--sentences", "recombined my_sentences"),
    *("--ctc_updates", 150, "--pretrain_updates", 20, "--finetune_updates", 2, "--beam", 2),
    *("--ctc_args", f"{TINY_FLAGS} --batch-size 8 --lr 1e-2"),
    *("--train_args", f"{TINY_FLAGS} --decoder-layers 1"),
]
METHOD_PLUGIN = """import slt_fairseq as slt
from {module} import RATIO
slt.register_method(slt.MethodPreset(name="mine", description=f"ratio {{RATIO}}"))
"""


@pytest.fixture(scope="module")
def finished_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugins")
    for path in EXAMPLES:
        shutil.copy(path, directory)
    write_example_corpus(directory / "corpus")
    run_command(RECIPE_COMMAND, directory)
    return directory


@pytest.fixture
def copied_directory(finished_directory, tmp_path):
    return shutil.copytree(finished_directory, tmp_path / "copy")


def append_comment(path):
    path.write_text(path.read_text() + "# edited\n")


def test_there_are_four_examples_under_40_lines():
    assert [len(path.read_text().splitlines()) < 40 for path in EXAMPLES] == [True] * 4


def test_the_experiment_records_its_plugins(finished_directory):
    experiment = finished_directory / "work/exp/my_method"
    settings = json.loads((experiment / "experiment.json").read_text())
    assert sorted(settings["plugins"]) == [path.stem for path in EXAMPLES]
    assert "plugin:my_corpus" in (finished_directory / "work/data/step.json").read_text()
    assert settings["sources"] == ["recombined", "my_sentences"]
    assert "my_sentences" in (finished_directory / "work/exp/RESULTS.md").read_text()
    assert ": running" not in run_command(RECIPE_COMMAND, finished_directory).stdout


def test_the_packed_model_translates_only_with_its_unchanged_plugin(copied_directory):
    rows = (copied_directory / "work/data/test.tsv").read_text().splitlines()
    clip = dict(zip(rows[0].split("\t"), rows[1].split("\t"), strict=True))
    hypotheses = (copied_directory / "work/exp/my_method/test/hyp.tsv").read_text().splitlines()
    command = ["slt", "translate", clip["media"], "--model", "work/exp/my_method/model"]
    command_with_plugin = [*command, "--plugin", "my_encoder.py"]
    output = run_command(command_with_plugin, copied_directory).stdout
    assert f"{clip['id']}\t{output.strip()}" in hypotheses

    assert "my_encoder" in get_error_line(run_command(command, copied_directory, ok=False))
    append_comment(copied_directory / "my_encoder.py")
    assert "changed" in get_error_line(run_command(command_with_plugin, copied_directory, ok=False))


def test_editing_a_plugin_invalidates_the_steps_that_use_it(copied_directory):
    append_comment(copied_directory / "my_sentences.py")
    append_comment(copied_directory / "my_encoder.py")
    output = run_command([*RECIPE_COMMAND, "--stop_stage", 9], copied_directory).stdout
    assert re.findall(r"^  (\S+): out of date, as plugin:(\w+) changed", output, re.M) == [
        ("dump/sentences/my_sentences", "my_sentences"),
        ("exp/my_method/pretrain", "my_encoder"),
    ]
    assert "dump/bank/hmm: up to date" in output
    assert not (copied_directory / "work/exp/my_method/test").exists()


def test_the_hash_covers_local_imports_and_not_the_path(tmp_path):
    code = (
        "import sys, slt_fairseq; slt_fairseq.load_plugin(sys.argv[1]);"
        "from slt_fairseq.pipeline.methods import METHODS; print(METHODS.get_plugin('mine'))"
    )
    outputs = []
    for name, ratio in (("first", 1), ("second", 1), ("third", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "mine.py").write_text(METHOD_PLUGIN.format(module="my_settings"))
        (tmp_path / name / "my_settings.py").write_text(f"RATIO = {ratio}\n")
        outputs.append(
            run_command([sys.executable, "-c", code, tmp_path / name / "mine.py"]).stdout
        )
    assert outputs[0] == outputs[1] != outputs[2]


def test_a_plugin_owns_what_it_registers_through_another_module(tmp_path):
    (tmp_path / "lab.py").write_text(
        "import slt_fairseq as slt\ndef add(n): slt.register_method(slt.MethodPreset(name=n))\n"
    )
    (tmp_path / "mine.py").write_text("import lab\nlab.add('mine')\n")
    (tmp_path / "other").mkdir()
    for name in ("lab.py", "second.py"):
        (tmp_path / "other" / name).write_text("import lab\n")
    options = ["--plugin", "mine.py", "--method", "mine"]
    plan = run_command(["slt", "plan", "demo", "--", *options], tmp_path).stdout
    assert '"plugins":{"mine":' in plan
    clash = ["slt", "path", "--plugin", "mine.py", "--plugin", "other/second.py"]
    assert "lab.py has the same name" in get_error_line(run_command(clash, tmp_path, ok=False))


def test_an_installed_plugin_is_found_by_its_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_package").mkdir()
    (tmp_path / "my_package/__init__.py").write_text("RATIO = 5\n")
    (tmp_path / "my_package/methods.py").write_text(METHOD_PLUGIN.format(module="my_package"))
    metadata = tmp_path / "my_package-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: my_package\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[slt_fairseq.plugins]\nmine = my_package.methods\n")
    monkeypatch.setitem(SUBPROCESS_ENV, "PYTHONPATH", f"{tmp_path}:{REPOSITORY_ROOT}")
    assert re.search(r"^  mine +ratio 5$", run_command([*RUN_SCRIPT, "--help"]).stdout, re.M)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (None, "--plugin mine.py is not a Python file"),
        ("\n1 / 0", "ZeroDivisionError: division by zero ({}/mine.py, line 2)"),
        ("raise SystemExit", "SystemExit"),
        ("slt.MethodPreset(name='a', fixed=['drwa'])", "fixed"),
        ("def (", "SyntaxError"),
        ("slt.register_method(slt.MethodPreset(name='best'))", "already registered"),
        ("slt.register_method(slt.MethodPreset(name='old'))", "reserved"),
        ("slt.register_method(slt.MethodPreset(name='a', ratio=1))", "ratio"),
    ],
)
def test_an_invalid_plugin_gives_one_error_line(tmp_path, source, cause):
    write_toy_corpus(tmp_path)
    if source:
        (tmp_path / "mine.py").write_text(
            f"import slt_fairseq as slt; {source}".replace("; \n", "\n")
        )
    options = ["--plugin", "mine.py", "--corpus", "corpus.tsv", "--lang", "en", "--workdir", "work"]
    failure = run_command([*RUN_SCRIPT, *options], tmp_path, ok=False)
    assert cause.format(tmp_path) in get_error_line(failure) and not (tmp_path / "work").exists()
