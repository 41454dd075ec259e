"""slt table and slt annotate."""

import csv
import itertools
import random
import shutil
from xml.etree import ElementTree
from xml.sax.saxutils import escape, quoteattr

import numpy as np
import pympi
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.pose.pose_file import write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.signs.bank import SignInstance, write_bank
from slt_fairseq.text.table import read_table, write_table
from tests.footage import write_video
from tests.helpers import run_slt

TIERS = ("--text-tier", "Translation*", "--gloss-tier", "Gloss*")
EXPORTED_TIERS = ("--text-tier", "sentence*", "--gloss-tier", "gloss*")


def write_file(path, content=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def build_link(url, **attributes):
    return {"MEDIA_URL": url, "MIME_TYPE": "video/mp4", **attributes}


def write_eaf(path, tiers, links=(), slots=(), prefix=""):
    """Write an ELAN file. `tiers` maps a name, or (name, participant, parent), to annotations.

    An annotation is (start, end, value), with times or names of `slots`, or a reference:
    (id, parent's id, previous id, value). Timed ones get the ids NAME1, NAME2 and so on.
    """
    slots, body = dict(slots), ""

    def get_slot_id(time):
        name = time if isinstance(time, str) else f"ts{len(slots) + 1}"
        slots.setdefault(name, None if isinstance(time, str) else time)
        return name

    def format_element(name, content="", **attributes):
        pairs = " ".join(f"{k}={quoteattr(str(v))}" for k, v in attributes.items() if v is not None)
        return f"<{name} {pairs}>{content}</{name}>\n"

    for key, annotations in tiers.items():
        name, participant, parent = (key, None, None) if isinstance(key, str) else key
        tier_content = ""
        for n, (*location, value) in enumerate(annotations, 1):
            value = format_element("ANNOTATION_VALUE", escape(value))
            if len(location) == 2:
                refs = {
                    "TIME_SLOT_REF1": get_slot_id(location[0]),
                    "TIME_SLOT_REF2": get_slot_id(location[1]),
                }
                element = format_element(
                    "ALIGNABLE_ANNOTATION", value, ANNOTATION_ID=f"{name}{n}", **refs
                )
            else:
                names = ("ANNOTATION_ID", "ANNOTATION_REF", "PREVIOUS_ANNOTATION")
                element = format_element(
                    "REF_ANNOTATION", value, **dict(zip(names, location, strict=True))
                )
            tier_content += format_element("ANNOTATION", element)
        body += format_element(
            "TIER", tier_content, TIER_ID=name, PARTICIPANT=participant, PARENT_REF=parent
        )
    header = format_element(
        "HEADER", "".join(format_element("MEDIA_DESCRIPTOR", **media) for media in links)
    )
    order = "".join(
        format_element("TIME_SLOT", TIME_SLOT_ID=k, TIME_VALUE=v) for k, v in slots.items()
    )
    # Valid, but with a version, a licence and no schema location that pympi fails on.
    content = (
        format_element("LICENSE", "free") + header + format_element("TIME_ORDER", order) + body
    )
    return write_file(path, prefix + format_element("ANNOTATION_DOCUMENT", content, VERSION="2.6"))


def format_srt(*cues):
    def format_time(seconds):
        return f"00:{int(seconds // 60):02d}:{seconds % 60:06.3f}".replace(".", ",")

    return "".join(
        f"{n}\n{format_time(start)} --> {format_time(end)}\n{text}\n\n"
        for n, (start, end, text) in enumerate(cues, 1)
    )


def run_table(directory, *flags, columns="gloss text"):
    output = directory / "corpus.tsv"
    run_slt("table", directory, "--output", output, "--overwrite", *flags)
    rows = [tuple(row[c] for c in columns.split()) for row in read_table(output, ["text"])]
    return [row[0] for row in rows] if " " not in columns else rows


def convert_subtitles(directory, content, *flags, name="talk.srt", columns="text"):
    write_file(directory / "talk.mp4")
    write_file(directory / name, content)
    return run_table(directory, *flags, columns=columns)


@pytest.fixture
def get_error_line(capsys):
    def run_command(*words):
        assert main([str(word) for word in words]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    return run_command


@pytest.fixture
def get_table_error(tmp_path, get_error_line):
    def run_command(*flags):
        line = get_error_line("table", tmp_path, "--output", tmp_path / "new.tsv", *flags)
        assert not (tmp_path / "new.tsv").exists()
        return line

    return run_command


@pytest.fixture
def eaf_path(tmp_path):
    """The path for an ELAN file, in a directory with its video."""
    write_file(tmp_path / "talk.mp4")
    return tmp_path / "talk.eaf"


def test_hands_are_merged_and_all_else_is_counted(eaf_path, capsys, recwarn):
    right = [(0, 400, "I"), (500, 900, "HOUSE"), (900, 1300, "HOUSE"), (1900, 2300, "THANK YOU")]
    left = [(520, 930, "HOUSE"), (1400, 5000, "BUOY"), (5000, 5100, " "), (8000, 8400, "STRAY")]
    text = [(2000, 4000, "Thanks\n a lot."), (0, 2000, 'My "houses" & <I>'), (5000, 6000, "")]
    write_eaf(
        eaf_path, {"Translation": text, "GlossR": right, "GlossL": left, "Mouth": [(0, 9, "x")]}
    )
    assert run_table(eaf_path.parent, *TIERS, columns="id video gloss text start end") == [
        ("talk_0001", "talk", "I HOUSE HOUSE BUOY", 'My "houses" & <I>', "0.000", "2.000"),
        ("talk_0002", "talk", "THANK_YOU", "Thanks a lot.", "2.000", "4.000"),
    ]
    out, err = capsys.readouterr()
    assert out.splitlines()[1:4] == [
        "kept 2 of 3 sentences; dropped 1 empty",
        "kept 5 of 8 glosses; dropped 1 empty, 1 as the second hand of a two-handed sign, "
        "1 outside the sentences",
        "Tiers read: Translation + GlossR + GlossL",
    ]
    assert not err and not recwarn


def test_tiers_are_listed_until_chosen(eaf_path, get_table_error):
    write_eaf(eaf_path, {"Translation [de]": [(0, 9, "a")], "Notes": []})
    assert (
        run_table(eaf_path.parent)
        == run_table(eaf_path.parent, "--text-tier", "translation [de]")
        == [("", "a")]
    )
    write_eaf(eaf_path, {"Translation": [(0, 9, "a")], "Gloss": [(0, 4, "A"), (5, 9, "B")]})
    assert get_table_error().endswith("are 'Gloss' (2), 'Translation' (1)")
    assert "'Glos' fits no tier; the tiers" in get_table_error(*TIERS[:3], "Glos")


@pytest.mark.parametrize("named", [True, False])
def test_each_signer_has_own_tiers_and_video(tmp_path, named):
    anna, ben = ("Anna", "Ben") if named else (None, None)
    tiers = {
        ("GlossR S1", anna, None): [(0, 500, "YES")],
        ("GlossR S2", ben, None): [(100, 600, "YES")],
        ("GlossL S2", ben, None): [(700, 900, "NO")],
        ("Translation S1", anna, None): [(0, 1000, "Yes.")],
        ("Translation S2", ben, None): [(50, 1000, "Yes, no.")],
    }
    names = ["x_Anna.mp4", "x_Ben.mp4"] if named else ["x_S1.mp4", "x_S2.mp4"]
    links = [
        build_link(write_file(tmp_path / names[1]).name, TIME_ORIGIN=2500),
        build_link(names[0]),
    ]
    write_file(tmp_path / names[0])
    write_eaf(tmp_path / "x.eaf", tiers, [*links, build_link("x.wav", MIME_TYPE="audio/x-wav")])
    expected = [
        (anna or "x s1", "YES", "0.000", "1.000", names[0]),
        (ben or "x s2", "YES NO", "2.550", "3.500", names[1]),
    ]
    assert run_table(tmp_path, *TIERS, columns="signer gloss start end media") == expected
    single_signer_flags = (
        "--text-tier",
        "Translation S1",
        "--gloss-tier",
        "Gloss*",
        "--video",
        "2",
    )
    assert run_table(tmp_path, *single_signer_flags) == [("YES", "Yes.")]


def test_an_ambiguous_video_is_an_error(tmp_path, get_table_error):
    links = [build_link(write_file(tmp_path / f"cam{n}.mp4").name) for n in (1, 2)]
    tiers = {"Translation_A": [(0, 900, "a")], "Translation_B": [(1000, 1900, "b")]}
    write_eaf(tmp_path / "x.eaf", tiers, links)
    assert "several videos (1 cam1.mp4, 2 cam2.mp4)" in get_table_error(*TIERS[:2])
    assert "fits none of its videos" in get_table_error(*TIERS[:2], "--video", "3")
    video_flags = ("--video", "*_A=cam2*", "--video", "B=1")
    assert run_table(tmp_path, *TIERS[:2], *video_flags, columns="media") == [
        "cam2.mp4",
        "cam1.mp4",
    ]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["Translation de", "Translation en"], "seem to translate the same signer"),
        (["Translation", "Gloss1", "Gloss2", "Gloss3", "Gloss4"], "one tier per hand"),
    ],
)
def test_ambiguous_tier_patterns(eaf_path, get_table_error, names, cause):
    write_eaf(eaf_path, {name: [(0, 900, name)] for name in names})
    assert cause in get_table_error(*TIERS)


