"""A finished recipe directory of release 0.1.0, with its own run.sh and configuration file."""

import re
import tarfile

import pytest

from slt_fairseq import load_workdir
from slt_fairseq.workdir.experiment import ExperimentSettings
from tests.helpers import REPOSITORY_ROOT, run_command

RECIPE_COMMAND = ["bash", "recipe/run.sh", "--corpus", "corpus/corpus.tsv", "--config", "small.sh"]


@pytest.fixture
def recipe_directory(tmp_path):
    with tarfile.open(REPOSITORY_ROOT / "tests/samples/v2/recipe.tar.xz") as archive:
        archive.extractall(tmp_path)
    return tmp_path / "recipe"


def read_results(directory):
    paths = [*directory.glob("exp/*/*/*.pt"), *directory.glob("exp/*/*/hyp.tsv")]
    return {path: path.read_bytes() for path in paths}


def test_a_rerun_migrates_the_workdir_without_training_or_decoding(recipe_directory):
    expected = read_results(recipe_directory)
    output = run_command(RECIPE_COMMAND, recipe_directory.parent).stdout
    assert not re.search(r"^  exp/\S+: (?!up to date)", output, re.M)
    assert len(expected) == 11 and read_results(recipe_directory) == expected

    best = ExperimentSettings.load(recipe_directory / "exp/best")
    assert (best.method, best.seed, best.model) == ("best", 1, "transformer")
    assert best.sources == ("recombined",)
    assert (
        ExperimentSettings.load(recipe_directory / best.parents["recognizer"]).task == "recognition"
    )
    assert ": running" not in run_command(RECIPE_COMMAND, recipe_directory.parent).stdout


def test_load_workdir_writes_no_file(recipe_directory):
    paths = set(recipe_directory.rglob("*"))
    assert load_workdir(recipe_directory)["baseline"].settings.method == "baseline"
    assert set(recipe_directory.rglob("*")) == paths
