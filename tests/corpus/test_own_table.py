import csv
import hashlib
import unicodedata
from dataclasses import replace

import pytest

from slt_fairseq.corpus.catalog import detect_feature_kind, read_corpus
from slt_fairseq.corpus.reader_types import ReaderOptions
from slt_fairseq.errors import SltError

TALKS = [
    ["media", "start", "end", "split", "text"],
    ["my talks/-süß.mp4", "0", "1.25", "train", 'she said "no", twice'],
    ["my talks/-süß.mp4", "1.25", "62.5", "train", "NA"],
    ["b.mp4", "1234.5", "", "val", "null"],
    ["c.mp4", "", "", "Test", "très bien"],
]


@pytest.fixture
def read_rows(tmp_path):
    """A function that writes rows as a table, and reads it as a corpus."""
    for name in ("my talks/-süß.mp4", "b.mp4", "c.mp4", *(f"v{n}.mp4" for n in range(67))):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()

    def write_and_read(rows, delimiter=",", media=None, **options):
        with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(rows)
        return read_corpus(tmp_path / "t.csv", "custom", ReaderOptions(**options), media)

    return write_and_read


def list_clips(corpus):
    return [clip for split in corpus.splits.values() for clip in split]


def group_by_split(corpus, key=lambda clip: clip.id):
    return {split: {key(clip) for clip in clips} for split, clips in corpus.splits.items()}


def build_timed_rows(*times):
    return [TALKS[0], *(["b.mp4", start, end, "train", "hi"] for start, end in times)]


def test_segments(read_rows, tmp_path):
    corpus = read_rows(TALKS)
    assert [(clip.id, clip.start, clip.end, clip.text) for clip in list_clips(corpus)] == [
        ("my talks/-süß_0.000-1.250", 0, 1.25, 'she said "no", twice'),
        ("my talks/-süß_1.250-62.500", 1.25, 62.5, "NA"),
        ("b_1234.500-end", 1234.5, None, "null"),
        ("c", None, None, "très bien"),
    ]
    assert corpus.splits["dev"][0].media == str(tmp_path / "b.mp4")
    assert (corpus.sources, corpus.notes) == ([tmp_path / "t.csv"], [])


@pytest.mark.parametrize("delimiter", "\t,;|")
@pytest.mark.parametrize(
    "change",
    [
        lambda cell: cell.replace(".", ",") if cell[:1].isdigit() else cell,
        lambda cell: cell.replace("/", "\\"),
        lambda cell: unicodedata.normalize("NFD", cell),
    ],
)
def test_other_spellings_give_the_same_clips(read_rows, delimiter, change):
    assert read_rows([[change(cell) for cell in row] for row in TALKS], delimiter) == read_rows(
        TALKS
    )


def test_a_file_name_with_decomposed_accents_is_found(read_rows, tmp_path):
    stored = (tmp_path / TALKS[1][0]).rename(tmp_path / "my talks/-su\u0308ß.mp4")
    clip = list_clips(read_rows(TALKS))[0]
    assert (clip.id, clip.media) == ("my talks/-süß_0.000-1.250", str(stored))


@pytest.mark.parametrize(
    ("start", "end", "delimiter", "expected"),
    [
        ("0:01:02.5", "1:00:00", ",", (62.5, 3600)),
        ("00:00:01,250", "75:30", ",", (1.25, 4530)),
        (".5", "1.5E+01", ",", (0.5, 15)),
        ("０．５", "２", ",", (0.5, 2)),
        ("NA", "NA", ",", (None, None)),
        ("1.250", "2 s", ",", (1.25, 2)),
        ("0,500", "1,250", ",", (0.5, 1.25)),
        ("1,000", "1,250", ";", (1, 1.25)),
        ("1.000", "1.250", ";", (1, 1.25)),
        ("1,234.5", "1\u00a0300", ",", (1234.5, 1300)),
        ("1.234,5", "1300", ";", (1234.5, 1300)),
    ],
)
def test_times(read_rows, start, end, delimiter, expected):
    (clip,) = list_clips(read_rows(build_timed_rows((start, end)), delimiter))
    assert (clip.start, clip.end) == expected