def test_reference_tiers_follow_their_parents_and_their_order(eaf_path, capsys):
    words = [("w3", "Unit1", "w2", "c"), ("w1", "Unit1", None, "a"), ("w2", "Unit1", "w1", "b")]
    glosses = [(f"g{n}", f"w{n}", None, gloss) for n, gloss in [(2, "B"), (3, "C"), (1, "A")]]
    tiers = {
        ("Gloss", None, "Word"): [*glosses, ("g4", "gone9", None, "LOST")],
        ("Word", None, "Unit"): words,
        ("Translation", None, "Unit"): [("t1", "Unit1", None, "Abc.")],
        ("Unit", "Anna", None): [(1000, 4000, "")],
    }
    write_eaf(eaf_path, tiers)
    actual = run_table(eaf_path.parent, *TIERS, columns="signer gloss text start end")
    assert actual == [("Anna", "A B C", "Abc.", "1.000", "4.000")]
    assert "kept 3 of 4 glosses; dropped 1 without times" in capsys.readouterr().out


def test_unaligned_slots_order_glosses_but_cut_no_sentence(eaf_path, capsys):
    tiers = {
        "Translation": [("s1", "s2", "One."), ("s2", "u9", "Two.")],
        ("Gloss", None, "Translation"): [("u2", "s2", "C"), ("s1", "u1", "A"), ("u1", "u2", "B")],
    }
    write_eaf(eaf_path, tiers, slots={"s1": 0, "s2": 3000})
    assert run_table(eaf_path.parent, *TIERS) == [("A B C", "One.")]
    assert "dropped 1 without times of their own" in capsys.readouterr().out


