"""Other projects' formats, rebuilt in miniature from their descriptions."""

import gzip
import json
import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch

from slt_fairseq.corpus import pickle_records
from slt_fairseq.corpus.catalog import detect_feature_kind, read_corpus
from slt_fairseq.corpus.manifest import SPLITS, Clip
from slt_fairseq.corpus.media_lookup import relocate_media
from slt_fairseq.corpus.reader_types import Corpus, ReaderOptions
from slt_fairseq.corpus.readers.format_detection import find_reader
from slt_fairseq.errors import SltError
from slt_fairseq.media.containers import ContainerCache
from slt_fairseq.media.opening import open_recording
from slt_fairseq.pose.layout import FACE, LEFT_HAND, LEFT_SHOULDER, RIGHT_HAND
from tests import miniatures

NAMES = {split: f"31June_2031_Monday_heute-{n}" for n, split in enumerate(SPLITS, 7)}
LEFT, RIGHT = LEFT_HAND.start, RIGHT_HAND.start


def write_file(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".npy":
        np.save(path, content)
    else:
        data = pickle.dumps(content)
        path.write_bytes(data if path.suffix == ".pkl" else gzip.compress(data))
    return path


def write_split_pickles(
    directory, pattern="labels.{}", *, keyed=False, prefix=True, dev="dev", **fields
):
    for split, name in NAMES.items():
        name = f"{split}/{name}" if prefix else name
        record = {"name": name, "gloss": "NEBEL  TAL", "text": "nebel im tal .", **fields}
        file = directory / pattern.format(dev if split == "dev" else split)
        write_file(file, {name: record} if keyed else [record])


def build_keypoints(points, values, frames=4):
    """Return keypoints with point p of frame t at x = p + 1, y = t + 1, and other values 1."""
    array = np.ones((frames, points, values), np.float32)
    array[..., 0] += np.arange(points)
    array[..., 1] += np.arange(frames)[:, None]
    return array


def read_features(path, feats="pose", **options):
    return find_reader(path).read_corpus(path, ReaderOptions(feats, **options))


def build_clip(media="", part="", name="a", **times):
    return Clip(name, "", "", "text", str(media), part=part, **times)


def load_clip(clip, as_pose=False):
    recording = open_recording(clip)
    is_pose = as_pose or recording.has_keypoints
    return recording.read_landmarks() if is_pose else recording.read_features()


def relocate_clips(media_path, *clips):
    corpus = Corpus()
    corpus.splits["train"] += clips
    relocate_media(corpus, media_path)
    return corpus


# Split pickles


def test_signjoey_features(tmp_path):
    sign = torch.arange(12.0).reshape(3, 4)
    write_split_pickles(tmp_path, "phoenix14t.pami0.{}", signer="Signer04", sign=sign)
    write_file(tmp_path / "._phoenix14t.pami0.dev", "left by macOS")
    corpus, file = read_features(tmp_path, "imported"), tmp_path / "phoenix14t.pami0.dev"
    name = NAMES["dev"]
    assert corpus.splits["dev"] == [
        Clip(name, "Signer04", "NEBEL TAL", "nebel im tal", str(file), part=f"dev/{name}")
    ]
    assert corpus == read_features(file, "imported") and len(corpus.sources) == 3
    assert "' .'" in corpus.notes[0]
    assert load_clip(corpus.clips[0]).tolist() == sign.tolist()
    with pytest.raises(SltError, match=r"shape \(3, 4\).*--feats imported"):
        load_clip(corpus.clips[0], as_pose=True)
    with pytest.raises(SltError, match="no video for --feats rgb"):
        read_features(tmp_path, "rgb")


def test_other_corpora_keep_their_full_stop_and_bad_clips_are_rejected(tmp_path):
    for split in SPLITS:
        rows = [("a", "fog .", 2), ("b", " ", 2), ("c", "rain", 0)]
        clips = [{"name": split + n, "text": t, "sign": np.ones((f, 2))} for n, t, f in rows]
        write_file(tmp_path / f"{split}.pkl", clips)
    corpus = read_features(tmp_path, "imported")
    assert [clip.text for clip in corpus.clips] == ["fog ."] * 3 and corpus.notes == []
    assert [r[:3] for r in corpus.rejected[:2]] == [
        ("trainb", "train", "no translation"),
        ("trainc", "train", "no frames"),
    ]


@pytest.mark.parametrize("sign", [torch.Tensor(), torch.ones(1, 1), torch.zeros(5, 8), "", None])
def test_labels_alone_need_glosses_or_media(tmp_path, sign):
    write_split_pickles(tmp_path, sign=sign, signer=0, num_frames=5)
    for corpus in (
        read_features(tmp_path, "gloss"),
        read_features(tmp_path, has_external_media=True),
    ):
        assert [(c.signer, c.media, c.part) for c in corpus.clips] == [("0", "", "")] * 3
    with pytest.raises(SltError, match=r"no features; give --media .* or use --feats gloss$"):
        read_features(tmp_path)


def test_gfslt_s_glosses_are_dropped(tmp_path):
    write_split_pickles(tmp_path, keyed=True, text="nebel", imgs_path=["dev/x/images0001.png"])
    corpus = read_features(tmp_path, has_external_media=True)
    assert [clip.gloss for clip in corpus.clips] == [""] * 3 and "GFSLT" in corpus.notes[0]
    with pytest.raises(SltError, match="not the corpus's"):
        read_features(tmp_path, "gloss")


@pytest.mark.parametrize("project", ["TwoStream", "MSKA"])
def test_whole_body_keypoints(tmp_path, project):
    array = build_keypoints(133, 3)
    array[1, 91:112, 2] = 0.1
    if project == "MSKA":
        write_split_pickles(
            tmp_path, "Phoenix-2014T.{}", keyed=True, keypoint=torch.from_numpy(array)
        )
    else:
        write_split_pickles(tmp_path, "phoenix-2014t.{}", sign=torch.Tensor())
        records = {f"{s}/{name}": {"keypoints": array.astype("f2")} for s, name in NAMES.items()}
        write_file(tmp_path / "phoenix-2014t-keypoints.pkl", records)
    landmarks = load_clip(read_features(tmp_path, "imported").splits["test"][0])
    assert landmarks.source_layout == "whole_body"
    assert landmarks.points[0, [LEFT_SHOULDER, LEFT, RIGHT], 0].tolist() == [6, 92, 113]
    assert np.isnan(landmarks.points[:, LEFT, 0]).tolist() == [False, True, False, False]


def test_uni_sign(tmp_path):
    write_split_pickles(
        tmp_path, keyed=True, prefix=False, gloss=["雾", "大"], text="雾很大，慢走。"
    )
    frames = [np.stack([xy, xy + 50]) for xy in build_keypoints(133, 2, frames=6)]
    scores = [np.ones((2, 133))] * 6
    frames[2], scores[2] = np.zeros((0, 133, 2)), np.zeros((0, 133))
    pose = {"keypoints": frames, "scores": scores}
    write_file(tmp_path / f"pose_format/{NAMES['train']}.pkl", pose)
    write_file(
        tmp_path / f"pose_format/{NAMES['dev']}.pkl", pose | {"start": 1, "end": 4, "w_h": [2, 10]}
    )
    corpus = read_features(tmp_path)
    whole, cut = corpus.clips
    assert (cut.gloss, cut.text, corpus.rejected[0].id) == (
        "雾 大",
        "雾很大，慢走。",
        NAMES["test"],
    )
    np.testing.assert_equal(load_clip(whole).points[:, LEFT, 1], [1, 2, np.nan, 4, 5, 6])
    np.testing.assert_equal(load_clip(cut).points[:, LEFT], [[184, 20], [np.nan] * 2, [184, 40]])


def test_the_paraphrase_authors_export(tmp_path):
    for split, names in {"train": ["a1", "a1", "a2"], "val": ["b1", "b2"], "test": "cd"}.items():
        blank = {"gloss": "", "signer": ""}
        clips = [
            {
                "name": f"{n}{row}",
                "text": f"t{row}",
                "sign": torch.full((2, 4), ord(n[-1])),
                **blank,
            }
            for row, n in enumerate(names)
        ]
        write_file(tmp_path / f"GSL.pami0.{split}", clips)
    corpus = read_features(tmp_path, "imported")
    assert [clip.id for clip in corpus.clips] == ["a1", "a2", "b1", "b2", "c", "d"]
    assert [clip.text for clip in corpus.splits["train"]] == ["t0", "t2"]
    assert "left out: 1." in corpus.notes[0] and load_clip(corpus.clips[1])[0, 0] == ord("2")


def test_names_that_only_happen_to_end_in_their_row_number_stay(tmp_path):
    clips = [
        {"name": f"clip{n}", "gloss": "", "signer": "", "sign": np.full((2, 2), n)} for n in (0, 1)
    ]
    assert list(dict(pickle_records.load_records(write_file(tmp_path / "x", clips)))) == [
        "clip0",
        "clip1",
    ]


def test_names_that_differ_only_in_their_prefix_keep_it(tmp_path):
    for n, split in enumerate(["train", "val", "test"], 1):
        write_file(
            tmp_path / f"x.{split}", [{"name": f"{split}/0001", "text": "a", "sign": np.eye(n + 1)}]
        )
    assert [
        (clip.id, len(load_clip(clip))) for clip in read_features(tmp_path, "imported").clips
    ] == [
        ("train/0001", 2),
        ("val/0001", 3),
        ("test/0001", 4),
    ]


def test_a_download_comes_before_the_pickles_in_its_directory(tmp_path):
    def read_first_clip(path, feats="gloss"):
        corpus = read_corpus(path, "phoenix14t", ReaderOptions(feats))
        return corpus.clips[0].text, corpus.log_messages

    for directory in miniatures.write_phoenix14t(tmp_path, None), tmp_path / "features":
        write_split_pickles(directory, sign=np.eye(2))
    text, (files, hint) = read_first_clip(tmp_path)
    assert text == "morgen fällt regen" and "give --corpus one of those files" in hint
    assert files.startswith("Read PHOENIX14T's own") and files.count(".corpus.csv") == 3
    with pytest.raises(SltError, match=r"no clip has media.*one of those files"):
        read_first_clip(tmp_path, "imported")
    assert read_first_clip(tmp_path / "features")[0] == "nebel im tal"
    files = "".join(f"\n  {tmp_path}/labels.{split}" for split in SPLITS)
    assert read_first_clip(tmp_path / "labels.dev") == (
        "nebel im tal",
        [f"Read a pickle per split:{files}"],
    )


@pytest.mark.parametrize(("dev", "train"), [(588, 8821), (1062, 8189)])
def test_published_features_reject_split_by(tmp_path, dev, train):
    write_split_pickles(tmp_path)
    write_file(
        tmp_path / "labels.dev", [{"name": n, "gloss": "A", "text": "a"} for n in range(dev)]
    )
    assert read_corpus(tmp_path, "gsl", ReaderOptions("gloss")).published["train"] == train
    for name, split_by in ("gsl", "sd"), ("custom", "signer"):
        with pytest.raises(SltError, match=f"leave out --split_by {split_by}"):
            read_corpus(tmp_path, name, ReaderOptions("gloss", split_by))


def test_sets_of_files(tmp_path):
    write_split_pickles(tmp_path, "a.{}", dev="val")
    write_split_pickles(tmp_path, "a_cleaned.{}", gloss="DUNST")
    with pytest.raises(SltError, match=r"several sets .* give --corpus one file"):
        read_features(tmp_path, "gloss")
    assert read_features(tmp_path / "a_cleaned.test", "gloss").clips[1].gloss == "DUNST"
    assert read_features(tmp_path / "a.test", "gloss").clips[1].gloss == "NEBEL TAL"
    (tmp_path / "a.train").unlink()
    with pytest.raises(SltError, match="no train file"):
        read_features(tmp_path / "a.test", "gloss")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([{"name": f"train/{NAMES['train']}", "text": "x"}], "in both train and test"),
        ([{"name": "a", "text": "x", "sign": np.eye(n)} for n in (2, 3)], "two different clips"),
        ([{"name": "a", "sentence": "x"}], "clip a: no text among name, sentence"),
        ([{"name": "a", "text": ["x"]}], "its text is a list"),
        ([{"text": "x"}], "entry 1 is not a clip's record"),
        (7, "no list or dict of clips"),
        ("<html>quota exceeded", "not a pickle"),
    ],
)
def test_bad_split_pickles(tmp_path, content, message):
    write_split_pickles(tmp_path)
    write_file(tmp_path / "labels.test", content)
    with pytest.raises(SltError, match=f"labels.test.*{message}"):
        read_features(tmp_path, "gloss")


