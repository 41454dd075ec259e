"""The table of sign boundaries from slt table, and its round trip through slt annotate."""

import random
import shutil
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pympi
import pytest

from slt_fairseq.annotations.eaf import read_eaf
from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DATA_FORMAT
from slt_fairseq.corpus.manifest import Clip, write_manifest
from slt_fairseq.features.store_writer import StoreWriter
from slt_fairseq.signs.bank import SignInstance, write_bank
from slt_fairseq.signs.boundary_table import read_boundary_table
from slt_fairseq.text.table import read_table, write_table
from tests.annotations.test_annotations import TIERS, write_eaf, write_file
from tests.helpers import run_slt


def write_data(directory, clips, frame_counts, fps=25):
    write_manifest(directory / "data/train.tsv", clips)
    config = {"lang": "en", "features": "../dump", "simulated": False}
    DATA_FORMAT.write_json(directory / "data/config.yaml", config)
    writer = StoreWriter(directory / "dump/train.h5")
    for clip, frame_count in zip(clips, frame_counts, strict=True):
        writer.add_clip(clip.id, np.zeros((frame_count, 1), np.float32))
    writer.write(
        [clip.id for clip in clips], {"kind": "imported", "dim": 1, "stride": 1, "fps": fps}
    )


def annotate_signs(directory, signs):
    write_bank(directory / "bank", signs, [], {})
    run_slt(
        "annotate", directory / "data", "--bank", directory / "bank", "--output", directory / "eaf"
    )


def save_document(path, edit=lambda document: None):
    """Rewrite the file with another serialisation, and the annotator changed, as in ELAN."""
    document = pympi.Eaf(path)
    document.add_property("URN", "urn:nl-mpi-tools-elan-eaf:0")
    for *_, attributes, _ in document.tiers.values():
        if "gloss" in attributes["TIER_ID"]:
            attributes["ANNOTATOR"] = "Kim"
    edit(document)
    path.unlink()
    document.to_file(path)


def read_boundaries(directory, *flags, fps=25, source="eaf"):
    """Run slt table, and return each sign's (id, gloss, start, end) in frames."""
    run_slt("table", directory / source, "--output", directory / "new.tsv", *flags)
    rows = list(read_table(directory / "new.signs.tsv", ["id", "gloss", "start", "end", "unit"]))
    assert all(row["unit"] == "seconds" for row in rows)
    return [
        (row["id"], row["gloss"], *(round(float(row[key]) * fps) for key in ("start", "end")))
        for row in rows
    ]


def read_column(path, column):
    return [row[column] for row in read_table(path, [column])]


@pytest.mark.parametrize("fps", [7.5, 25, 30000 / 1001, 240])
def test_a_saved_file_gives_the_banks_frames_exactly(tmp_path, fps):
    rng = random.Random(0)
    clips, frame_counts, signs = [], [], []
    for n in range(40):
        frame_count, start = rng.randint(4, 60), round(rng.uniform(0, 7200), 4)
        end = start + (frame_count + rng.choice([-1, -0.9, -0.4, 0, 0.6])) / fps
        clip = Clip(f'-{n} "x"', rng.choice("ST"), "A =B C", "a", str(tmp_path / "long.mp4"))
        clip = rng.choice(
            [
                replace(clip, start=start, end=end),
                replace(clip, media=str(write_file(tmp_path / f"{n}.npy"))),
                replace(clip, media=str(tmp_path / "all.h5"), part=f"group{n}"),
            ]
        )
        edges = sorted(rng.sample(range(frame_count), 3))
        edges.append(rng.choice([frame_count, max(frame_count - 1, edges[-1] + 1)]))
        signs.append(SignInstance(clip.id, clip.signer, "", 0, edges[0], 1, "rest_before"))
        signs += [
            SignInstance(
                clip.id, clip.signer, gloss, *span, 0.5, rng.choice(["aligned", "outlier"])
            )
            for gloss, span in zip(clip.gloss.split(), pairwise(edges), strict=True)
        ]
        clips.append(clip)
        frame_counts.append(frame_count)
    write_data(tmp_path, clips, frame_counts, fps)
    annotate_signs(tmp_path, signs)
    assert read_boundaries(tmp_path, fps=fps) == []  # nobody has saved a file
    for path in (tmp_path / "eaf").glob("*.eaf"):
        save_document(path)
    expected = sorted((sign.id, *sign[2:5]) for sign in signs if sign.gloss)
    assert sorted(read_boundaries(tmp_path, fps=fps)) == expected
    lengths = {clip.id: count for clip, count in zip(clips, frame_counts, strict=True)}
    known = read_boundary_table(tmp_path / "new.signs.tsv", lengths, fps)
    assert sorted((key, s.gloss, s.start, s.end) for key in known for s in known[key]) == expected
    assert sorted(read_column(tmp_path / "new.tsv", "id")) == sorted(clip.id for clip in clips)
    assert "\n'-" in (tmp_path / "new.signs.tsv").read_text().replace('"', "")