def test_a_tier_of_whole_gloss_lines(eaf_path):
    for name, line in [("a", "RAIN TOMORROW"), ("b", "SUN NOW")]:
        tiers = {"Translation": [(0, 900, name)], "Gloss": [(0, 900, line)]}
        write_eaf(eaf_path.with_stem(name), tiers, [build_link("talk.mp4")])
    assert run_table(eaf_path.parent, *TIERS, columns="gloss") == ["RAIN TOMORROW", "SUN NOW"]


@pytest.mark.parametrize(
    ("media", "location"),
    [
        (build_link("file:///gone/a.mp4", RELATIVE_MEDIA_URL="../film/a.mp4"), "film/a.mp4"),
        (build_link("file:///C:/Users/x/K%C3%B6ln%201.mp4"), "eaf/Ko\u0308ln 1.mp4"),
        (build_link(r"D:\corpus\film\50%25 #1.mp4"), "eaf/film/50%25 #1.mp4"),
        (build_link("file://server/share/a.mpg"), "eaf/a.MP4"),
        (build_link("file:///gone/before.mp4"), "eaf/x.mov"),
        (build_link("file:///gone/a.mp4"), "store/deep/a.mp4"),
    ],
)
def test_media_are_found(tmp_path, media, location):
    write_file(tmp_path / location)
    write_file(tmp_path / "store" / "other.mp4")
    write_eaf(tmp_path / "eaf" / "x.eaf", {"T": [(0, 9, "a")]}, [media])
    assert run_table(tmp_path, "--media", tmp_path / "store", columns="media") == [location]


