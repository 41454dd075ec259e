"""Corpora that a plugin registers, and the schemas of the data directory."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq import Clip, CorpusSpec, ScoringConventions, SltError, register_corpus
from slt_fairseq.corpus.catalog import CORPORA, detect_feature_kind, is_custom_table, read_corpus
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.corpus.summary import read_summary
from slt_fairseq.metrics.scorer import Scorer
from slt_fairseq.workdir.step_inputs import StepInput
from tests.helpers import REPOSITORY_ROOT, SPLIT_SIZES, run_slt, write_toy_corpus
from tests.miniatures import write_example_corpus

CLIPS = [Clip(id=f"c{n}", text=f"sentence {n}", media=f"c{n}.npy") for n in range(20)]
CLIPS_BY_SPLIT = {"train": CLIPS[:16], "val": CLIPS[16:18], "test": CLIPS[18:]}


@pytest.fixture(autouse=True)
def isolate_registry(monkeypatch):
    monkeypatch.setattr(CORPORA, "_entries", dict(CORPORA._entries))
    monkeypatch.setattr(CORPORA, "_plugins", dict(CORPORA._plugins))


@pytest.fixture
def root(tmp_path):
    """A directory with the media of `CLIPS`."""
    (tmp_path / "corpus").mkdir()
    for n, clip in enumerate(CLIPS):
        np.save(tmp_path / "corpus" / clip.media, np.full((4, 2), n))
    return tmp_path / "corpus"


def read_plugin_corpus(root, result, media=None, **options):
    register_corpus("mine", CorpusSpec(lambda _: result))
    return read_corpus(root, "mine", ReaderOptions(**options), media)


def prepare_plugin_corpus(root, output, **fields):
    register_corpus("mine", CorpusSpec(lambda _: CLIPS_BY_SPLIT, lang="en", **fields))
    run_slt("prepare", "--name", "mine", "--corpus", root, "--output", output)


def test_the_example_gives_the_manifests_of_the_equivalent_table(tmp_path):
    write_toy_corpus(tmp_path / "table")
    table = tmp_path / "table/corpus.tsv"
    run_slt("prepare", "--corpus", table, "--lang", "en", "--output", tmp_path / "expected")
    write_example_corpus(tmp_path / "corpus")
    shutil.copy(REPOSITORY_ROOT / "examples/plugins/my_corpus.py", tmp_path)
    script = "import sys; from slt_fairseq.cli.main import main; sys.exit(main())"
    arguments = "--plugin my_corpus.py prepare --name my_corpus --corpus corpus --output data"
    subprocess.run([sys.executable, "-c", script, *arguments.split()], cwd=tmp_path, check=True)
    data = DataDirectory(tmp_path / "data")
    assert (data.corpus, data.lang, data.feats) == ("my_corpus", "en", "imported")
    for split in SPLIT_SIZES:
        expected = (tmp_path / f"expected/{split}.tsv").read_text().replace("/table/", "/corpus/")
        assert data.get_manifest_path(split).read_text() == expected
    assert "conventions" not in (tmp_path / "expected/config.yaml").read_text()


def test_the_catalog_loads_no_numpy_and_built_in_names_load_no_plugins():
    script = (
        "import sys; from slt_fairseq.corpus.catalog import CORPORA;"
        "assert not CORPORA.get_entry('lsat').has_glosses and not CORPORA.get_plugin('custom');"
        "assert not {'numpy', 'h5py', 'pydantic', 'importlib.metadata'} & sys.modules.keys()"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_clips_are_cleaned_and_rejected(root):
    train = [
        Clip(id=7, text=" su\u0308d\t wind ", signer=None, media=Path("c0.npy"), end=np.float32(2)),
        replace(CLIPS[1], text=" "),
        replace(CLIPS[2], media="absent.npy"),
    ]
    corpus = read_plugin_corpus(root, {**CLIPS_BY_SPLIT, "train": iter(train)})
    assert corpus.splits["train"] == [Clip("7", "", "", "süd wind", str(root / "c0.npy"), None, 2)]
    assert [clip.reason for clip in corpus.rejected] == ["no translation", "no media file"]
    assert len(corpus.splits["dev"]) == 2 and not is_custom_table(root, "mine")


@pytest.mark.parametrize("split_by", ["", "signer"])
def test_a_missing_split_is_drawn_as_for_a_table(root, split_by):
    shutil.copy(root / "c0.npy", root / "c1.npy")
    clips = [replace(clip, signer=f"s{n // 2}") for n, clip in enumerate(CLIPS)]
    rows = [f"{clip.id},{clip.signer},{clip.text},{clip.media}" for clip in clips]
    (root / "t.csv").write_text("\n".join(["id,signer,text,media", *rows]))
    expected = read_corpus(root / "t.csv", "custom", ReaderOptions(split_by=split_by, seed=3))
    corpus = read_plugin_corpus(root, clips, split_by=split_by, seed=3)
    assert corpus.splits == expected.splits and corpus.is_drawn


def test_media_are_looked_up_by_id(root, tmp_path):
    clips = [replace(clip, media="") for clip in CLIPS]
    corpus = read_plugin_corpus(tmp_path, clips, media=root)
    assert {clip.media for clip in corpus.clips} == {str(root / clip.media) for clip in CLIPS}
    assert detect_feature_kind(tmp_path, "mine", root) == "imported"
    assert detect_feature_kind(tmp_path, "mine") == "pose"


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "returned NoneType; its function must return a list of Clip"),
        ("clips", "returned str; its function"),
        ([], "returned no clips"),
        ({"c0": CLIPS[0]}, "key 'c0'; its keys must be splits"),
        ({"train": CLIPS[0]}, "returned Clip for train"),
        ([CLIPS[0], {"id": "a"}], r"clips\[1\]: expected a slt_fairseq.Clip, got dict"),
        ([Clip("a", gloss=["A"])], "gloss must be a string, got list"),
        ([Clip("a", start="1")], "start must be None or seconds"),
        ([Clip("a", start=2, end=1)], "end=1 must be after start=2"),
        ({"train": [Clip("")]}, "the id is empty"),
        ({"train": CLIPS, "dev": CLIPS[:1]}, "the id c0 is in both train and dev"),
        ({"train": CLIPS, "dev": [replace(CLIPS[0], id="x")]}, r"dev\[0\]: .*c0.npy is in dev"),
        ({"train": [Clip("a", text="b", media="absent.mp4")]}, "no clip has usable media"),
        (CLIPS[:2], "needs 3 groups of clips.*return the clips by split"),
    ],
)
def test_invalid_results_raise_one_error(root, result, message):
    with pytest.raises(SltError, match=message):
        read_plugin_corpus(root, result)


def test_an_exception_names_the_line_of_the_plugin(root):
    with pytest.raises(SltError, match=r"mine cannot read .*KeyError: 'id' \(.*plugins.py, line"):
        read_plugin_corpus(root, {"train": (Clip(record["id"]) for record in [{}])})


@pytest.mark.parametrize(
    "fields",
    [{"read": CLIPS}, {"fps": 0}, {"published": {"val": 1}}, {"conventions": {}}, {"lang": None}],
)
def test_an_invalid_spec_names_the_field(fields):
    with pytest.raises(SltError, match=f"CorpusSpec.{next(iter(fields))} must be"):
        CorpusSpec(**{"read": list, **fields})


@pytest.mark.parametrize("rules", [[("(", "")], ("AB", "C"), [("A", str.lower)], None])
def test_invalid_gloss_rules_are_rejected(rules):
    with pytest.raises(SltError, match="gloss_rules must be"):
        ScoringConventions(rules)


def test_metadata_and_conventions_are_used_without_the_plugin(root, tmp_path):
    conventions = ScoringConventions([(r"\d", "")], both_dot_forms=True)
    prepare_plugin_corpus(
        root, tmp_path / "data", fps=50, published={"dev": 3}, conventions=conventions
    )
    del CORPORA._entries["mine"]
    data = DataDirectory(tmp_path / "data")
    assert (data.footage.fps, data.conventions) == (50, conventions)
    assert read_summary(data.path)["splits"]["dev"]["published"] == 3
    scores = Scorer.from_data(data, [], glosses=True).compute_scores(["RAIN1"], ["RAIN2"])
    assert scores["wer"] == 0 and scores["signatures"]["wer"].endswith("|cleanup:mine")


@pytest.mark.parametrize("workdir_name", ["../work", "work", "."])
@pytest.mark.parametrize(
    "changed_name", ["labels.json", "labels/a.txt", "labels/new.txt", "c3.npy"]
)
def test_corpus_files_are_watched_and_outputs_are_not(root, workdir_name, changed_name):
    workdir = (root / workdir_name).resolve()
    outputs = [workdir / name for name in ("run.log", "data/step.json", "exp/baseline/log.txt")]
    for path in (root / "labels.json", root / "labels/a.txt", *outputs):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    prepare_plugin_corpus(root, workdir / "data")
    digest = StepInput.from_path("listed", "data/sources.txt", workdir).digest
    for path in outputs:
        path.write_text("changed")
    assert StepInput.from_path("listed", "data/sources.txt", workdir).digest == digest
    (root / changed_name).write_text("changed")
    assert StepInput.from_path("listed", "data/sources.txt", workdir).digest != digest


@pytest.mark.parametrize(
    ("name", "old", "new", "field"),
    [
        ("config.yaml", "lang:", "language:", "lang"),
        ("config.yaml", "mirrored: false", "mirrored: maybe", "footage.mirrored"),
        ("corpus.json", '"word"', '"letter"', "unit"),
    ],
)
def test_an_invalid_stored_field_is_named(root, tmp_path, name, old, new, field):
    prepare_plugin_corpus(root, tmp_path / "data")
    path = tmp_path / "data" / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(SltError, match=f"{name} has an invalid {field}: "):
        read_summary(DataDirectory(path.parent).path)