@pytest.mark.parametrize(
    ("start", "end", "cause"),
    [
        ("3", "1,250", "end is 1,250, which may be a decimal or thousands"),
        ("0,5", "1.250", "end is 1.250, which may be"),
        ("2", "2", r"end \(2\) must be after start \(2\)"),
        ("", "0", "end .* must be after start"),
        *((bad, "9", f"start is '{bad}'") for bad in ("nan", "inf", "1e999", "-1", "0:61", "1_0")),
    ],
)
def test_invalid_times_are_rejected(read_rows, start, end, cause):
    with pytest.raises(SltError, match=f"t.csv, line 2: {cause}"):
        read_rows(build_timed_rows((start, end)))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("b.mp4", "gone.mp4", "line 4: the media file .*gone.mp4 does not exist"),
        ("b.mp4", "my talks", "line 4: the directory .*my talks holds no images"),
        ("c.mp4", "my talks/../b.mp4", "line 4: .*b.mp4 is in dev here and in test at .*line 5"),
        ("split", "subset", "the column 'subset' holds splits"),
        ("val", "trian", "line 4: split is 'trian'"),
        ("NA", " ", "line 3: text is empty"),
        ("end", "duration", "only one of the columns start and end"),
    ],
)
def test_invalid_tables_are_rejected(read_rows, old, new, cause):
    with pytest.raises(SltError, match=cause):
        read_rows([[new if cell == old else cell for cell in row] for row in TALKS])


def build_rows_with_columns(names, *cells):
    return [["media", "split", "text", *names], ["b.mp4", "dev", "hi", *cells]]


@pytest.mark.parametrize(
    ("names", "cells"),
    [
        *(
            (names.split(","), ["1", "2,5"])
            for names in (
                *("Start time,End time", "from,to", "in,out", "begin,stop", "offset,duration"),
                *("START_REALIGNED,END_REALIGNED", "startMs,endMs", "t0,t1", "In (s),Out (s)"),
            )
        ),
        (["tc_in", "tc_out"], ["00:00:00:00", "00:00:02:12"]),
        (["time"], ["0:01 --> 0:02.5"]),
        (["start", "end", "stop"], ["", "", "3"]),
    ],
)
def test_times_under_other_names_are_not_ignored(read_rows, names, cells):
    with pytest.raises(SltError, match=r"seem to cut the media.*cut already, remove .* or rename"):
        read_rows(build_rows_with_columns(names, *cells))


def test_other_columns_are_named_as_ignored(read_rows):
    cells = {"from": "asl", "to": "en", "duration": 3, "offset": 0, "held_out": 1, "gender": 2}
    cells |= {"note1": 1.5, "time": "14:30"}
    corpus = read_rows(build_rows_with_columns(cells, *cells.values()))
    assert corpus.log_messages[1:] == [f"Ignored columns: {', '.join(cells)}."] and not corpus.notes
    corpus = read_rows(build_rows_with_columns(["start", "end", "start_frame"], 1, 2, 25))
    assert corpus.log_messages[1:] == ["Ignored columns: start_frame."]


def test_several_sentences_for_one_uncut_file_are_noted(read_rows):
    corpus = read_rows([*build_rows_with_columns(["id"], "x"), ["b.mp4", "dev", "ho", "y"]])
    assert len(list_clips(corpus)) == 2 and corpus.notes == [
        "Media that have several sentences and no times, so that each gets the whole file: 1."
    ]


def test_duplicate_ids_are_rejected(read_rows):
    with pytest.raises(SltError, match=r"line 6: the id c is used twice; see .*t.csv, line 5"):
        read_rows([*TALKS, TALKS[-1]])


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_segments_of_a_video_may_be_in_two_splits_unless_they_overlap(read_rows, tmp_path, link):
    getattr(tmp_path / "link.mp4", link)(tmp_path / "b.mp4")
    rows = build_timed_rows(("0", "10"), ("1", "2"))
    corpus = read_rows([*rows, ["link.mp4", "10", "12", "test", "hi"]])
    assert corpus.notes == ["Source videos with segments in more than one split: 1 (b.mp4)."]
    with pytest.raises(SltError, match=r"line 4: .*link.mp4 .* train at .*line 2, at overlapping"):
        read_rows([*rows, ["link.mp4", "9", "12", "test", "hi"]])


@pytest.mark.parametrize("seed", [1, 2])
def test_whole_files_are_split_by_the_hash_of_their_ids(read_rows, seed):
    names = [f"v{n}" for n in range(67)]
    rows = [["media", "text"], *([f"{name}.mp4", "hi"] for name in names)]
    names.sort(key=lambda name: hashlib.sha256(f"{seed}/{name}".encode()).digest())
    expected = {"test": set(names[:7]), "dev": set(names[7:14]), "train": set(names[14:])}
    assert group_by_split(read_rows(rows, seed=seed)) == expected


@pytest.mark.parametrize(("split_by", "column"), [("video", "media"), ("signer", "signer")])
def test_a_drawn_split_keeps_groups_whole(read_rows, split_by, column):
    header = ["media", "start", "end", "signer", "text"]
    rows = [[f"v{n % 10}.mp4", n, n + 1, f"p{n // 6}", "hi"] for n in range(60)]
    corpus = read_rows([header, *rows], split_by=split_by)
    assert [len(s) for s in group_by_split(corpus, lambda c: getattr(c, column)).values()] == [
        8,
        1,
        1,
    ]
    assert group_by_split(corpus) == group_by_split(
        read_rows([header, *rows[::-1]], split_by=split_by)
    )