def test_missing_videos_are_named(tmp_path, get_table_error):
    write_eaf(tmp_path / "x.eaf", {"T": [(0, 9, "a")]}, [build_link("gone.mp4")])
    assert "dropped 1 without a video" in (line := get_table_error()) and line.endswith(": x.eaf")


def test_entities_are_rejected(eaf_path, get_table_error):
    secret = write_file(eaf_path.with_name("secret.txt"), "hidden")
    nested_entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    for entities in (
        f'<!ENTITY e0 "ha">{nested_entities}',
        f'<!ENTITY e9 SYSTEM "{secret.as_uri()}">',
    ):
        write_eaf(eaf_path, {"T": [(0, 9, "@")]}, prefix=f"<!DOCTYPE x [{entities}]>")
        write_file(eaf_path, eaf_path.read_text().replace("@", "&e9;"))
        assert "it has a DOCTYPE" in get_table_error()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("</TIER>", "", "its XML is broken"),
        ('TIME_SLOT_ID="ts2"', 'TIME_SLOT_ID="ts7"', "'ts2' is missing"),
        ('TIME_VALUE="9"', 'TIME_VALUE="0:09"', "'0:09'"),
        ('TIER_ID="T"', 'TIER_ID="T" PARENT_REF="T"', "cycle"),
        ('"T2"', '"T1"', "two annotations have the same id"),
        ("<HEADER ", '<HEADER TIME_UNITS="PAL-frames"', "PAL-frames"),
    ],
)
def test_broken_elan_files(eaf_path, get_table_error, old, new, cause):
    write_file(
        eaf_path,
        write_eaf(eaf_path, {"T": [(0, 9, "a"), (10, 19, "b")]}).read_text().replace(old, new),
    )
    assert f"{eaf_path} is not a valid ELAN file" in (line := get_table_error()) and cause in line


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", "\r\n"), ("", "\r")])
def test_cues_become_sentences(tmp_path, capsys, mark, newline):
    content = format_srt(
        (0, 1, "♪ la la\nla ♪"),
        (1, 2, '{\\an8}<font color="red">ANNA: Fish &amp; chips</font>\n<i>cost 3 < x</i>'),
        (2.2, 3, "(in euros) and y > 2."),
        (3, 4, "[door slams]"),
        (4, 5, "- Ask Dr."),
        (5, 6, "med. Ott. [sighs]"),
        (6, 7, "An open end"),
        (10, 11, "-5 degrees in\n1989"),
    )
    content = mark + content.replace("\n", newline)
    assert convert_subtitles(tmp_path, content, "--offset", "1.5", columns="text start end") == [
        ("Fish & chips cost 3 < x (in euros) and y > 2.", "2.500", "4.500"),
        ("Ask Dr. med. Ott.", "5.500", "7.500"),
        ("An open end", "7.500", "8.500"),
        ("-5 degrees in 1989", "11.500", "12.500"),
    ]
    assert "kept 6 of 8 cues; dropped 2 without speech" in capsys.readouterr().out
    assert len(convert_subtitles(tmp_path, content, "--keep-cues")) == 6
    assert convert_subtitles(tmp_path, content, "--offset=-6.5", columns="start") == [
        "0.000",
        "3.500",
    ]


