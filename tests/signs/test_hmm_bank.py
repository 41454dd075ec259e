"""`slt align` with the HMM, on simulated clips that begin and end at rest, and on real signing."""

import json
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.manifest import read_manifest, write_manifest
from slt_fairseq.signs.assembler import Assembler
from slt_fairseq.signs.bank import SignBank, SignInstance, read_signs, read_spans
from slt_fairseq.signs.boundary_errors import compute_boundary_errors
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import run_slt, write_toy_corpus

GLOSSES = list("ABCDEFGH")
COLUMNS = ["id", "gloss", "start", "end"]


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def prepare_data():
    run_slt("prepare", "--corpus", "corpus.tsv", "--lang", "en", "--output", "data")
    run_slt("features", "data")


def write_corpus(seed=0, max_rest=25, frame_scale=1, wrong_clip_count=0):
    """Write data/ and truth.tsv, and return the true (id, gloss, start, end) of train's signs.

    A sign is a line between two points. Feature 0 is 0 at rest and 3 in a sign.
    In the first `wrong_clip_count` clips, the second sign is not the one that its gloss names.
    """
    rng = np.random.default_rng(seed)
    endpoints = rng.normal(size=(len(GLOSSES), 2, 12))
    endpoints[..., 0] = 3
    clips, truth = [], []
    for index in range(66):
        split = "train" if index < 60 else ("dev", "test")[index % 2]
        *listed, other = rng.permutation(len(GLOSSES))[: rng.integers(4, 6)]
        before, after = rng.integers(max_rest // 3, max_rest + 1, 2) * frame_scale
        parts = [np.zeros((before, 12))]
        for position, gloss in enumerate(listed):
            signed = other if index < wrong_clip_count and position == 1 else gloss
            start, length = sum(map(len, parts)), rng.integers(7, 18) * frame_scale
            parts.append(np.linspace(*endpoints[signed], length))
            truth += [(f"c{index}", GLOSSES[gloss], start, start + length)] * (split == "train")
        frames = np.concatenate([*parts, np.zeros((after, 12))])
        np.save(f"c{index}.npy", (frames + rng.normal(0, 0.1, frames.shape)).astype(np.float32))
        glosses = " ".join(GLOSSES[gloss] for gloss in listed)
        clips.append((f"c{index}", split, f"s{index % 2}", glosses, glosses, f"c{index}.npy"))
    write_table(Path("corpus.tsv"), ["id", "split", "signer", "gloss", "text", "media"], clips)
    write_table(Path("truth.tsv"), COLUMNS, truth)
    prepare_data()
    return truth


def align(*flags):
    run_slt("align", "data", "--output", "bank", *flags)
    return read_signs(Path("bank"))


@pytest.mark.parametrize(("seed", "max_rest", "frame_scale"), [(0, 0, 1), (1, 25, 1), (2, 40, 3)])
def test_signs_are_found_without_their_rest_at_any_frame_rate(seed, max_rest, frame_scale):
    truth = write_corpus(seed, max_rest, frame_scale)
    signs = align()
    assert [(sign.id, sign.gloss) for sign in signs] == [row[:2] for row in truth]
    errors = np.abs(np.subtract([sign[3:5] for sign in signs], [row[2:] for row in truth]))
    assert errors.mean() < 1.0 * frame_scale
    assert errors.max() <= 5 * frame_scale
    assert np.mean([sign.kind == "outlier" for sign in signs]) < 0.02


def test_a_held_sign_at_the_edge_of_a_clip_is_no_rest():
    truth = write_toy_corpus(Path())
    prepare_data()
    errors = np.subtract([sign[3:5] for sign in align()], [sign[3:5] for sign in truth])
    assert np.abs(errors).mean() < 1.0


def test_a_sample_starts_and_ends_at_rest_and_has_none_between_its_signs():
    write_corpus()
    align()
    bank = SignBank.load(Path("bank"))
    assembler = Assembler(bank, ["A B C"], "one_signer")
    samples = assembler.assemble_samples(np.zeros(50, int), np.random.default_rng(0))
    clips = [np.load(f"{clip_id}.npy") for clip_id in bank.clips]
    for spans in np.split(samples.spans, samples.offsets[1:-1]):
        before, *signs, after = (clips[clip][start:end, 0] < 1.5 for clip, start, end in spans)
        assert min(before.mean(), after.mean()) > 0.7
        assert np.concatenate(signs).mean() < 0.15
        assert len(set(bank.clip_signers[spans[:, 0]])) == 1


def test_cuts_with_a_wrong_gloss_are_outliers_and_are_never_drawn():
    write_corpus(wrong_clip_count=16)
    signs = align()
    wrong = [[sign for sign in signs if sign.id == f"c{index}"][1] for index in range(16)]
    outliers = {sign for sign in signs if sign.kind == "outlier"}
    assert len(outliers & set(wrong)) >= 8  # of 8 signs, some resemble each other by chance
    assert len(outliers - set(wrong)) <= 2
    bank = SignBank.load(Path("bank"))
    expected = [[bank.clips[s.id], s.start, s.end] for s in signs if s.kind != "outlier"]
    assert bank.spans.tolist() == expected


def test_a_gloss_that_names_many_signs_is_reported(capsys):
    write_corpus()
    rows = list(read_table(Path("corpus.tsv"), ["id"]))
    columns = ["id", "split", "signer", "gloss", "text", "media"]
    clips = [[row[column] for column in columns] for row in rows]
    for clip in clips[:30]:
        clip[3] = "MIXED" + clip[3][1:]
    write_table(Path("corpus.tsv"), columns, clips)
    prepare_data()
    align()
    summary = json.loads(Path("bank/bank.json").read_text())
    assert [each["gloss"] for each in summary["inconsistent_glosses"]] == ["MIXED"]
    assert "the cuts of these glosses disagree: MIXED" in capsys.readouterr().out


def test_known_boundaries_are_kept_and_guide_the_other_clips():
    truth = write_corpus()
    # An annotator whose cuts between signs are 3 frames late
    ends, starts = ({(row[0], row[column]) for row in truth} for column in (3, 2))
    late = [
        (clip, gloss, start + 3 * ((clip, start) in ends), end + 3 * ((clip, end) in starts))
        for clip, gloss, start, end in truth
    ]
    known = [row for row in late if int(row[0][1:]) < 45]
    write_table(Path("known.tsv"), COLUMNS, [*known, ("c60", "A", 0, 5), ("c61", "A", 0, 5)])
    unguided, guided = align(), align("--sign-boundaries", "known.tsv")
    annotated = [(s.id, s.gloss, s.start, s.end) for s in guided if s.kind == "annotated"]
    assert annotated == known
    assert {sign.id for sign in guided} == {row[0] for row in truth}  # no dev or test clip
    unguided_error, guided_error = (
        np.mean([abs(s.end - row[3]) for s, row in zip(signs, late, strict=True)][len(known) :])
        for signs in (unguided, guided)
    )
    assert guided_error < unguided_error - 0.5


@pytest.mark.parametrize("has_glosses", [True, False])
def test_a_sign_that_the_table_omits_is_neither_a_rest_nor_a_transition(has_glosses):
    truth = write_corpus()
    if not has_glosses:
        manifest = Path("data/train.tsv")
        write_manifest(manifest, [replace(clip, gloss="") for clip in read_manifest(manifest)])
    write_table(Path("known.tsv"), COLUMNS, [row for row in truth if row[1] != "A"])
    align("--sign-boundaries", "known.tsv")
    bank = SignBank.load(Path("bank"))
    assert "A" not in bank.glosses
    groups = bank.by_gloss, bank.transitions, bank.rests_before, bank.rests_after
    spans = np.concatenate([group.spans for group in groups])
    for clip_id, _, start, end in (row for row in truth if row[1] == "A"):
        own = spans[spans[:, 0] == bank.clips[clip_id]]
        assert (np.minimum(own[:, 2], end) <= np.maximum(own[:, 1], start)).all()


def test_a_dictionary_sign_does_not_remove_the_transitions_of_a_recognizers_bank():
    signs = [SignInstance("c", "s", "A", 0, 4, 1.0), SignInstance("c", "s", "B", 20, 24, 1.0)]
    bank = SignBank([*signs, SignInstance("d", "s", "C", 0, 4, 1.0, "dictionary")])
    assert bank.transitions.spans.tolist() == [[0, 4, 20]]


def test_spotted_signs_are_refined_and_uncertain_ones_are_outliers():
    truth = write_corpus()
    listed = [row for row in truth if row[1] != "A"]  # a sign that was not discovered
    spots = [
        (clip, gloss, (start + end) // 2 - 1, (start + end) // 2 + 1, 0.2 if clip == "c0" else 0.9)
        for clip, gloss, start, end in listed
    ]
    write_table(Path("data/spotted.tsv"), [*COLUMNS, "confidence"], spots)
    signs = align()
    errors = np.abs(np.subtract([sign[3:5] for sign in signs], [row[2:] for row in listed]))
    assert errors.mean() < 1.5  # the spots err by 5 frames
    assert {sign.kind for sign in signs if sign.id == "c0"} == {"outlier"}
    assert max(sign.confidence for sign in signs) <= 0.9


@pytest.mark.parametrize("frame_count", [1, 2, 3, 5])
def test_constant_clips_of_few_frames_get_ordered_nonempty_signs(frame_count):
    splits = ["train"] * 4 + ["dev", "test"]
    clips = [
        (f"c{index}", split, " ".join(GLOSSES[: index + 1]), f"text {index}", f"c{index}.npy")
        for index, split in enumerate(splits)
    ]
    for index, clip in enumerate(clips):
        np.save(clip[-1], np.full((frame_count, 60), max(index, 3), np.float32))
    write_table(Path("corpus.tsv"), ["id", "split", "gloss", "text", "media"], clips)
    prepare_data()
    signs = align()
    assert {sign.id for sign in signs} == {f"c{index}" for index in range(min(frame_count, 4))}
    for clip_id in {sign.id for sign in signs}:
        edges = [edge for s in read_spans(Path("bank")) if s.id == clip_id for edge in s[3:5]]
        assert edges == sorted(edges) and (edges[0], edges[-1]) == (0, frame_count)
    assert all(sign.start < sign.end and 0 <= sign.confidence <= 1 for sign in signs)


@pytest.mark.parametrize(
    "flags", ["--alignment blanks", "--alignment hmm --path x", "--path x --sign-boundaries y"]
)
def test_flags_of_another_aligner_are_refused(flags, capsys):
    assert main(["align", "data", "--output", "bank", *flags.split()]) == 1
    assert "with --alignment" in capsys.readouterr().err


def test_the_boundaries_of_real_signing(real_data):
    with tarfile.open(real_data / "boston104.tar.xz") as archive:
        archive.extractall()
    run_slt("prepare", "--corpus", "boston104/corpus.tsv", "--lang", "en", "--output", "data")
    run_slt("features", "data")
    errors = compute_boundary_errors(align(), Path("boston104/signs.tsv"))
    assert max(errors["cut_error"], errors["edge_error"]) <= 5.5
    assert errors["iou"] >= 0.47