def test_tables_and_raw_downloads_are_not_published_features(tmp_path):
    files = [
        *(write_file(tmp_path / f"{split}.tsv", "media\ttext\n") for split in SPLITS),
        write_file(tmp_path / "annotations.csv", "id,media,text,split\n"),
        write_file(tmp_path / "metadata.json", "{}"),
        write_file(tmp_path / "PHOENIX-2014-T.train.corpus.csv", "name|video|start|end\n"),
        write_file(tmp_path / "csl2020ct_v2.pkl", {"info": []}),
        write_file(tmp_path / "GSL-SD-val.txt", "key|gloss\n"),
    ]
    (tmp_path / "train.tar.gz").write_bytes(gzip.compress(b"train/"))
    assert {find_reader(path) for path in [tmp_path, tmp_path / "absent.train", *files]} == {None}


# slt_datasets


def write_slt_datasets(directory, name, extra_rows=""):
    write_file(
        directory / "metadata.json", json.dumps({"name": name, "id": name, "input_language": "GSL"})
    )
    rows = 'id,text,split\nv.1,"eins, zwei",train\nv.1,zwei und eins,train\nx/2,NA,val\n3,c,test\n'
    write_file(directory / "annotations.csv", rows + extra_rows)
    for clip in "v.1", "x/2":
        write_file(directory / f"poses/{clip}.npy", build_keypoints(543, 3)[:, None])
        write_file(directory / f"videos/{clip}.mp4")


