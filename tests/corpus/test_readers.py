import csv
import os
import pickle
import random
import shutil
from collections import Counter

import h5py
import numpy as np
import pytest

from slt_fairseq.corpus.catalog import read_corpus
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.corpus.readers import csl_daily, gsl, lsat, phoenix14t
from slt_fairseq.corpus.readers.splits import draw_splits
from slt_fairseq.errors import SltError
from tests import miniatures

POSE, GLOSS = ReaderOptions(), ReaderOptions(feats="gloss")
RELEASE = "PHOENIX-2014-T-release-v3/PHOENIX-2014-T"
FRAMES = f"{RELEASE}/features/fullFrame-210x260px"
READERS = {"phoenix14t": phoenix14t, "csl_daily": csl_daily, "gsl": gsl, "lsat": lsat}


def write_miniature(name, root, frames=lambda n: np.zeros((2, 4, 4, 3), np.uint8)):
    return (
        miniatures.write_lsat(root)
        if name == "lsat"
        else getattr(miniatures, f"write_{name}")(root, frames)
    )


@pytest.fixture
def root(tmp_path):
    return tmp_path / "home/me/data/my download"


def count_clips(corpus):
    return [len(clips) for clips in corpus.splits.values()]


def list_clips(corpus):
    return [clip for split in corpus.splits.values() for clip in split]


def list_pairs(corpus):
    return [(clip.gloss, clip.text) for clip in list_clips(corpus)]


def list_rejections(corpus):
    return [(rejected.split, rejected.reason) for rejected in corpus.rejected]


def replace_in_file(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("name", "directory"),
    [
        *(("phoenix14t", f) for f in ("..", RELEASE, f"{RELEASE}/annotations/manual")),
        *(("phoenix14t", f) for f in (FRAMES, f"{FRAMES}/train")),
        *(("csl_daily", f) for f in ("../..", "sentence_label", "sentence/frames_512x512")),
        *(("gsl", f) for f in ("../..", "GSL_continuous", "GSL_split/GSL_continuous")),
        ("lsat", "../.."),
    ],
)
def test_directories_above_and_below_the_root_read_alike(root, monkeypatch, name, directory):
    expected = READERS[name].read_corpus(write_miniature(name, root), POSE)
    monkeypatch.chdir(root)
    assert READERS[name].read_corpus(type(root)(directory), POSE) == expected
    assert all(path.is_absolute() and path.is_file() for path in expected.sources)


@pytest.mark.parametrize("name", READERS)
def test_wrong_paths_and_splits_are_named(root, name):
    read = READERS[name].read_corpus
    with pytest.raises(SltError, match="my download does not exist"):
        read(root, POSE)
    root.mkdir(parents=True)
    with pytest.raises(SltError, match=r"found no \S+\.(csv|txt) in or near .*my download"):
        read(root, POSE)
    with pytest.raises(SltError, match=r"no --split_by signer; use (official|si or sd|video)$"):
        read(root, ReaderOptions(split_by="signer"))
    write_miniature(name, root / "a"), write_miniature(name, root / "b")
    with pytest.raises(SltError, match="one of the copies"):
        read(root, POSE)


@pytest.mark.parametrize(
    ("name", "archive", "hint"),
    [
        ("phoenix14t", "phoenix-2014-T.v3.tar.gz", "fullFrame.*unpack .*v3.tar.gz first"),
        ("csl_daily", "csl-daily-frames-512x512.tar.gz_00", r"frames_512.*cat .*gz_\* \| tar xz"),
        ("gsl", "kep3.zip", "sentences0000.*unpack .*kep3.zip first"),
    ],
)
def test_missing_media_are_an_error_unless_unneeded(root, name, archive, hint):
    write_miniature(name, root / "x", None)
    (root / "x" / archive).touch()
    with pytest.raises(SltError, match=f"no clip has media: .*{hint}.*--feats gloss"):
        READERS[name].read_corpus(root, POSE)
    for options in (GLOSS, ReaderOptions(has_external_media=True)):
        assert {clip.media for clip in list_clips(READERS[name].read_corpus(root, options))} == {""}


