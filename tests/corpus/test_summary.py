import json
import random

import pytest

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import Corpus, ReaderOptions, RejectedClip
from slt_fairseq.corpus.readers import gsl, phoenix14t
from slt_fairseq.corpus.statistics import compute_corpus_statistics
from slt_fairseq.corpus.summary import read_summary, write_summary
from slt_fairseq.text.table import read_table

ROWS = {
    "train": [
        ("ann", "RAIN NORTH", "Rain in the north."),
        ("bob", "NORTH RAIN", "rain in the North"),
        ("bob", "SUN", "Sun, sun!"),
    ],
    "dev": [("ann", "SUN", "RAIN in the north?"), ("", "", "fog in the south")],
    "test": [("cem", "SUN FOG", "the sun")],
}
TABLE = """\
                                 train          dev         test
clips                                3            2            1
  rejected                           0            0            0
signers                              2            1            1
  clips by one in train                 1 (100.0 %)    0 (0.0 %)
unique sentences            2 (66.7 %)  2 (100.0 %)  1 (100.0 %)
  clips with one in train                1 (50.0 %)    0 (0.0 %)
word types                           5            6            2
  seen once                  0 (0.0 %)   4 (66.7 %)  2 (100.0 %)
word tokens                         10            8            2
  out of vocabulary                      2 (25.0 %)    0 (0.0 %)
unique gloss sequences     3 (100.0 %)  1 (100.0 %)  1 (100.0 %)
  clips with one in train               1 (100.0 %)    0 (0.0 %)
gloss types                          3            1            2
  seen once                 1 (33.3 %)  1 (100.0 %)  2 (100.0 %)
gloss tokens                         5            1            2
  out of vocabulary                       0 (0.0 %)   1 (50.0 %)"""


def build_corpus(rows=ROWS, **fields):
    splits = {s: [Clip(f"{s}{n}", *row, "") for n, row in enumerate(rows[s])] for s in rows}
    return Corpus(splits, **fields)


def build_text_corpus(train, dev=(), test=()):
    splits = {"train": train, "dev": dev, "test": test}
    return build_corpus({split: [("", "", t) for t in found] for split, found in splits.items()})


def get_column(summary, name, key):
    return [statistics[name][key] for statistics in summary["splits"].values()]


def test_the_table_and_the_files(tmp_path):
    assert read_summary(tmp_path) is None
    assert write_summary(tmp_path, build_corpus()) == TABLE
    assert (tmp_path / "rejected.tsv").read_text() == "id\tsplit\treason\tmedia\n"
    stored = json.loads((tmp_path / "corpus.json").read_text())
    assert (stored["format"], stored["version"]) == ("slt_fairseq.corpus", 1)
    assert read_summary(tmp_path) == compute_corpus_statistics(build_corpus())


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("¿Lloverá mañana?", "lloverá mañana"),
        ("«Regen» \u2013 und „Schnee“.", "regen und schnee"),
        ("ΟΔΟΣ", "οδος"),
        ("rain,snow\u2014and/or...fog", "rain snow and or fog"),
        ("It\u2019s 3.5,or 4.", "it's 3,5 or 4"),
        ("बारिश होगी।", "बारिश होगी"),
    ],
)
def test_case_and_punctuation_make_no_new_words(text, plain):
    dev = compute_corpus_statistics(build_text_corpus([plain], [text]))["splits"]["dev"]["text"]
    assert (dev["tokens"], dev["unseen_tokens"], dev["in_train"]) == (len(plain.split()), 0, 1)


def test_statistics_equal_a_plain_count_of_the_undecorated_text():
    rng = random.Random(0)
    words = [f"wört{n}" for n in range(40)]
    train, dev = ([rng.choices(words, k=rng.randint(1, 2)) for _ in range(50)] for _ in range(2))

    def decorate(sentence):
        forms = (str.upper, str.title, '"{}",'.format, "({})".format, "{} !".format)
        return " ".join(rng.choice(forms)(word) for word in sentence)

    corpus = build_text_corpus(map(decorate, train), map(decorate, dev))
    train_tokens, tokens = (
        [word for sentence in split for word in sentence] for split in (train, dev)
    )
    assert compute_corpus_statistics(corpus)["splits"]["dev"]["text"] == {
        "clips": 50,
        "unique": len(set(map(tuple, dev))),
        "in_train": sum(sentence in train for sentence in dev),
        "tokens": len(tokens),
        "types": len(set(tokens)),
        "seen_once": sum(tokens.count(word) == 1 for word in words),
        "unseen_tokens": sum(word not in train_tokens for word in tokens),
    }