def test_slt_datasets(tmp_path):
    write_slt_datasets(tmp_path, "RWTH_PHOENIX_2014T")
    corpus = read_features(tmp_path)
    assert [(c.id, c.text) for c in corpus.clips] == [("v.1", "eins, zwei"), ("x/2", "NA")]
    assert corpus.splits["dev"][0].media == str(tmp_path / "poses/x/2.npy")
    assert [(r.id, r.split) for r in corpus.rejected] == [("3", "test")]
    assert (
        corpus == read_features(tmp_path / "annotations.csv") and "left out: 1." in corpus.notes[0]
    )
    # A true square of 30 by 30 is 30 by 26 pixels in the resized frame.
    assert 26 / 210 * corpus.footage.y_scale == pytest.approx(30 / 260)
    videos = read_features(tmp_path, "rgb")
    assert videos.clips[0].media == str(tmp_path / "videos/v.1.mp4")
    assert 26 * videos.footage.y_scale == pytest.approx(30)
    shutil.rmtree(tmp_path / "videos")
    with pytest.raises(SltError, match=r"no clip has usable media.*--media"):
        read_features(tmp_path, "rgb")


@pytest.mark.parametrize(("name", "fps"), [("LSA-T", 30), ("GSL", 30), ("ISLTranslate", 25)])
def test_slt_datasets_frame_rates(tmp_path, name, fps):
    write_slt_datasets(tmp_path, name)
    footage = read_features(tmp_path).footage
    assert (footage.fps, footage.y_scale) == (fps, 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [("v.1,d,test", "in both train and test"), ("x/2,d,val", "used twice"), ("4,d,x", "split is")],
)
def test_bad_slt_datasets_rows(tmp_path, row, message):
    write_slt_datasets(tmp_path, "GSL", row)
    with pytest.raises(SltError, match=f"annotations.csv, line 6: .*{message}"):
        read_features(tmp_path)


