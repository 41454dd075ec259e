"""slt discover on a toy corpus, in which a frame is its sign's noisy one-hot vector."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import write_manifest
from slt_fairseq.discovery import learner
from slt_fairseq.discovery.spotter import Spotter
from slt_fairseq.discovery.summary import DiscoverySummary
from slt_fairseq.discovery.windows import WindowReader
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.signs.bank import read_signs
from slt_fairseq.signs.spotted import SPOTTED_COLUMNS
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import run_command, run_slt, write_toy_corpus

WORDS = ("cama", "silla", "mesa", "puerta", "muro", "libro", "gato", "perro")
SPLITS = ["train"] * 120 + ["dev"] * 20 + ["test"] * 4


@pytest.fixture(autouse=True)
def shorten_training(monkeypatch):
    monkeypatch.setattr(learner, "MIN_UPDATE_COUNT", 70)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A directory with data/ and dump/. The text reverses the signs, and adds articles."""
    directory, rng, rows = tmp_path_factory.mktemp("discovery"), np.random.default_rng(0), []
    for index, split in enumerate(SPLITS):
        signs = rng.choice(len(WORDS), 3, replace=False)
        classes = np.repeat([len(WORDS), *signs, len(WORDS)], rng.integers(10, 15, 5))
        frames = np.eye(len(WORDS) + 1)[classes] + rng.normal(0, 0.1, (len(classes), 9))
        np.save(directory / f"{index}.npy", frames.astype(np.float32))
        text = " ".join(f"{'la' if sign < 4 else 'el'} {WORDS[sign]}" for sign in signs[::-1])
        rows.append([index, split, " ".join(f"S{sign}" for sign in signs), text, f"{index}.npy"])
    write_table(directory / "corpus.tsv", ["id", "split", "gloss", "text", "media"], rows)
    prepare_corpus(directory, "xx")
    return directory


def prepare_corpus(directory, lang):
    data = directory / "data"
    run_slt("prepare", "--corpus", directory / "corpus.tsv", "--lang", lang, "--output", data)
    run_slt("features", data)


def copy_data(corpus, name, edit_clips):
    """Return a data directory beside data/, whose train and dev have passed `edit_clips`."""
    data = DataDirectory((corpus / "data").copy(corpus / name))
    for split in ("train", "dev"):
        write_manifest(data.get_manifest_path(split), edit_clips(data.read_clips(split)))
    return data


def test_signs_are_ordered_articles_get_none_and_a_seed_repeats(corpus, tmp_path):
    for name in ("first", "second"):
        run_slt("discover", corpus / "data", "--output", tmp_path / name, "--ignore-given", "--cpu")
    data, result = DataDirectory(corpus / "data"), DataDirectory(tmp_path / "first")
    assert result.has_discovered_glosses and not data.has_discovered_glosses
    assert result.get_store_path("train").samefile(data.get_store_path("train"))
    assert result.read_clips("test") == [replace(c, gloss="") for c in data.read_clips("test")]
    assert DiscoverySummary.load(result.path).found
    assert set(result.gloss_vocabulary.ids) == {word.upper() for word in WORDS}
    for split in ("train", "dev"):
        for clip, true_clip in zip(result.read_clips(split), data.read_clips(split), strict=True):
            assert clip.gloss.lower().split() == true_clip.text.split()[::-2]
    rows = list(read_table(result.path / "spotted.tsv", SPOTTED_COLUMNS))
    expected = [(c.id, gloss) for c in result.read_clips("train") for gloss in c.gloss.split()]
    assert [(row["id"], row["gloss"]) for row in rows] == expected
    assert all(0.5 < float(row["confidence"]) <= 1 for row in rows)
    for name in ("spotted.tsv", "lexicon.tsv", "discovery.json"):
        assert (result.path / name).read_bytes() == (tmp_path / "second" / name).read_bytes()