def test_webvtt(tmp_path):
    content = (
        "WEBVTT - a talk\n\nSTYLE\n::cue { color: red }\n\nintro\n00:01.50 --> 00:02.000 line:0\n"
        "<v.loud Anna>Wait&nbsp;for</v>\n\nNOTE checked from\n00:01.000 to 00:02.000\n\ncue two\n"
        "00:02.000 --> 00:03.000\n<v Ben>From 1:00:00.5 to 2:00:00.5 &lt;b&gt;.\n\nempty\n"
        "00:03.000 --> 00:04.000\n\n01:00:00.000 --> 01:00:01.000\n"
        "<ruby>明<rt>あ</rt></ruby>日は\n雨。\n\nNOTE the end"
    )
    assert convert_subtitles(tmp_path, content, name="talk.de.vtt", columns="id text start") == [
        ("talk_0001", "Wait for", "1.500"),
        ("talk_0002", "From 1:00:00.5 to 2:00:00.5 <b>.", "2.000"),
        ("talk_0003", "明日は雨。", "3600.000"),
    ]


def test_rolling_captions_give_each_word_once(tmp_path, capsys):
    cues = [
        ("00.000", "02.000", " \nit<00:00:00.500><c> will</c><00:00:01.000><c> rain</c>"),
        ("02.000", "02.010", "it will rain\n "),
        ("02.010", "03.000", "it will rain\nin the"),
        ("03.000", "04.000", "it will rain\nin the north"),
        ("09.000", "10.000", "in the north"),
    ]
    content = "WEBVTT\n\n" + "".join(f"00:00:{a} --> 00:00:{b}\n{text}\n\n" for a, b, text in cues)
    actual = convert_subtitles(tmp_path, content, name="talk.vtt")
    assert actual == ["it will rain", "in the", "north", "in the north"]
    out = capsys.readouterr().out
    assert "dropped 1 repeated" in out and "No punctuation" in out


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (format_srt((0, 1, "Köln")).encode("cp1252"), "line 3: not UTF-8 text"),
        (format_srt((0, 1, "Köln")).encode("utf-16"), "line 1: not UTF-8 text"),
        (
            format_srt((0, 1, "a")) + "2\n00:00:02,000 -> 00:00:03,000\nb\n",
            "line 6: '00:00:02,000 ->",
        ),
        (format_srt((0, 1, "a")) + "2\nb\n", "line 5: this cue has no times"),
        ("Just words.", "has no line of times"),
        ("", "1 without speech"),
    ],
)
def test_broken_subtitles(eaf_path, get_table_error, content, cause):
    write_file(eaf_path.with_suffix(".srt"), content)
    assert cause in get_table_error()


def test_one_language_is_chosen(eaf_path, get_table_error):
    write_file(eaf_path.with_name("talk.en.srt"), format_srt((0, 1, "Rain.")))
    write_file(eaf_path.with_name("talk.de-DE.srt"), format_srt((0, 1, "Regen.")))
    write_file(eaf_path.with_name("._talk.srt"), b"\xff")
    write_file(eaf_path.with_name("talk.2.srt"), format_srt((0, 1, "Another take.")))
    assert "both subtitle talk.mp4" in get_table_error()
    assert run_table(eaf_path.parent, "--lang", "de", columns="text") == ["Regen."]


def test_quotation_marks_survive_the_table(tmp_path):
    assert convert_subtitles(tmp_path, format_srt((0, 1, '"Yes, go."'))) == ['"Yes, go."']


def test_the_table_holds_no_formula_and_reads_back_exactly(tmp_path):
    texts = ["=1+1", "+x", "-5 degrees", "@x", "'=1+1", '"=1", he said', "'Tis"]
    write_file(tmp_path / "-a7.mp4")
    write_file(tmp_path / "-a7.srt", format_srt(*((n, n + 1, t) for n, t in enumerate(texts))))
    assert run_table(tmp_path, "--keep-cues", columns="id text media") == [
        (f"-a7_{n:04d}", text, "./-a7.mp4") for n, text in enumerate(texts, 1)
    ]
    rows = csv.reader((tmp_path / "corpus.tsv").read_text().splitlines(), delimiter="\t")
    assert not {cell[:1] for row in rows for cell in row} & set("=+-@")