# How2Sign for fairseq


def write_split_tables(directory, suffix="tsv", quote=""):
    rows = {
        "train": [("-a_0", "-a.pose", 0, 10, r"Say \"hi\"."), ("-a_1", "-a.pose", 10, 99, "null")],
        "val": [("b_0", "b_0.npy", 5, 1, "Bee."), ("b_1", "b_1.npy", 0, 1, "")],
        "test": [("c_0", "c_0.npy", 0, 1, "Lost."), ("c_1", "-a.pose", 3, 0, "Empty.")],
    }
    for split, listed in rows.items():
        lines = ["id\tsigns_file\tsigns_offset\tsigns_length\ttranslation\tglosses\tsigner_id"]
        for name, file, *rest in listed:
            cells = [name, f"/publisher/{split}/{file}", *rest, "", 5]
            lines.append("\t".join(quote + c + quote if type(c) is str else str(c) for c in cells))
        write_file(directory / f"cvpr23.fairseq.i3d.{split}.how2sign.{suffix}", "\n".join(lines))


@pytest.mark.parametrize(("suffix", "quote"), [("tsv", ""), ("tab", '"')])
def test_how2sign(tmp_path, suffix, quote):
    write_split_tables(tmp_path, suffix, quote)
    with pytest.raises(SltError, match=r"no clip has usable media.*--media"):
        read_features(tmp_path)
    pose, array = (
        write_file(tmp_path / "train/-a.pose"),
        write_file(tmp_path / "val/b_0.npy", np.ones((3, 2))),
    )
    corpus = read_features(tmp_path / f"cvpr23.fairseq.i3d.val.how2sign.{suffix}")
    assert corpus.clips == [
        Clip("-a_0", "5", "", 'Say "hi".', str(pose), part="0:10"),
        Clip("-a_1", "5", "", "null", str(pose), part="10:109"),
        Clip("b_0", "5", "", "Bee.", str(array)),
    ]
    assert [r.id for r in corpus.rejected] == ["b_1", "c_0", "c_1"]
    external = read_features(tmp_path, has_external_media=True)
    relocate_media(external, tmp_path)
    assert external.clips == corpus.clips


