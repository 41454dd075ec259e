"""The package's public names, and `run_recipe`. docs/python.md is run by test_docs.py."""

import pytest

import slt_fairseq as slt
from tests.helpers import run_slt, write_toy_corpus


def test_dir_lists_the_public_names():
    names = {"run_recipe", "load_workdir", "Translator", "compute_scores", "SltError"}
    assert names < set(dir(slt))
    assert all(getattr(slt, name).__doc__ for name in slt.__all__)


def test_run_recipe_prints_only_if_verbose(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    write_toy_corpus(tmp_path)
    run_slt("init", "custom", "my recipe")
    capfd.readouterr()
    options = {"corpus": "corpus.tsv", "lang": "en", "stop_stage": 2, "mirrored": False}
    result = slt.run_recipe("my recipe", method=["baseline", "best"], **options)
    assert len(result.corpus["train"]) == 43 and capfd.readouterr() == ("", "")
    slt.run_recipe(tmp_path / "my recipe", verbose=True, **options)
    assert "dump/imported: up to date" in capfd.readouterr().out


@pytest.mark.parametrize(
    ("recipe", "options", "cause"),
    [
        ("costum", {}, "choose from: csl_daily custom demo"),
        ("demo", {}, "needs workdir"),
        ("demo", {"workdir": "work", "sead": 2}, "did you mean --seed"),
        ("demo", {"workdir": "work", "help": True}, "unknown option --help"),
        ("demo", {"workdir": "work", "corpus": "."}, "^the demo makes its own corpus"),
    ],
)
def test_run_recipe_raises_the_cause(tmp_path, monkeypatch, recipe, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(slt.SltError, match=cause):
        slt.run_recipe(recipe, **options)
