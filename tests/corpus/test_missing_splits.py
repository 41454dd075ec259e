"""Corpora that are published without a dev or a test split."""

import pickle

import numpy as np
import pytest

from slt_fairseq.corpus.catalog import check_splits_usable, read_corpus
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.errors import SltError
from slt_fairseq.text.table import write_table


def list_ids(split):
    """Return How2Sign ids: two sentences from each source video."""
    video_count = 20 if split == "train" else 1
    return [f"-{split}{video}_{n}-5-rgb_front" for video in range(video_count) for n in range(2)]


def write_features(directory, splits):
    directory.mkdir(exist_ok=True)
    for index, name in enumerate(name for split in splits for name in list_ids(split)):
        np.save(directory / f"{name}.npy", np.full((2, 2), index))


def write_pickles(directory, splits):
    for split in splits:
        records = [{"name": name, "text": "a", "sign": np.ones((2, 2))} for name in list_ids(split)]
        (directory / f"labels.{split}").write_bytes(pickle.dumps(records))
    return directory


def write_sign_to_text(directory, splits):
    write_features(directory, splits)
    for split in splits:
        rows = ([name, f"{name}.npy", "a"] for name in list_ids(split))
        write_table(directory / f"i3d.{split}.tsv", ["id", "signs_file", "translation"], rows)
    return directory


def write_slt_datasets(directory, splits):
    write_features(directory / "poses", splits)
    (directory / "metadata.json").write_text("{}")
    rows = ([name, "a", split] for split in splits for name in list_ids(split))
    write_table(directory / "annotations.csv", ["id", "text", "split"], rows)
    return directory


def write_own_table(directory, splits):
    write_features(directory, splits)
    rows = ([f"{name}.npy", "a", split] for split in splits for name in list_ids(split))
    write_table(directory / "corpus.tsv", ["media", "text", "split"], rows)
    return directory / "corpus.tsv"


def read_ids(path, seed=1):
    corpus = read_corpus(path, "custom", ReaderOptions("imported", seed=seed))
    return corpus, {split: [clip.id for clip in clips] for split, clips in corpus.splits.items()}


@pytest.mark.parametrize(
    ("write_corpus", "missing_splits"),
    [
        *(
            (write_corpus, missing_splits)
            for write_corpus in (write_pickles, write_sign_to_text, write_slt_datasets)
            for missing_splits in (["dev"], ["test"], ["dev", "test"])
        ),
        (write_own_table, ["dev"]),
    ],
)
def test_missing_splits_are_drawn_from_train(tmp_path, write_corpus, missing_splits):
    given_splits = [split for split in ("dev", "test") if split not in missing_splits]
    path = write_corpus(tmp_path, ["train", *given_splits])
    corpus, ids = read_ids(path)
    assert all(ids[split] == list_ids(split) for split in given_splits)
    assert all(len(ids[split]) == 4 for split in missing_splits)
    drawn_ids = [name for split in ("train", *missing_splits) for name in ids[split]]
    assert sorted(drawn_ids) == sorted(list_ids("train"))
    assert len({(name.split("_")[0], split) for split in ids for name in ids[split]}) == (
        len(corpus.clips) / 2
    )
    assert f"has no {' or '.join(missing_splits)} split" in " ".join(corpus.notes)
    assert read_ids(path)[1] == ids != read_ids(path, seed=2)[1]


def test_a_dev_file_that_appears_is_used(tmp_path):
    corpus, _ = read_ids(write_pickles(tmp_path, ["train", "test"]))
    assert {tmp_path / "labels.dev", tmp_path / "labels.val"} <= set(corpus.watched_paths)
    corpus, ids = read_ids(write_pickles(tmp_path, ["val"]))
    assert (ids["train"], ids["dev"], corpus.notes) == (list_ids("train"), list_ids("val"), [])


def test_train_is_required_and_must_be_divisible(tmp_path):
    with pytest.raises(SltError, match="has no train file"):
        read_ids(write_pickles(tmp_path, ["test"]))
    (tmp_path / "labels.test").rename(tmp_path / "labels.train")
    with pytest.raises(SltError, match="the dev split is empty"):
        check_splits_usable(read_ids(tmp_path)[0], tmp_path, "imported")
