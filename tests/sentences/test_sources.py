"""Sentence source plugins, and slt sentences."""

import shutil
import sys

import pytest

from slt_fairseq import register_sentence_source
from slt_fairseq.cli.main import main
from slt_fairseq.corpus.manifest import read_manifest
from slt_fairseq.errors import SltError
from slt_fairseq.sentences import source_runner
from slt_fairseq.sentences.pairs import read_pairs
from slt_fairseq.sentences.registry import SENTENCE_SOURCES
from slt_fairseq.text.table import read_table
from tests.helpers import REPOSITORY_ROOT, SPLIT_SIZES, run_command, run_slt


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    for name in ("_entries", "_plugins"):
        monkeypatch.setattr(SENTENCE_SOURCES, name, dict(getattr(SENTENCE_SOURCES, name)))


def run_source(workdir, name="custom", seed=1):
    options = ["--source", name, "--seed", seed, "--output", workdir / "generated"]
    return main(list(map(str, ["sentences", workdir / "data", *options])))


def read_generated_pairs(workdir):
    rows = read_table(workdir / "generated/sentences.tsv", ["gloss", "text"])
    return [(row["gloss"], row["text"]) for row in rows]


def test_the_example_plugin_yields_pairs_that_pass_the_filters(workdir):
    shutil.copy(REPOSITORY_ROOT / "examples/plugins/my_sentences.py", workdir)
    options = "--plugin my_sentences.py --source my_sentences --output generated"
    result = run_command(["slt", "sentences", "data", *options.split()], workdir)
    pair_count = 2 * SPLIT_SIZES["train"]
    assert result.stdout == f"my_sentences generated {pair_count} pairs (generated/sentences.tsv)\n"
    options = ["--pairs", workdir / "generated/sentences.tsv", "--bank", workdir / "bank"]
    run_slt("pairs", workdir / "data", *options, "--output", workdir / "kept")
    assert len(read_pairs(workdir / "kept")[0]) > pair_count / 2


def test_a_source_receives_only_the_training_split_and_a_seeded_rng(workdir):
    @register_sentence_source("custom")
    def shuffle_pairs(clips, rng):
        """Shuffled training pairs.

        The description omits this line.
        """
        return [(clip.gloss, clip.text) for clip in rng.sample(clips, len(clips))]

    assert SENTENCE_SOURCES["custom"].description == "Shuffled training pairs."
    for split in ("dev", "test"):
        (workdir / f"data/{split}.tsv").unlink()
    results = []
    for seed in (1, 1, 2):
        assert run_source(workdir, seed=seed) == 0
        results.append(read_generated_pairs(workdir))
    assert results[0] == results[1] != results[2]
    expected = [(clip.gloss, clip.text) for clip in read_manifest(workdir / "data/train.tsv")]
    assert sorted(results[0]) == sorted(expected)


def test_quotation_marks_survive_the_table(workdir):
    pairs = [("SUN", '"sun, rain"'), ("FOG", '"fog ""ice"""')]
    register_sentence_source("custom")(lambda clips, rng: pairs)
    assert run_source(workdir) == 0 and read_generated_pairs(workdir) == pairs


@pytest.mark.parametrize(
    ("generate", "expected"),
    [
        (lambda clips, rng: None, "expected an iterable of pairs, got None"),
        (lambda clips, rng: "SUN", "expected an iterable of pairs, got 'SUN'"),
        (lambda clips, rng: ("AB", "ab"), "pair 1 must be two strings"),
        (lambda clips, rng: [("A", "a"), (["B"], "b")], "pair 2 must be two strings"),
        (lambda clips, rng: [("A", "a", "b")], "pair 1 must be two strings"),
        (lambda clips, rng: [("A\tB", "a")], "pair 1 contains a tab or a line break"),
        (lambda clips, rng: [("A", "a\n")], "pair 1 contains a tab or a line break"),
        (lambda clips, rng: [], "yielded no pairs for 43 training clips"),
        (lambda clips, rng: iter(lambda: ("A", "a"), None), "exceeds the limit of 100 pairs"),
        (lambda clips, rng: (c.glosses for c in clips), f"'glosses' ({__file__}, line "),
        (lambda clips: [], "takes 1 positional argument but 2 were given"),
    ],
)
def test_an_invalid_source_gives_one_error_line(workdir, capsys, monkeypatch, generate, expected):
    monkeypatch.setattr(source_runner, "MAX_PAIR_COUNT", 100)
    register_sentence_source("custom")(generate)
    assert run_source(workdir) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert message.startswith("error: sentence source custom") and expected in message
    assert not (workdir / "generated").exists()


def test_unknown_and_built_in_names_are_rejected(workdir, capsys):
    assert run_source(workdir, "typo") == run_source(workdir, "recombined") == 1
    unknown, built_in = capsys.readouterr().err.splitlines()
    assert "choose from: monolingual pairs recombined training" in unknown
    assert "run a recipe with --sentences recombined" in built_in
    with pytest.raises(SltError, match="pairs is already registered by slt_fairseq"):
        register_sentence_source("pairs")(lambda clips, rng: [])
    with pytest.raises(SltError, match="takes a name"):
        register_sentence_source(lambda clips, rng: [])


def test_the_registry_does_not_import_numpy():
    script = "import sys, slt_fairseq.sentences.registry; print('numpy' in sys.modules)"
    assert run_command([sys.executable, "-c", script]).stdout == "False\n"