@pytest.mark.parametrize(
    ("links", "files", "flags", "expected_media", "expected_start"),
    [
        ([], "talk.pose", [], "talk.pose", "1.000"),
        ([], "talk.pose talk.mp4", [], "talk.mp4", "1.000"),
        (["a.pose", "a.csv"], "poses/a.pose poses/a.mp4", [], "poses/a.pose", "1.500"),
        (["a.mp4"], "poses/a.mp4.pose", [], "poses/a.mp4.pose", "1.000"),
        (["a.mp4", "b.pose"], "a.mp4 b.pose", [], "a.mp4", "1.000"),
        (["a.mp4", "b.pose"], "b.pose", [], "b.pose", "1.500"),
        (["a.mp4", "b.pose"], "a.mp4 b.pose", ["--video", "*.pose"], "b.pose", "1.500"),
    ],
)
def test_pose_files_as_media(tmp_path, links, files, flags, expected_media, expected_start):
    descriptors = [
        build_link(
            f"file:///C:/old/{name}", MIME_TYPE="unknown", TIME_ORIGIN=500 * name.endswith("pose")
        )
        for name in links
    ]
    write_eaf(tmp_path / "talk.eaf", {"Translation": [(1000, 2000, "Rain.")]}, descriptors)
    for name in files.split():
        write_file(tmp_path / name)
    rows = run_table(tmp_path, "--media", tmp_path, *flags, columns="media start")
    assert rows == [(expected_media, expected_start)]


def test_overwriting_needs_the_flag(eaf_path, get_error_line):
    source, output = (
        write_file(eaf_path.with_suffix(".srt"), format_srt((0, 1, "Rain."))),
        eaf_path.with_name("t.tsv"),
    )
    for _ in range(2):
        run_slt("table", source, "--output", output)
    write_file(output, "edited")
    assert "t.tsv, which was modified" in get_error_line("table", source, "--output", output)
    assert output.read_text() == "edited"
    eaf_path.with_name("link.tsv").symlink_to(source)
    for input_path in (source, eaf_path.with_suffix(".mp4"), eaf_path.with_name("link.tsv")):
        assert "--output" in get_error_line("table", source, "--output", input_path, "--overwrite")
    assert source.read_text() == format_srt((0, 1, "Rain."))


def test_from_annotated_videos_to_features_and_back(tmp_path):
    for index, name in enumerate("abc"):
        # Each video has its own contrast, so that none is a copy, and the same mean brightness.
        contrast = np.broadcast_to(np.repeat([8 * index, -8 * index], 8)[:, None], (16, 16, 3))
        frames = [(4 * n + contrast).clip(0, 255).astype(np.uint8) for n in range(60)]
        write_video(tmp_path / "in" / f"{name}.mp4", frames, fps=20)
        tiers = {
            ("Translation", "Anna", None): [(0, 1000, f"{name} one"), (1000, 2000, f"{name} two")],
            "Gloss": [(0, 500, "A"), (500, 900, "B"), (1000, 1400, "B"), (1400, 1900, "C")],
        }
        write_eaf(
            tmp_path / "in" / f"{name}.eaf", tiers, [build_link(f"{name}.mp4", TIME_ORIGIN=500)]
        )
    run_slt("table", tmp_path / "in", "--output", tmp_path / "t" / "corpus.tsv", *TIERS)
    flags = ("--lang", "en", "--feats", "rgb", "--output", tmp_path / "data")
    run_slt("prepare", "--corpus", tmp_path / "t" / "corpus.tsv", *flags)
    run_slt("features", tmp_path / "data", "--fps", 10, "--frame-size", 16)
    data = DataDirectory(tmp_path / "data")
    clips, store = data.read_clips("train"), FeatureStore(data.get_store_path("train"))
    assert store.n_frames.tolist() == [10, 10]
    assert store.read_rows(np.array([0, 10])).mean((1, 2, 3)) == pytest.approx([40, 120], abs=2)

    spans = [(0, 4), (5, 10)]
    signs = [
        SignInstance(clip.id, "Anna", gloss, *span, 0.5)
        for clip in clips
        for gloss, span in zip(clip.gloss.split(), spans, strict=True)
    ]
    write_bank(tmp_path / "bank", signs, [], {})
    run_slt("annotate", data.path, "--bank", tmp_path / "bank", "--output", tmp_path / "out")
    (path,) = (tmp_path / "out").iterdir()
    document = pympi.Eaf(path)
    assert document.get_annotation_data_for_tier("gloss Anna") == [
        (500, 900, "A"), (1000, 1500, "B"), (1500, 1900, "B"), (2000, 2500, "C"),
    ]  # fmt: skip
    assert "automatic" in document.get_parameters_for_tier("gloss Anna")["ANNOTATOR"]
    (media,) = document.media_descriptors
    assert (media["RELATIVE_MEDIA_URL"], media["MIME_TYPE"]) == (
        f"../in/{path.stem}.mp4",
        "video/mp4",
    )
    imported_rows = run_table(
        tmp_path / "out", *EXPORTED_TIERS, columns="signer gloss text start end"
    )
    assert imported_rows == [
        (c.signer, c.gloss, c.text, f"{c.start:.3f}", f"{c.end:.3f}") for c in clips
    ]