@pytest.mark.parametrize(
    ("file", "offset", "error"),
    [("../x/a.npy", 10, "; keep"), ("a.pose", 9, ", at overlapping"), ("a.pose", 10, None)],
)
@pytest.mark.parametrize("external", [False, True])
def test_how2sign_footage_stays_in_one_split(tmp_path, file, offset, error, external):
    directory, header = tmp_path / "x", "id\tsigns_file\tsigns_offset\tsigns_length\ttranslation"
    for split, start in {"train": 0, "val": offset, "test": 50}.items():
        write_file(directory / f"{split}.tsv", f"{header}\n{split}1\t{file}\t{start}\t10\thi")
    write_file(directory / file.rpartition("/")[2])
    arguments = directory, "custom", ReaderOptions(), directory if external else None
    if error:
        with pytest.raises(SltError, match=f"val.tsv, line 2: .* at .*train.tsv, line 2{error}"):
            read_corpus(*arguments)
    else:
        assert [c.part for c in read_corpus(*arguments).clips] == ["0:10", "10:20", "50:60"]


def test_feats_suit_the_media_that_are_found(tmp_path):
    write_split_tables(tmp_path / "h")
    write_slt_datasets(tmp_path / "sd", "GSL")
    shutil.rmtree(tmp_path / "sd/poses")
    for name in "i3d/a.npy", "i3d/b.npy", "i3d/demo.mp4", "poses/a.pose", "frames/a/1.png":
        write_file(tmp_path / name)
    for name in "sj/x.train", "sj/x.dev", "sj/x.test", "keypoints.pkl":
        write_file(tmp_path / name).write_bytes(pickle.PROTO)  # which could not be loaded
    for corpus, name, media, feats in [
        ("h", "custom", "i3d", "imported"),
        ("h", "custom", "poses", "pose"),
        ("h", "custom", None, "pose"),
        ("sd/annotations.csv", "custom", None, "pose"),
        ("sd", "gsl", "i3d", "imported"),
        ("sj", "phoenix14t", None, "imported"),
        ("sj", "phoenix14t", "frames", "pose"),
        ("sj", "phoenix14t", "keypoints.pkl", "imported"),
    ]:
        assert detect_feature_kind(tmp_path / corpus, name, media and tmp_path / media) == feats


# --media