@pytest.fixture
def annotated_directory(tmp_path):
    """Clip x is seconds 10 to 12 of a video, and y is an array. Both have the signs A, B and C."""
    clips = [
        Clip("x", "", "A B C", "one", str(write_file(tmp_path / "x.mp4")), 10, 12),
        Clip("y", "", "A B C", "two", str(write_file(tmp_path / "y.npy"))),
    ]
    write_data(tmp_path, clips, [50, 50])
    spans = [("A", 5, 10, 1), ("B", 15, 20, 0.1, "outlier"), ("C", 25, 30, 1)]
    annotate_signs(tmp_path, [SignInstance(clip.id, "", *span) for clip in clips for span in spans])
    return tmp_path


def test_corrections_survive_further_rounds(annotated_directory, capsys):
    directory = annotated_directory

    def correct_glosses(document):
        for tier in "confidence", "note", "gloss":
            document.remove_all_annotations_from_tier(tier)
        for annotation in (10160, 10480, "A"), (11000, 11200, "THANK YOU"), (11400, 12000, "D"):
            document.add_annotation("gloss", *annotation)

    (notes,) = (tier for tier in read_eaf(directory / "eaf/x.eaf").tiers if tier.name == "note")
    assert notes.annotations == [(10600, 10800, True, "outlier")]
    save_document(directory / "eaf/x.eaf", correct_glosses)
    expected = [("x", "A", 4, 12), ("x", "THANK_YOU", 25, 30), ("x", "D", 35, 50)]
    assert read_boundaries(directory) == expected
    assert "kept 3 of 6 signs; dropped 3 in files of slt annotate" in capsys.readouterr().out
    assert read_column(directory / "new.tsv", "gloss") == ["A THANK_YOU D", "A B C"]

    shutil.rmtree(directory / "eaf")
    signs = [SignInstance("x", "", *row[1:], 1, "annotated") for row in expected]
    annotate_signs(directory, [*signs, SignInstance("y", "", "B", 1, 2, 1)])
    assert read_boundaries(directory) == expected


def test_a_clip_whose_glosses_were_deleted_has_no_usable_sign(annotated_directory):
    def delete_glosses(document):
        for tier in "confidence", "note", "gloss":
            document.remove_all_annotations_from_tier(tier)

    save_document(annotated_directory / "eaf/x.eaf", delete_glosses)
    read_boundaries(annotated_directory)
    assert read_boundary_table(annotated_directory / "new.signs.tsv", {"x": 50}, 25) == {"x": []}


def test_signs_of_a_moved_sentence_stay_with_the_original_clip(annotated_directory):
    def move_sentence(document):
        ((slot, *_),) = document.tiers["sentence"][0].values()
        document.timeslots[slot] = 10120

    save_document(annotated_directory / "eaf/x.eaf", move_sentence)
    assert read_boundaries(annotated_directory)[0] == ("x", "A", 5, 10)
    assert read_column(annotated_directory / "new.tsv", "id") == ["x_0001", "y"]