def test_phoenix(root):
    corpus = phoenix14t.read_corpus(write_miniature("phoenix14t", root), POSE)
    assert count_clips(corpus) == [6, 2, 2] and list_pairs(corpus) == miniatures.GERMAN_PAIRS
    first = corpus.splits["dev"][0]
    assert (first.signer, first.media) == ("Signer01", f"{root}/{FRAMES}/dev/{first.id}")
    name = "30February_2031_Monday_heute-10"
    assert corpus.rejected == [(name, "train", "no frames", f"{root}/{FRAMES}/train/{name}")]

    for image in (root / FRAMES).glob("train/*-0/*.png"):  # which leaves the stray file
        image.unlink()
    assert count_clips(phoenix14t.read_corpus(root, POSE)) == [5, 2, 2]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("heute-8|", "heute-0|", "line 2: .*heute-0 is in both train and test; see .*line 2"),
        ("heute-9|", "heute-8|", "line 3: .*heute-8 is used twice"),
        ("heute-8|", "heute-8/../../x|", "line 2: .* is not the name of a clip"),
        ("\n30February", "\n/30February", "line 2: .* is not the name of a clip"),
        ("|-1|-1", "", "line 2: 5 cells"),
    ],
)
def test_invalid_lists_are_rejected(root, old, new, cause):
    write_miniature("phoenix14t", root)
    replace_in_file(root / RELEASE / "annotations/manual/PHOENIX-2014-T.test.corpus.csv", old, new)
    with pytest.raises(SltError, match=cause):
        phoenix14t.read_corpus(root, POSE)


def test_an_official_split_is_kept_if_its_files_are_links_to_one(root):
    first, *others = (write_miniature("phoenix14t", root) / FRAMES).glob("*/*")
    for directory in others:
        shutil.rmtree(directory)
        directory.symlink_to(first)
    corpus = read_corpus(root, "phoenix14t", POSE)
    assert count_clips(corpus) == [6, 2, 2] and not corpus.notes


def test_real_phoenix(real_data):
    corpus = phoenix14t.read_corpus(real_data / "phoenix14t", GLOSS)
    assert count_clips(corpus) == [7096, 519, 642] and not corpus.rejected
    assert len({gloss for clip in corpus.splits["train"] for gloss in clip.gloss.split()}) == 1085


def test_csl_daily_from_each_annotation_file(root):
    labels = write_miniature("csl_daily", root) / "sentence_label"
    shutil.copy(labels / "csl2020ct_v2.pkl", labels / "csl2020ct_v1.pkl")
    for name in ("csl2020ct_v2.pkl", "csl2020ct_v1.pkl", "video_map.txt"):
        corpus = csl_daily.read_corpus(root, POSE)
        assert count_clips(corpus) == [6, 2, 2] and list_pairs(corpus) == miniatures.CHINESE_PAIRS
        assert [clip.signer for clip in corpus.splits["dev"]] == ["P0000", "P0001"]
        assert [rejected[:3] for rejected in corpus.rejected] == [
            ("S000005_P0004_T00", "train", f"not in {name}"),
            ("S000030_P0000_T00", "train", "no translation"),
            ("S000007_P0003_T00", "", "not in split_1.txt"),
        ]
        assert f"{name}: neither" in corpus.notes[0]
        assert ("train", "no glosses") in list_rejections(csl_daily.read_corpus(root, GLOSS))
        (labels / name).unlink()


@pytest.mark.parametrize(
    ("dev", "test", "revision"), [(17304, 19288, "original"), (17255, 19239, "corrected")]
)
def test_csl_daily_names_its_revision(root, dev, test, revision):
    miniatures.write_lines(root / "split_1.txt", ["a|dev", "b|test"])
    lines = [f"0|a|9|水|{'水 ' * dev}||", f"1|b|9|茶|{'茶' * test}||"]
    miniatures.write_lines(root / "video_map.txt", lines)
    assert f"the {revision} revision" in csl_daily.read_corpus(root, GLOSS).notes[0]


def test_csl_daily_refuses_another_pickle(root):
    (write_miniature("csl_daily", root) / "sentence_label/csl2020ct_v2.pkl").write_bytes(
        pickle.dumps([1])
    )
    with pytest.raises(SltError, match="is not CSL-Daily's annotation file"):
        csl_daily.read_corpus(root, POSE)