def test_media_are_found_by_id(tmp_path):
    media = {
        "a.1": write_file(tmp_path / "holistic/dev/a.1.pose"),
        "s1/take0": write_file(tmp_path / "gsl/s1/take0/frame_0.jpg").parent,
        "s2/take0": write_file(tmp_path / "gsl/s2/take0/frame_0.jpg").parent,
        "café": write_file(tmp_path / "cafe\u0301.MP4"),
        "p.2": write_file(tmp_path / "a/b/c/d/e/p.2/images0001.png").parent,
    }
    write_file(tmp_path / "holistic/dev/a.1.jpg")
    write_file(tmp_path / "holistic/dev/._a.1.pose")
    (tmp_path / "loop").symlink_to(tmp_path)
    corpus = relocate_clips(tmp_path, *(build_clip(name=name) for name in [*media, "s3/take0"]))
    assert {c.id: c.media for c in corpus.clips} == {n: str(path) for n, path in media.items()}
    assert [r.id for r in corpus.rejected] == ["s3/take0"]


def test_times_are_kept_only_for_the_listed_recording(tmp_path):
    talk, clip_file = write_file(tmp_path / "talk.pose"), write_file(tmp_path / "own.npy")
    corpus = relocate_clips(
        tmp_path,
        build_clip(r"D:\old\talk.mp4", start=1, end=2),
        build_clip("/old/long.mp4", name="own", start=1, end=2),
        build_clip("/old/long.pose", "4:9", name="own"),
    )
    assert corpus.clips == [
        build_clip(talk, start=1, end=2),
        *[build_clip(clip_file, name="own")] * 2,
    ]


def test_an_id_does_not_take_another_clip_s_file(tmp_path):
    one, two = write_file(tmp_path / "1.mp4"), write_file(tmp_path / "2.mp4")
    corpus = relocate_clips(
        tmp_path, build_clip("old/2.mp4", name="1"), build_clip("old/1.mp4", name="2")
    )
    assert [clip.media for clip in corpus.clips] == [str(two), str(one)]


def test_media_that_are_absent_or_ambiguous(tmp_path):
    write_file(tmp_path / "poses/a.pose")
    write_file(tmp_path / "videos/a.mp4")
    with pytest.raises(SltError, match=r"both .*a.pose and .*a.mp4"):
        relocate_clips(tmp_path, build_clip())
    with pytest.raises(SltError, match="media of no clip, such as b"):
        relocate_clips(tmp_path, build_clip(name="b"))
    with pytest.raises(SltError, match="does not exist"):
        relocate_clips(tmp_path / "absent", build_clip())


def test_media_in_one_pickle(tmp_path):
    record = {"keypoints": build_keypoints(133, 3)}
    file = write_file(tmp_path / "k.pkl", dict.fromkeys(["dev/a", "b", "dev/c", "test/c"], record))
    corpus = relocate_clips(file, *(build_clip(name=name) for name in "abd"))
    assert corpus.clips == [build_clip(file, "dev/a"), build_clip(file, "b", name="b")]
    with pytest.raises(SltError, match="both dev/c and test/c"):
        relocate_clips(file, build_clip(name="c"))


# Loading


def test_arrays_are_mapped_and_cut(tmp_path):
    file = write_file(tmp_path / "a.npy", np.arange(10, dtype="f2").reshape(5, 2))
    assert load_clip(build_clip(file, "3:9")).tolist() == [[6, 7], [8, 9]]
    with pytest.raises(SltError, match="has 5 frames, and none in the range 5:9"):
        load_clip(build_clip(file, "5:9"))


@pytest.mark.parametrize("person", [(), (1,)])
@pytest.mark.parametrize(
    ("points", "values", "left", "right"),
    [
        *((543, v, 501, 522) for v in (2, 3, 4)),
        *((133, v, 91, 112) for v in (2, 3)),
        (75, 3, 33, 54),
    ],
)
def test_arrays_become_landmarks(tmp_path, person, points, values, left, right):
    array = build_keypoints(points, values)
    if points == 543:
        array[..., 2:3] = -0.5  # z
    array[1, left], array[2, left] = np.nan, 0
    file = write_file(tmp_path / "a.npy", array.reshape(4, *person, points, values))
    actual = load_clip(build_clip(file), as_pose=True).points
    np.testing.assert_equal(actual[:, LEFT, 0], [left + 1, np.nan, np.nan, left + 1])
    assert actual[3, RIGHT].tolist() == [right + 1, 4]
    assert np.isnan(actual[:, FACE]).all() == (points == 75)


