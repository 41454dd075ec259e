"""Reading known sentence times."""

import math

import pympi
import pytest

from slt_fairseq.errors import SltError
from slt_fairseq.inference.segment_times import read_segment_times

SENTENCES, GLOSSES = [(500, 2000), (2500, 4000)], [(500, 900), (900, 2000), (2500, 4000)]
EXPECTED = [(0.5, 2.0), (2.5, 4.0)]


def write_eaf(path, tiers, origins=()):
    document = pympi.Eaf()
    for name, spans in tiers.items():
        document.add_tier(name)
        for start, end in spans:
            document.add_annotation(name, start, end, "")
    for name, origin in origins:
        document.add_linked_file(f"file:///{name}", mimetype="video/mp4", time_origin=origin)
    document.to_file(path)
    return path


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.srt",
            "1\n00:00:02,500 --> 00:00:04,000\n[music]\n\n2\n00:00:00,500 --> 00:00:02,000\n",
        ),
        ("a.srt", "1\n00:00:00,500 --> 00:00:02,000\n\n2\n00:00:02,500 --> 00:00:04,000\n\n"),
        ("a.VTT", "WEBVTT\n\n00:00.500 --> 00:02.000\n\n00:02.500 --> 00:04.000 line:0\nx\n"),
    ],
)
def test_every_cue_is_a_segment(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    assert read_segment_times(tmp_path / name) == EXPECTED


@pytest.mark.parametrize(
    ("tiers", "tier_name"),
    [
        ({"a": SENTENCES}, None),
        ({"de": SENTENCES, "en": SENTENCES}, None),
        ({"Gloss": GLOSSES, "Free Translation": SENTENCES}, None),
        ({"Translation": GLOSSES, "Satz": SENTENCES}, "satz"),
    ],
)
def test_the_sentence_tier_is_selected(tmp_path, tiers, tier_name):
    assert read_segment_times(write_eaf(tmp_path / "a.eaf", tiers), tier_name) == EXPECTED


def test_ambiguous_tiers_are_listed(tmp_path):
    path = write_eaf(tmp_path / "a.eaf", {"a": SENTENCES, "b": GLOSSES})
    for tier_name in (None, "c"):
        with pytest.raises(SltError, match=r"a\.eaf.*--segments-tier.*'a' \(2\), 'b' \(3\)"):
            read_segment_times(path, tier_name)


def test_the_time_origin_of_the_input_applies(tmp_path):
    path = write_eaf(tmp_path / "a.eaf", {"a": SENTENCES}, [("x.mp4", 1000), ("y.mp4", 0)])
    assert read_segment_times(path, media_name="videos/x.pose") == [(1.5, 3.0), (3.5, 5.0)]
    with pytest.raises(SltError, match="different time offsets"):
        read_segment_times(path, media_name="z.mp4")


@pytest.mark.parametrize(
    "source", [[], 5, [1, 2], [(2, 1)], [(-1, 1)], [(0, math.nan)], ["12"], "missing.srt", __file__]
)
def test_invalid_segments_are_rejected(source):
    with pytest.raises(SltError, match="segment"):
        read_segment_times(source)