@pytest.mark.parametrize(
    "layout",
    ["sentence_frames-512x512/{}", "sentence/{}", "sentence/images/{}", "sentence-crop/{}.mp4"],
)
def test_csl_daily_frame_roots(root, layout):
    for directory in list(
        (write_miniature("csl_daily", root) / "sentence/frames_512x512").iterdir()
    ):
        target = root / layout.format(directory.name)
        target.parent.mkdir(exist_ok=True)
        (directory / "000000.jpg" if target.suffix else directory).rename(target)
        shutil.rmtree(directory, ignore_errors=True)
    actual = list_clips(csl_daily.read_corpus(root, POSE))
    assert len(actual) == 10 and all(c.media == str(root / layout.format(c.id)) for c in actual)


def test_gsl(root):
    si = gsl.read_corpus(write_miniature("gsl", root), POSE)
    assert count_clips(si) == [6, 2, 2] and list_pairs(si) == miniatures.GREEK_PAIRS
    assert list_rejections(si) == [("train", "no translation"), ("", "in no SI list")]
    clip = si.splits["test"][0]
    assert (clip.id, clip.signer) == ("kep2_signer3_rep3_sentences/sentences0008", "signer3")
    assert clip.media == f"{root}/GSL_continuous/{clip.id}"

    sd = gsl.read_corpus(root, ReaderOptions(split_by="SD"))
    assert count_clips(sd) == [6, 2, 2] and sd.splits["test"] == si.splits["train"][:2]
    assert list_rejections(sd) == [("train", "no translation"), ("train", "no frames")]
    assert (si.published["dev"], sd.published["dev"]) == (588, 1063)


@pytest.mark.parametrize("layout", ["{key}", "{scenario}/{key}", "GSL_continuous/{scenario}/{key}"])
def test_gsl_frame_layouts(root, layout):
    for directory in list((write_miniature("gsl", root) / "GSL_continuous").iterdir()):
        os.renames(
            directory,
            root / layout.format(key=directory.name, scenario=directory.name.split("_")[0]),
        )
    os.renames(root / "merged_continuous.csv", root / "supplementary/merged_continuous.csv")
    assert list_pairs(gsl.read_corpus(root, POSE)) == miniatures.GREEK_PAIRS


@pytest.mark.parametrize("broken", ['|"θέλετε\nτσάι"|', "|θέλετε τσάι\n|", "|θέλετε τσάι|ΕΣΥ\n"])
def test_gsl_rows_break_anywhere(root, broken):
    replace_in_file(
        write_miniature("gsl", root, None) / "merged_continuous.csv", "|θέλετε τσάι|", broken
    )
    replace_in_file(root / "GSL_split/GSL_continuous/gsl_split_SI_test.csv", "ΤΣΑΙ", "ΤΣΑΙ;")
    assert list_pairs(gsl.read_corpus(root, GLOSS)) == miniatures.GREEK_PAIRS


def test_gsl_rejects_missing_and_ambiguous_translations(root):
    table = write_miniature("gsl", root, None) / "merged_continuous.csv"
    replace_in_file(
        table,
        "kep2_signer3_rep3_sentences/sentences0009",
        "kep2_signer3_rep3_sentences/sentences0008",
    )
    assert list_rejections(gsl.read_corpus(root, GLOSS))[1:3] == [
        ("test", "two translations"),
        ("test", "not in merged_continuous.csv"),
    ]
    replace_in_file(table, "sentences0001", "sentence one")
    with pytest.raises(SltError, match="line 1: this row, or the next, is not key"):
        gsl.read_corpus(root, GLOSS)


@pytest.mark.parametrize(
    ("split_by", "counts"), [("si", [8821, 588, 881]), ("sd", [8189, 1063, 1043])]
)
def test_real_gsl(real_data, split_by, counts):
    corpus = gsl.read_corpus(real_data / "gsl", ReaderOptions(feats="gloss", split_by=split_by))
    rejected_counts = Counter(
        split for split, reason in list_rejections(corpus) if reason == "no translation"
    )
    assert rejected_counts.total() == 12
    assert [len(clips) + rejected_counts[split] for split, clips in corpus.splits.items()] == counts
    assert len({clip.text for clip in list_clips(corpus)}) == 286


