"""Media with the same content in two splits."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus import duplicates
from slt_fairseq.corpus.catalog import read_corpus
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.errors import SltError
from slt_fairseq.features.duplicates import find_duplicate_clips
from slt_fairseq.report.copies import describe_copies, describe_experiment_copies
from slt_fairseq.report.scoring import score_hypotheses
from slt_fairseq.text.table import write_table
from tests.helpers import run_slt

TABLE = Path("corpus.tsv")


@pytest.fixture(autouse=True)
def arrays(tmp_path, monkeypatch):
    """c0.npy to c19.npy, all of one size, and a copy of each."""
    monkeypatch.chdir(tmp_path)
    for index in range(20):
        np.save(f"c{index}.npy", np.random.default_rng(index).random((100, 2), np.float32))
        shutil.copy(f"c{index}.npy", f"copy{index}.npy")


def read_rows(columns, rows, media=None, **options):
    write_table(TABLE, columns.split(), rows)
    return read_corpus(TABLE, "custom", ReaderOptions(**options), media)


def test_only_candidates_with_equal_samples_are_read_whole(monkeypatch):
    content = bytes(10 * duplicates.SAMPLE_BYTES)
    files = {"a": content, "b": content, "tail": content[1:] + b"x", "short": content[1:]}
    files |= {"other": b"x" * len(content), "empty": b"", "empty2": b""}
    for name, value in files.items():
        Path(name).write_bytes(value)
    Path("link").symlink_to("other")
    hashed, compute_sha256 = [], duplicates.compute_sha256
    monkeypatch.setattr(
        duplicates, "compute_sha256", lambda p: hashed.append(p.name) or compute_sha256(p)
    )
    assert duplicates.find_duplicate_media([*files, "link", "missing", ""]) == {"a": "a", "b": "a"}
    assert hashed == ["a", "b", "tail"]


def test_frame_directories_are_compared_by_their_frames():
    for name, frames in {"a": "xyz", "b": "xyz", "c": "zyx"}.items():
        Path(name).mkdir()
        for index, frame in enumerate(frames):
            Path(name, f"{name}{index}.png").write_text(frame)
    assert duplicates.find_duplicate_media("abc") == {"a": "a", "b": "a"}


@pytest.mark.parametrize("options", [{}, {"split_by": "signer"}, {"media": Path()}])
@pytest.mark.parametrize("seed", range(3))
def test_a_drawn_split_keeps_copies_in_one_split(options, seed):
    suffix = ".avi" if "media" in options else ".npy"
    rows = [(f"{s}{n}{suffix}", f"{s}{n}", f"text {n}") for s in ("c", "copy") for n in range(20)]
    corpus = read_rows("media signer text", rows, seed=seed, **options)
    assert [len(clips) for clips in corpus.splits.values()] == [32, 4, 4]
    assert [len({clip.text for clip in clips}) for clips in corpus.splits.values()] == [16, 2, 2]


@pytest.mark.parametrize(("start", "end"), [("", ""), (0.1, 2.1)])
def test_a_copy_in_two_splits_of_a_table_is_rejected(start, end):
    rows = [("c0.npy", "train", 0, 2, "a"), ("copy0.npy", "test", start, end, "b")]
    message = r"line 3: .*copy0.npy is in test here and in train at .*line 2, at overlapping .*c0"
    with pytest.raises(SltError, match=message):
        read_rows("media split start end text", rows)


def test_recordings_in_two_splits_are_named():
    rows = [
        ("c0.npy", "train", 0, 2, "", "a"),
        ("copy0.npy", "test", 2, 4, "", "b"),
        ("c1.npy", "train", 0, 2, "Talk", "c"),
        ("c2.npy", "dev", 0, 2, "talk", "d"),
        ("c3.npy", "dev", 0, 2, "other", "e"),
    ]
    corpus = read_rows("media split start end video text", rows)
    assert corpus.notes == ["Source videos with segments in more than one split: 2 (Talk, c0.npy)."]
    assert not any("Ignored" in remark for remark in corpus.log_messages)


def test_one_sentence_at_one_time_of_a_recording_is_rejected_in_any_encoding():
    rows = [("c0.npy", "train", 0, 2, "talk", "Hi."), ("c1.npy", "test", 0.1, 2.1, "talk", "hi")]
    with pytest.raises(SltError, match=r"at overlapping times.* video 'talk'"):
        read_rows("media split start end video text", rows)
    by_two_signers = [(*row, signer) for row, signer in zip(rows, "AB", strict=True)]
    by_two_signers.append(("c2.npy", "dev", 0, 2, "other", "bye", "A"))
    assert len(read_rows("media split start end video text signer", by_two_signers).clips) == 3


def test_equal_features_in_a_drawn_split_are_scored_without_and_not_refused(capsys):
    for index in range(20):
        np.save(f"copy{index}.npy", np.load(f"c{index}.npy").astype(np.float64))
    rows = [(f"{name}{index}.npy", "a") for name in ("c", "copy") for index in range(20)]
    write_table(TABLE, ["media", "text"], rows)
    run_slt("prepare", "--corpus", TABLE, "--lang=en", "--output=data")
    run_slt("features", "data")
    assert "test holds copies of training clips, and is also scored" in capsys.readouterr().out


def test_equal_features_in_two_splits_of_a_table_are_rejected(capsys):
    np.save("wide.npy", np.load("c0.npy").astype(np.float64))
    rows = [("c0.npy", "train", "a"), ("c1.npy", "dev", "b"), ("wide.npy", "test", "a")]
    write_table(TABLE, ["media", "split", "text"], rows)
    run_slt("prepare", "--corpus", TABLE, "--lang=en", "--output=data")
    assert main(["features", "data"]) == 1
    assert "exactly the features of a clip in train: wide;" in capsys.readouterr().err


def test_a_published_split_is_scored_with_and_without_its_copies():
    sentences = ["rain in the north today", "sun in the south tomorrow", "fog in the west tonight"]
    for split, indices in {"train": [0], "dev": [1], "test": [0, 2]}.items():
        records = [
            {"name": f"{split}{n}", "text": sentences[n], "sign": np.load(f"c{n}.npy")}
            for n in indices
        ]
        Path(f"features.{split}").write_bytes(pickle.dumps(records))
        hypotheses = [(record["name"], sentences[0]) for record in records]
        write_table(Path("exp", split, "hyp.tsv"), ["id", "text"], hypotheses)
    run_slt("prepare", "--corpus=features.train", "--lang=en", "--output=data")
    run_slt("features", "data")
    data = DataDirectory("data")
    assert [clip.id for clip in data.read_clips("test")] == ["test0", "test2"]
    copies, scores = describe_experiment_copies(data, Path("exp"))
    assert copies.endswith("are included in the table: 1 (test0).")
    assert scores.startswith("This model on test without the copies (1 of 2 clips): BLEU-4 ")
    assert scores.endswith("ROUGE-L 40.00, WER 60.00.")
    hypotheses = [("test0", "wrong"), ("test2", sentences[2])]
    write_table(Path("best/test/hyp.tsv"), ["id", "text"], hypotheses)
    _, variants = score_hypotheses(data, Path("best"), "test")
    _, scores = describe_copies(data, "test", {"best": variants})
    assert scores.endswith("BLEU-4 100.00, chrF 100.00, ROUGE-L 100.00, WER 0.00.")


def test_overlapping_segments_of_copies_in_a_published_split_are_listed():
    for name, content in {"a": b"same", "b": b"same", "c": b"else"}.items():
        Path(f"{name}.pose").write_bytes(content)
    columns = ["id", "signs_file", "signs_offset", "signs_length", "translation"]
    splits = {"train": [("a", 0)], "val": [("c", 0)], "test": [("b", 5), ("b", 20)]}
    for split, segments in splits.items():
        rows = [(f"{name}{start}", f"{name}.pose", start, 10, "hi") for name, start in segments]
        write_table(Path(f"signs.{split}.tsv"), columns, rows)
    run_slt("prepare", "--corpus=signs.train.tsv", "--lang=en", "--output=data")
    assert json.loads(Path("data/corpus.json").read_text())["splits"]["test"]["clips"] == 2
    assert find_duplicate_clips(DataDirectory("data"), "test") == ["b5"]