@pytest.mark.parametrize(
    ("signers", "cause"),
    [("aab", "each signer .* needs 3 .* has 2"), ("ab ", "line 4: .* a signer")],
)
def test_a_split_by_signer_needs_signers(read_rows, signers, cause):
    rows = [["media", "signer", "text"], *([f"v{n}.mp4", s, "hi"] for n, s in enumerate(signers))]
    with pytest.raises(SltError, match=cause):
        read_rows(rows, split_by="signer")


@pytest.mark.parametrize("split_by", ["signer", "video"])
def test_a_split_column_and_split_by_exclude_each_other(read_rows, split_by):
    with pytest.raises(SltError, match="has a split column"):
        read_rows(TALKS, split_by=split_by)


@pytest.mark.parametrize("column", ["video", "source", "VIDEO_ID", "signer"])
def test_a_drawn_split_keeps_each_recording_or_signer_in_one_split(read_rows, column):
    names = ["anna", "Anna", "bo", "BO", "cy", "Cy"] * 5
    rows = [["media", column, "text"], *([f"v{n}.mp4", v, v.lower()] for n, v in enumerate(names))]
    for seed in range(5):
        corpus = read_rows(rows, seed=seed, split_by="signer" if column == "signer" else "")
        assert [len(side) for side in group_by_split(corpus, lambda c: c.text).values()] == [
            1,
            1,
            1,
        ]
    assert (
        corpus.notes[0].endswith(f" {column.lower()} on one side.") and not corpus.log_messages[1:]
    )
    ungrouped_note = read_rows([["media", "topic", "text"], *rows[1:]]).notes[0]
    assert (
        "each media file on one side. Clips that were cut from one video may be on two"
        in ungrouped_note
    )


def test_files_and_recordings_are_kept_together_at_once(read_rows):
    chain = [("v0", "A"), ("v1", "B"), ("v2", "B"), ("v2", "A"), ("v3", ""), ("v4", "")]
    rows = [[f"{file}.mp4", n, n + 1, video, "hi"] for n, (file, video) in enumerate(chain)]
    corpus = read_rows([["media", "start", "end", "video", "text"], *rows])
    assert sorted(map(len, corpus.splits.values())) == [1, 1, 4]


def test_feats_are_detected_without_a_split(read_rows, tmp_path):
    rows = [["media", "start", "end", "signer", "text"]]
    rows += [[f"v{n % 2}.mp4", n, n + 1, f"p{n}", "hi"] for n in range(4)]
    assert len(list_clips(read_rows(rows, split_by="signer"))) == 4
    assert detect_feature_kind(tmp_path / "t.csv", "custom") == "pose"
    (tmp_path / "i3d").mkdir()
    for name in ("v0.npy", "v1.npy", "x.mp4", "y.mp4", "z.mp4"):
        (tmp_path / "i3d" / name).touch()
    assert detect_feature_kind(tmp_path / "t.csv", "custom", tmp_path / "i3d") == "imported"


def test_glosses_need_no_media(read_rows):
    rows = [["gloss", "text"], *([f"G{n % 9}", f"word {n % 9}"] for n in range(10)), ["", "hi"]]
    corpus = read_rows(rows, feats="gloss")
    assert len({clip.id for clip in list_clips(corpus)}) == 10
    assert [rejected.reason for rejected in corpus.rejected] == ["no glosses"]
    assert group_by_split(corpus) == group_by_split(
        read_rows([rows[0], *rows[:0:-1]], feats="gloss")
    )

    glossed = [[*row, "gloss"] for row in TALKS]
    without_media = [
        replace(clip, media="", start=None, end=None) for clip in list_clips(read_rows(glossed))
    ]
    assert list_clips(read_rows(glossed, feats="gloss")) == without_media


def test_external_media_are_checked_where_they_are_found(read_rows, tmp_path):
    rows = [
        ["id", "media", "split", "text"],
        ["a", "x/c.avi", "dev", "hi"],
        ["b.mp4", "", "dev", "ho"],
    ]
    actual = [clip.media for clip in list_clips(read_rows(rows, media=tmp_path))]
    assert actual == [str(tmp_path / "c.mp4"), str(tmp_path / "b.mp4")]
    with pytest.raises(SltError, match=r"line 4: .*b.mp4 is in test here and in dev at .*line 3"):
        read_rows([*rows, ["b.npy", "", "test", "hu"]], media=tmp_path)
    with pytest.raises(SltError, match="line 2: an id or a media name is needed"):
        read_rows([["text"], ["hi"]], media=tmp_path)