def test_lsat_chooses_the_person_who_signs(root):
    corpus = lsat.read_corpus(write_miniature("lsat", root), POSE)
    assert count_clips(corpus) == [8, 2, 2]
    assert {clip.text for clip in list_clips(corpus)} == {
        text.strip() for text in miniatures.SPANISH_SENTENCES
    }
    assert sorted(rejected.reason for rejected in corpus.rejected) == [
        "no keypoints",
        "no keypoints for its signer, signer_3",
    ]
    for clip in list_clips(corpus):
        assert clip.part.startswith(f"{clip.id}.mp4/signer_") and clip.start is clip.end is None
        with h5py.File(clip.media) as file:
            right_wrist = file[clip.part]["keypoints"][1:, 16 * 4]
        assert np.ptp(right_wrist) > 100


@pytest.mark.parametrize("shape", [(0, 2172), (9, 543, 4), (9, 2171), (9,)])
def test_lsat_rejects_unusable_keypoints(root, shape):
    with h5py.File(write_miniature("lsat", root) / "keypoints.h5", "a") as file:
        person = file["noticias-del-río-0_0.mp4/signer_0"]
        del person["keypoints"]
        person["keypoints"] = np.ones(shape, "f2")
    corpus = lsat.read_corpus(root, POSE)
    reason = {r.id: r.reason for r in corpus.rejected}["noticias-del-río-0_0"]
    assert sum(count_clips(corpus)) == 11 and f"the shape {shape}" in reason


def test_lsat_split_is_seeded_and_by_video(root):
    def get_splits(seed):
        corpus = lsat.read_corpus(root, ReaderOptions(seed=seed, has_external_media=True))
        return {(c.id.split("_")[0], s) for s, clips in corpus.splits.items() for c in clips}

    write_miniature("lsat", root)
    splits = get_splits(1)
    assert len(splits) == 6 and splits != get_splits(2)
    with (root / "meta.csv").open() as old, (root / "labels.csv").open("w") as new:
        header, *rows = csv.reader(old)
        csv.writer(new).writerows([header, *rows[::-1]])
    (root / "meta.csv").unlink()
    assert get_splits(1) == splits


def test_lsat_clips(root):
    rgb = ReaderOptions(feats="rgb")
    (write_miniature("lsat", root) / "clips.7z").touch()
    with pytest.raises(SltError, match=r"no clip has media: .*unpack .*clips.7z first$"):
        lsat.read_corpus(root, rgb)
    (root / "clips").mkdir()
    (root / "clips/noticias-del-ri\u0301o-0_0.mp4").touch()
    corpus = lsat.read_corpus(root, rgb)
    assert [(c.media, c.part) for c in list_clips(corpus)] == [
        (str(*(root / "clips").iterdir()), "")
    ]
    assert Counter(rejected.reason for rejected in corpus.rejected) == {"no video": 13}


def test_lsat_names_missing_files(root):
    with pytest.raises(SltError, match="LSA-T has no glosses"):
        lsat.read_corpus(root, GLOSS)
    miniatures.write_lines(root / "data/cuts/ecologia/un-video/4_ap.json", ["[]"])
    with pytest.raises(SltError, match=r"2022 version.*current download"):
        lsat.read_corpus(root, POSE)
    os.truncate(write_miniature("lsat", root) / "keypoints.h5", 5000)
    with pytest.raises(SltError, match=r"keypoints\.h5 is no complete HDF5 file"):
        lsat.read_corpus(root, POSE)
    (root / "keypoints.h5").unlink()
    with pytest.raises(SltError, match=r"found no keypoints\.h5 or joints\.h5.*--feats rgb"):
        lsat.read_corpus(root, POSE)


@pytest.mark.parametrize("seed", range(20))
def test_drawn_splits_approximate_their_fractions_and_are_never_empty(seed):
    rng = random.Random(seed)
    groups = {f"video{n}": rng.randint(5, 260) for n in range(64)}
    splits = draw_splits(groups, seed, dev=0.16, test=0.2)
    for split, share in {"train": 0.64, "dev": 0.16, "test": 0.2}.items():
        size = sum(size for name, size in groups.items() if splits[name] == split)
        assert size / sum(groups.values()) == pytest.approx(share, abs=0.03)
    three_groups = {name: rng.choice([1, 1, 9, 500]) for name in "abc"}
    assert sorted(draw_splits(three_groups, seed, 0.1, 0.1).values()) == ["dev", "test", "train"]