def test_given_glosses_are_kept_and_name_the_discovered_signs(corpus, tmp_path):
    def hide_most_glosses(clips):
        return [replace(c, gloss="") if i % 5 else c for i, c in enumerate(clips)]

    data = copy_data(corpus, "partial", hide_most_glosses)
    run_slt("discover", data.path, "--output", tmp_path)
    expected = DataDirectory(corpus / "data").read_clips("train")
    assert DataDirectory(tmp_path).read_clips("train") == expected
    spotted_ids = {row["id"] for row in read_table(tmp_path / "spotted.tsv", ["id"])}
    assert spotted_ids == {clip.id for clip in data.read_clips("train") if not clip.gloss}


def test_discovered_signs_share_the_vocabulary_of_a_boundary_table(corpus, tmp_path):
    run_slt("align", corpus / "data", "--output", tmp_path / "true_bank")
    true_signs = read_signs(tmp_path / "true_bank")
    rows = [(sign.id, sign.gloss, sign.start, sign.end) for sign in true_signs[:60]]
    table = tmp_path / "known.tsv"
    write_table(table, ["id", "gloss", "start", "end"], [*rows, ("unreadable", "S0", 0, 5)])
    data = copy_data(corpus, "unglossed", lambda clips: [replace(c, gloss="") for c in clips])
    write_table(data.path / "rejected.tsv", ["id", "reason"], [("unreadable", "no media")])
    run_slt("discover", data.path, "--output", tmp_path / "found", "--sign-boundaries", table)
    expected = DataDirectory(corpus / "data").read_clips("train")
    assert DataDirectory(tmp_path / "found").read_clips("train") == expected
    run_slt("align", tmp_path / "found", "--output", tmp_path / "bank", "--sign-boundaries", table)
    assert [s.gloss for s in read_signs(tmp_path / "bank")] == [s.gloss for s in true_signs]


def test_nothing_is_found_with_shuffled_sentences(corpus, tmp_path):
    def shuffle_texts(clips):
        texts = np.random.default_rng(0).permutation([clip.text for clip in clips]).tolist()
        return [replace(c, gloss="", text=text) for c, text in zip(clips, texts, strict=True)]

    run_slt("discover", copy_data(corpus, "shuffled", shuffle_texts).path, "--output", tmp_path)
    summary = DiscoverySummary.load(tmp_path)
    assert not summary.found and summary.p_value > 0.01
    assert not any(clip.gloss for clip in DataDirectory(tmp_path).read_clips("train"))


def test_a_small_corpus_is_not_tried_and_loads_no_torch(tmp_path):
    write_toy_corpus(tmp_path)
    prepare_corpus(tmp_path, "en")
    script = (
        "import sys; from slt_fairseq.cli.main import main; "
        "main('discover data --output out --ignore-given'.split()); "
        "assert 'torch' not in sys.modules"
    )
    run_command([sys.executable, "-c", script], tmp_path)
    summary = DiscoverySummary.load(tmp_path / "out")
    assert not summary.found and "at least 100 training clips" in summary.reason


def test_a_prepared_directory_is_not_overwritten(corpus, capsys):
    other = copy_data(corpus, "other", list)
    for output in (corpus / "data", other.path):
        assert main(["discover", str(corpus / "data"), "--output", str(output)]) == 1
        assert "choose another --output" in capsys.readouterr().err


def test_the_spotter_learns_from_rgb_frames(tmp_path):
    sizes = "--train 4 --dev 1 --test 1 --pairs 0 --monolingual 0 --video --video-size 48"
    run_slt("simulate", "--output", tmp_path, *sizes.split())
    arguments = ("--lang", "en", "--feats", "rgb", "--output", tmp_path / "data")
    run_slt("prepare", "--corpus", tmp_path / "corpus.tsv", *arguments)
    run_slt("features", tmp_path / "data", "--splits", "train")
    store = FeatureStore(DataDirectory(tmp_path / "data").get_store_path("train"))
    windows = WindowReader(store, np.arange(4), stride=2)
    spotter = Spotter(windows, seed=1, cpu=True)
    spotter.train(list(np.arange(4)[:, None]), unit_count=4, update_count=25)
    outputs = spotter.iterate_outputs(windows)
    assert [probabilities[:, :4].mean(0).argmax() for probabilities, _ in outputs] == [0, 1, 2, 3]