def test_round_trip_of_pose_media(tmp_path):
    for index, name in enumerate("abc"):
        points = np.random.default_rng(index).uniform(0.5, 1, (12, 543, 4)).astype(np.float32)
        write_pose(write_file(tmp_path / f"in/{name}.pose"), PoseTrack(points, 25, 210, 260))
        tiers = {"Translation": [(0, 400, f"={name}")], "Gloss": [(0, 400, "-A")]}
        write_eaf(tmp_path / f"in/{name}.eaf", tiers, [build_link(f"{name}.pose")])
    table = tmp_path / "in/corpus.tsv"
    run_slt("table", table.parent, "--output", table, *TIERS)
    run_slt("prepare", "--corpus", table, "--lang", "en", "--output", tmp_path / "data")
    run_slt("features", tmp_path / "data")
    (clip,) = DataDirectory(tmp_path / "data").read_clips("train")
    write_bank(tmp_path / "bank", [SignInstance(clip.id, "", "-A", 0, 2, 0.5)], [], {})
    run_slt("annotate", tmp_path / "data", "--bank", tmp_path / "bank", "--output", tmp_path / "o")
    assert run_table(tmp_path / "o", *EXPORTED_TIERS, columns="gloss text media end") == [
        ("-A", f"={clip.id[0]}", f"../in/{clip.id[0]}.pose", "0.400")
    ]


def write_aligned_data(directory, rows):
    """Write data and a bank of equal spans, from (id, signer, gloss, text, media, start, end)."""
    rng = np.random.default_rng(0)
    held_out_rows = [(split, "", "A", "held", f"{split}.npy", "", "") for split in ("dev", "test")]
    for media in {row[4] for row in rows + held_out_rows}:
        np.save(write_file(directory / media), rng.random((250, 2)))
    columns = ["id", "signer", "gloss", "text", "media", "start", "end", "split"]
    listed = [*((*row, "train") for row in rows), *((*row, row[0]) for row in held_out_rows)]
    write_table(directory / "source.tsv", columns, listed)
    run_slt(
        "prepare",
        "--corpus",
        directory / "source.tsv",
        "--lang",
        "en",
        "--output",
        directory / "data",
    )
    run_slt("features", directory / "data")
    data = DataDirectory(directory / "data")
    signs = []
    for clip, n in zip(
        data.read_clips("train"), FeatureStore(data.get_store_path("train")).n_frames, strict=True
    ):
        edges = np.linspace(0, n, len(clip.gloss.split()) + 1).astype(int).tolist()
        cuts = zip(clip.gloss.split(), itertools.pairwise(edges), strict=True)
        signs += [SignInstance(clip.id, clip.signer, gloss, *span, 0.25) for gloss, span in cuts]
    write_bank(directory / "bank", signs, [], {})
    return ["annotate", data.path, "--bank", directory / "bank", "--output", directory / "out"]