def test_a_saved_copy_wins_and_two_differing_copies_are_an_error(annotated_directory, capsys):
    directory = annotated_directory
    save_document(shutil.copy(directory / "eaf/y.eaf", directory / "eaf/y2.eaf"))
    assert [row[0] for row in read_boundaries(directory)] == ["y"] * 3
    save_document(directory / "eaf/y.eaf", lambda eaf: eaf.add_annotation("gloss", 0, 80, "Z"))
    assert main(["table", str(directory / "eaf"), "--output", str(directory / "new.tsv")]) == 1
    assert "y2.eaf: clip y has two different annotations" in capsys.readouterr().err


def test_an_edited_table_of_signs_blocks_both_outputs(annotated_directory, capsys):
    directory = annotated_directory
    path = write_file(directory / "new.signs.tsv", "my own")
    assert main(["table", str(directory / "eaf"), "--output", str(directory / "new.tsv")]) == 1
    assert "new.signs.tsv, which was not written by slt" in capsys.readouterr().err
    assert path.read_text() == "my own" and not (directory / "new.tsv").exists()


def test_two_hands_give_disjoint_signs_inside_their_sentence(tmp_path, capsys):
    write_file(tmp_path / "talk.mp4")
    right = [(900, 1400, "I"), (1500, 1900, "HOUSE"), (2100, 2500, "BIG"), (2800, 3100, "END")]
    left = [(1520, 1950, "HOUSE"), (2000, 2700, "BUOY"), (2700, 2840, "THERE")]
    tiers = {"Translation": [(1000, 3000, "a")], "GlossR": right, "GlossL": left}
    write_eaf(tmp_path / "talk.eaf", tiers)
    rows = read_boundaries(tmp_path, *TIERS, fps=1000, source="talk.eaf")
    assert [row[1:] for row in rows] == [
        ("I", 0, 400),
        ("HOUSE", 500, 950),
        ("BIG", 1100, 1500),
        ("THERE", 1700, 1820),
        ("END", 1820, 2000),
    ]
    assert [rows[0][0]] == read_column(tmp_path / "new.tsv", "id") == ["talk_0001"]
    assert "dropped 1 held during another sign" in capsys.readouterr().out
    tiers = {"Translation": [(0, 900, "a")], "Gloss": [(0, 900, "A B C")]}
    write_eaf(tmp_path / "talk.eaf", tiers)
    assert read_boundaries(tmp_path, *TIERS, source="talk.eaf") == []


def test_discovered_signs_are_marked_and_have_their_words(annotated_directory):
    data, output = annotated_directory / "data", annotated_directory / "eaf"
    assert main(["annotate", str(data), "--output", str(output)]) == 1
    rows = [("A", "rojo|roja", 1, 0.5), ("C", "gato", 1, 0.5)]
    write_table(data / "lexicon.tsv", ["gloss", "words", "count", "confidence"], rows)
    rows = [("y", "A", 1, 4, 0.9), ("y", "C", 6, 9, 0.3)]
    write_table(data / "spotted.tsv", ["id", "gloss", "start", "end", "confidence"], rows)
    run_slt("annotate", data, "--output", output)
    tiers = {tier.name: tier for tier in read_eaf(output / "y.eaf").tiers}
    assert {
        tier: [annotation.value for annotation in tiers[tier].annotations]
        for tier in ("gloss", "words", "confidence", "note")
    } == {
        "gloss": ["A", "C"],
        "words": ["rojo, roja", "gato"],
        "confidence": ["0.900", "0.300"],
        "note": ["discovered by a model"] * 2,
    }
    assert "discovered by a model" in tiers["gloss"].annotator
    run_slt("annotate", data, "--bank", annotated_directory / "bank", "--output", output)
    assert "words" in pympi.Eaf(output / "y.eaf").tiers
    assert "words" not in pympi.Eaf(output / "x.eaf").tiers  # its glosses were given