def test_chinese_counts_characters_and_absent_columns_have_no_lines(tmp_path):
    text = write_summary(
        tmp_path, build_text_corpus(["明天下雨。", "明天\uff0c晴"], ["下雪\uff01"])
    )
    summary = read_summary(tmp_path)
    assert get_column(summary, "text", "types") == [5, 2, 0]
    assert get_column(summary, "text", "unseen_tokens") == [0, 1, 0]
    assert "character types" in text
    assert not any(word in text for word in ("word", "gloss", "signer", "published"))


@pytest.mark.parametrize(
    ("published", "cells", "verdict"),
    [
        ({"train": 3, "dev": 2, "test": 1}, "3 2 1", "The clip counts equal the published ones."),
        ({"all": 6}, "6", "The clip counts equal the published ones."),
        (
            {"train": 7096, "dev": 2, "test": 2},
            "7,096 2 2",
            "warning: the clip counts differ from the published ones (train has 3 instead of "
            "7,096; test has 1 instead of 2), so scores are not comparable with published ones",
        ),
        ({"all": 5}, "5", "(the corpus has 6 instead of 5), so scores are not comparable"),
    ],
)
def test_counts_are_compared_with_the_published_ones(tmp_path, published, cells, verdict):
    table, line = write_summary(tmp_path, build_corpus(published=published)).split("\n\n")
    assert table.splitlines()[2].split() == ["published", *cells.split()]
    assert verdict in line


def test_the_first_rejected_clips_are_shown_and_all_are_written(tmp_path):
    rejected = [
        RejectedClip("lost", "", "has no\tsplit\n"),
        RejectedClip("cut", "dev", "has no frames", "/two  spaces/cut"),
        *(RejectedClip(f"mute{n}", "train", "has no text") for n in range(21)),
    ]
    corpus = build_corpus(rejected=rejected, notes=["A note."])
    table, listing, notes = write_summary(tmp_path, corpus).split("\n\n")
    assert table.splitlines()[0].split() == ["train", "dev", "test", "all"]
    assert table.splitlines()[2].split() == ["rejected", "21", "1", "0", "23"]
    title, *lines = listing.splitlines()
    assert str(tmp_path / "rejected.tsv") in title
    assert lines[1] == "  cut (dev): has no frames (/two  spaces/cut)"
    assert lines[19:] == ["  mute17 (train): has no text", "  and 3 more"]
    assert notes == "A note."
    rows = read_table(tmp_path / "rejected.tsv", RejectedClip._fields, ours=True)
    assert [RejectedClip(**row.cells) for row in rows] == [
        ("lost", "", "has no split", ""),
        *rejected[1:],
    ]


def test_the_statistics_of_phoenix(real_data):
    summary = compute_corpus_statistics(
        phoenix14t.read_corpus(real_data / "phoenix14t", ReaderOptions(feats="gloss"))
    )
    assert get_column(summary, "text", "types") == [2887, 951, 1001]
    assert get_column(summary, "text", "unique") == [6853, 509, 630]
    assert get_column(summary, "text", "in_train") == [7096, 25, 32]
    assert get_column(summary, "gloss", "types") == [1085, 393, 411]
    assert get_column(summary, "gloss", "tokens") == [55247, 3748, 4264]
    assert get_column(summary, "signer", "unique") == [9, 9, 9]


def test_the_overlap_in_gsl(real_data):
    """Comparing the files' raw strings gives 575 and 872 (SI), and 389 and 148 (SD).

    That counts empty translations, and misses sentences that differ by a stray space.
    """
    si, sd = (
        compute_corpus_statistics(
            gsl.read_corpus(real_data / "gsl", ReaderOptions(feats="gloss", split_by=split))
        )
        for split in ("si", "sd")
    )
    assert get_column(si, "text", "in_train")[1:] == [580, 872]
    assert get_column(si, "signer", "in_train")[1:] == [0, 0]
    assert get_column(sd, "text", "in_train")[1:] == [389, 143]
    assert get_column(sd, "gloss", "in_train")[1:] == [0, 0]