def test_round_trip_of_overlapping_clips(tmp_path):
    rng = random.Random(1)
    rows = []
    for n in range(60):
        start = rng.randrange(8000)
        times = f"{start / 1000:.3f}", f"{(start + rng.randrange(300, 2000)) / 1000:.3f}"
        gloss = " ".join(rng.choices(["A", "A", "<B>", "C&D", "雨"], k=rng.randint(1, 4)))
        signer, media = rng.choice(["", "S", "S (2)", "<T>"]), rng.choice(["a/x", "b/x", "b/X"])
        rows.append((f"../{n}", signer, gloss, f'"{n}" ]]> &amp;', f"{media}.npy", *times))
    run_slt(*write_aligned_data(tmp_path, rows))
    files = list((tmp_path / "out").iterdir())
    assert len({file.name.lower() for file in files}) == 3
    assert sorted(tmp_path.rglob("*.eaf")) == sorted(files)
    for document in map(pympi.Eaf, files):
        for tier in (name for name, (timed, *_) in document.tiers.items() if timed):
            spans = sorted(document.get_annotation_data_for_tier(tier))
            assert all(a[0] < a[1] <= b[0] for a, b in itertools.pairwise(spans))
    imported_rows = run_table(
        tmp_path / "out", *EXPORTED_TIERS, columns="signer gloss text media start end"
    )
    assert sorted(imported_rows) == sorted((*row[1:4], f"../{row[4]}", *row[5:]) for row in rows)


def test_ctm_and_control_characters(tmp_path):
    rows = [("z 1", "", "A B", "a\x07b", "x.npy", 2, 2.99), (";;a", "", "C", "c", "y.npy", "", "")]
    words = write_aligned_data(tmp_path, rows)
    run_slt(*words, "--format", "ctm")
    assert (tmp_path / "out" / "alignments.ctm").read_text().splitlines() == [
        "%3B;a 1 0.000 10.000 C 0.250",
        "z%201 1 0.000 0.480 A 0.250",
        "z%201 1 0.480 0.510 B 0.250",
    ]
    run_slt(*words)
    values = ElementTree.parse(tmp_path / "out" / "x.eaf").iter("ANNOTATION_VALUE")
    assert [value.text for value in values] == ["a␇b", "A", "B", "0.250", "0.250", "z 1"]


def test_edited_files_are_kept_and_mismatched_banks_are_rejected(tmp_path, capsys, get_error_line):
    words = write_aligned_data(
        tmp_path, [(name, "", "A", "a", f"{name}.npy", "", "") for name in "xyz"]
    )
    user_file = write_file(tmp_path / "out" / "z.eaf", "a linguist's own")
    run_slt(*words)
    edited = tmp_path / "out" / "x.eaf"
    content = edited.read_text().replace(">A<", ">B<")
    write_file(edited, content)
    write_bank(tmp_path / "bank", [SignInstance(name, "", "A", 5, 9, 1) for name in "xyz"], [], {})
    run_slt(*words)
    assert "stay as they are: x.eaf, z.eaf;" in capsys.readouterr().out
    assert (edited.read_text(), user_file.read_text()) == (content, "a linguist's own")
    rewritten = pympi.Eaf(tmp_path / "out" / "y.eaf")
    assert rewritten.get_annotation_data_for_tier("gloss") == [(200, 360, "A")]

    shutil.rmtree(tmp_path / "out")
    for sign, cause in [
        (SignInstance("dev", "", "A", 0, 9, 1), "dev is not in the training split"),
        (SignInstance("x", "", "B", 0, 9, 1), "x has other glosses"),
        (SignInstance("x", "", "A", 0, 251, 1), "x has only 250 frames"),
    ]:
        write_bank(tmp_path / "bank", [sign], [], {})
        assert cause in get_error_line(*words)
    assert not (tmp_path / "out").exists()