def test_holistic_s_unset_visibility_hides_no_hand(tmp_path):
    array = build_keypoints(543, 4)
    array[:, 25:, 3] = 0
    actual = load_clip(build_clip(write_file(tmp_path / "a.npy", array)), as_pose=True).points
    assert np.flatnonzero(np.isnan(actual[0, :, 0])).tolist() == list(range(25, 33))


def test_lsat_s_keypoints(tmp_path):
    array = build_keypoints(543, 4)
    array[:, :33, 2] = array[:, 33:, 3] = array[1, 522:] = np.nan
    array[:, 27, 3] = 0.01
    with h5py.File(tmp_path / "keypoints.h5", "w") as file:
        file["v_3.mp4/signer_1/keypoints"] = array.reshape(4, 2172).astype("f2")
    actual = load_clip(build_clip(tmp_path / "keypoints.h5", "v_3.mp4/signer_1")).points
    assert actual[0, [LEFT, RIGHT, FACE.start], 0].tolist() == [523, 502, 35]
    assert np.isnan(actual[1, LEFT_HAND]).all() and np.isnan(actual[:, 27]).all()
    with pytest.raises(SltError, match=r"\(clip a\) has no .* 'v_3.mp4/signer_0'"):
        load_clip(build_clip(tmp_path / "keypoints.h5", "v_3.mp4/signer_0"))
    with h5py.File(tmp_path / "keypoints.h5", "w") as file:  # fails if it was left open
        file["v/keypoints"] = np.ones((0, 2172))
    with pytest.raises(SltError, match=r"h5 \(clip a\) holds float64 \(0, 2172\)"):
        load_clip(build_clip(tmp_path / "keypoints.h5", "v"))


def test_only_the_latest_pickle_is_kept(tmp_path):
    first, second = (write_file(tmp_path / n, {"a": np.eye(2), "b": np.eye(3)}) for n in "xy")
    with ContainerCache() as cache:
        open_recording(build_clip(first, "a"), cache=cache)
        first.unlink()
        assert open_recording(build_clip(first, "b"), cache=cache).frame_shape == (3,)
        open_recording(build_clip(second, "a"), cache=cache)
        with pytest.raises(SltError, match="cannot be read: No such file"):
            open_recording(build_clip(first, "a"), cache=cache)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npy", "text", "is not a readable array of numbers"),
        ("a.npy", np.array([{}]), "is not a readable array of numbers"),
        ("a.npy", np.ones(3), r"holds float64 \(3,\); it needs numbers \(frames, ...\)"),
        ("a.npy", np.ones((0, 3)), "holds float64"),
        ("a.npy", np.ones((50_001, 1), "u1"), "has 50,001 frames; the limit is 50,000"),
        ("a.pkl", "text", "is not a pickle"),
        ("a.pkl", {"other": 1}, "holds no array"),
        ("a.pkl", {"keypoints": np.ones((4, 17, 3))}, r"has the shape \(4, 17, 3\)"),
        ("a.pkl", {"keypoints": [np.ones((1, 17, 2))], "scores": [1]}, "needs keypoints"),
        ("a.pkl", {"keypoints": [[]], "scores": [[]], "start": 3, "end": 5}, "has no frames"),
        ("a.h5", "text", "cannot be read"),
        ("a.pose", "text", "is not a .pose file"),
    ],
)
def test_bad_media_name_their_clip(tmp_path, name, content, message):
    with pytest.raises(SltError, match=rf"{name} \(clip a\) {message}"):
        load_clip(build_clip(write_file(tmp_path / name, content)))


def test_a_real_pose_file_is_found_and_cut(real_data):
    (file,) = (real_data / "phoenix14t").glob("*.pose")
    (clip,) = relocate_clips(real_data, build_clip(name=file.stem)).clips
    whole, tail = load_clip(clip), load_clip(build_clip(file, "10:9999"))
    assert whole.fps == 25 and len(whole.points) > 10
    np.testing.assert_equal(tail.points, whole.points[10:])
    assert (whole.points[:, LEFT_SHOULDER, 0] > whole.points[:, LEFT_SHOULDER + 1, 0]).all()
