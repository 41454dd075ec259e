"""Sign dictionaries, from the table to training, rescoring and export."""

import shutil
from itertools import permutations

import numpy as np
import pytest

from slt_fairseq import Translator, register_sentence_source
from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip, write_manifest
from slt_fairseq.decoding.word_translation_model import WordTranslationModel
from slt_fairseq.export.inputs import ExportInputs
from slt_fairseq.features.store import ConcatenatedStore, FeatureStore
from slt_fairseq.media.opening import open_video
from slt_fairseq.pose.pose_file import write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.results.samples import SampleReader
from slt_fairseq.sentences.new_words import generate_new_word_pairs
from slt_fairseq.sentences.pair_generation import PairGenerator
from slt_fairseq.sentences.pairs import GlossTextPair, read_pairs
from slt_fairseq.sentences.registry import SENTENCE_SOURCES
from slt_fairseq.signs.bank import read_spans
from slt_fairseq.signs.dictionary import variants
from slt_fairseq.signs.dictionary.stored import read_variant_sources
from slt_fairseq.signs.dictionary.table import SignDictionary
from slt_fairseq.signs.dictionary.trimming import find_sign_span
from slt_fairseq.text.table import write_table
from slt_fairseq.text.vocabulary import EOS, UNK
from slt_fairseq.workdir.migration import load_experiments
from tests import footage
from tests.export import test_export as export
from tests.helpers import RECOGNITION_FLAGS, TRANSLATION_FLAGS, build_task_and_model, run_slt
from tests.inference.test_translate import pack_random_model, save_model
from tests.pipeline.step_recorder import record_steps

VARIANT_COUNT = 20
COMBINE = "dictionary data --sign-dictionary signs.tsv --bank bank --output combined"
FILTER = "pairs data --pairs new.tsv --output kept"
TRAIN_FLAGS = f"{TRANSLATION_FLAGS} --ctc-weight 0.5 --synthetic kept --bank combined"


@pytest.fixture(autouse=True)
def limit_variants(monkeypatch, tmp_path):
    monkeypatch.setattr(variants, "MAX_VARIANTS_PER_GLOSS", VARIANT_COUNT)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def workdir(workdir):
    """The toy workdir, with a dictionary of HAIL, whose features are -1 where RAIN's are 1."""
    frames = np.random.default_rng(1).normal(0, 0.05, (30, 7)) - np.eye(7)[0]
    np.save(workdir / "hail.npy", frames.astype(np.float32))
    write_dictionary(workdir, ("HAIL", "hail.npy", "teacher"))
    pairs = [("HAIL SUN FOG", "hail and sun and fog"), ("ICE HAIL", "ice and hail")]
    write_table(workdir / "new.tsv", ["gloss", "text"], pairs)
    return workdir


def write_dictionary(directory, *rows):
    columns = ["gloss", "media", "signer", "start", "end", "text"]
    padded_rows = ([*row, *[""] * (len(columns) - len(row))] for row in rows)
    lines = ("\t".join(map(str, row)) + "\n" for row in [columns, *padded_rows])
    (directory / "signs.tsv").write_text("".join(lines))


def combine_and_filter(*flags):
    run_slt(*COMBINE.split(), *flags)
    run_slt(*FILTER.split(), "--bank", "combined", "--sign-dictionary", "signs.tsv")


def get_error(capsys, command):
    capsys.readouterr()
    assert main(command.split()) == 1
    return capsys.readouterr().err


@pytest.mark.parametrize("seed", range(20))
def test_rest_of_any_length_is_trimmed(seed):
    rng = np.random.default_rng(seed)
    length, (before, after) = rng.integers(15, 40), rng.choice([0, 12, 100], 2)
    angles = np.linspace(0, 5, length)[:, None] + rng.uniform(0, 6, 12)
    frames = np.pad(np.sin(angles), ((before, after), (0, 0)), "edge")
    start, end = find_sign_span(frames + rng.normal(0, 0.01, frames.shape), "imported", 25, 5)
    assert before <= start <= before + (length / 3 if before else 0)
    assert before + length >= end >= before + length - (length / 3 if after else 0)


def test_a_static_sign_keeps_its_frames_and_a_flickering_point_is_no_movement():
    assert find_sign_span(np.ones((30, 4)), "imported", 25, 5) == (0, 30)
    points = np.ones((60, 2, 3))
    points[20:40, 0, 0] += np.sin(np.linspace(0, np.pi, 20))
    points[3:9, 1] = 0
    start, end = find_sign_span(points.reshape(60, -1), "pose", 25, 5)
    assert 20 <= start < 30 < end <= 40


@pytest.mark.parametrize("scale", [1, 40])
def test_duration_and_scale_become_the_corpus_s(workdir, scale):
    np.save("hail.npy", np.load("hail.npy") * scale)
    run_slt(*COMBINE.split())
    corpus_spans, spans = read_spans(workdir / "bank"), read_spans(workdir / "combined")
    added, store = spans[len(corpus_spans) :], FeatureStore(workdir / "combined/variants.h5")
    assert spans[: len(corpus_spans)] == corpus_spans
    assert [(span.id, span.end) for span in added] == list(
        zip(store.ids, store.n_frames, strict=True)
    )
    assert {(span.kind, span.signer) for span in added} == {
        ("dictionary", "signer0"),
        ("dictionary", "signer1"),
    }
    assert added[0].end == 10
    assert len(set(store.checksums)) == VARIANT_COUNT
    assert -1.45 < store.mean[0] < -0.9


def test_a_known_gloss_gets_no_variants_that_would_outnumber_its_signs(workdir):
    write_dictionary(workdir, ("rain", "hail.npy"))
    run_slt(*COMBINE.split())
    assert [s.gloss for s in read_spans(workdir / "combined") if s.kind == "dictionary"] == ["RAIN"]


def test_words_default_to_the_gloss_in_the_corpus_s_casing(workdir):
    glosses = ["ICE-CREAM", "BERLIN", "rain"]
    write_dictionary(
        workdir, *((g, "hail.npy") for g in glosses), ("X", "hail.npy", "", "", "", "Ex")
    )
    data = DataDirectory("data")
    assert SignDictionary.read(workdir / "signs.tsv", data).new_words == {
        "ICE-CREAM": "ice cream",
        "BERLIN": "berlin",
        "X": "ex",
    }
    write_manifest(workdir / "data/train.tsv", [Clip("a", "", "RAIN", "Ice rain in Berlin.")])
    words = SignDictionary.read(workdir / "signs.tsv", data).new_words
    assert list(words.values()) == ["ice cream", "Berlin", "Ex"]


def test_invalid_and_leaking_entries_are_refused_with_their_line(workdir, capsys):
    shutil.copy("clips/clip50.npy", "copy.npy")
    np.save("cut.npy", 3 * np.load("clips/clip60.npy")[4:16] + 1)
    np.save("narrow.npy", np.ones((9, 5), np.float32))
    for row, expected in {
        ("", "hail.npy"): "gloss is empty",
        ("A B", "hail.npy"): "the gloss 'A B' has a space; write A-B",
        ("A", "absent.npy"): "the media file",
        ("A", "narrow.npy"): "the media give 5 values per frame, but the corpus has 7",
        ("A", "clips/clip45.npy", "", 0.1, 0.2): "this sign is footage of the dev clip clip45",
        ("A", "copy.npy"): "this sign is footage of the dev clip clip50",
        ("A", "cut.npy"): "this sign is footage of the test clip clip60",
    }.items():
        write_dictionary(workdir, row)
        assert f"signs.tsv, line 2: {expected}" in get_error(capsys, COMBINE)
        assert not (workdir / "combined/bank.tsv").exists()
    write_dictionary(workdir, ("A", "clips/clip1.npy", "", 0.1, 0.6))
    run_slt(*COMBINE.split())


def test_dropping_most_pairs_names_the_reason_and_the_option(workdir, capsys, caplog):
    assert "give --sign_dictionary with their signs" in get_error(capsys, FILTER)
    rows = [("HAIL SUN", "hail sun"), ("HAIL FOG", "hail fog"), ("ICE SUN FOG RAIN", "all")]
    write_table(workdir / "new.tsv", ["gloss", "text"], rows)
    run_slt(*FILTER.split())
    assert "dropped 2 of the 3 pairs in new.tsv, 2 as unknown_gloss" in caplog.text
    assert "--sign_dictionary with their signs, or spell them as train does: HAIL" in caplog.text
    caplog.clear()
    combine_and_filter()
    assert len(read_pairs(workdir / "kept")[0]) == 3
    assert "dropped" not in caplog.text


def test_each_sentence_source_uses_the_new_words(workdir, monkeypatch):
    run_slt("recombine", "data", "--sign-dictionary", "signs.tsv", "--output", "with")
    run_slt("recombine", "data", "--output", "without")
    with_words, without = (
        (workdir / name / "recombined.tsv").read_text() for name in ("with", "without")
    )
    assert with_words.startswith(without)
    rows = [line.split("\t") for line in with_words.removeprefix(without).splitlines()]
    assert len(rows) >= 40
    assert all(
        "HAIL" in gloss and text == gloss.lower().replace(" ", " and ") for gloss, text, _ in rows
    )

    for name in ("_entries", "_plugins"):
        monkeypatch.setattr(SENTENCE_SOURCES, name, dict(getattr(SENTENCE_SOURCES, name)))
    register_sentence_source("words")(lambda clips, rng, new_words: new_words.items())
    run_slt("sentences", "data", "--source=words", "--sign-dictionary=signs.tsv", "--output=s")
    assert (workdir / "s/sentences.tsv").read_text() == "gloss\ttext\nHAIL\thail\n"

    generator = PairGenerator(DataDirectory("data"), new_words={"HAIL": "hail"})
    assert all(str(request).count("HAIL") == 2 for request in generator.build_requests(0, 3))


def test_a_new_word_is_capitalised_only_at_the_start_of_a_sentence():
    train = [
        (GlossTextPair(f"{a} {b}".upper(), f"{a.title()} and {b}."), "clip")
        for a, b in permutations(["sun", "fog", "ice", "rain"], 2)
    ]
    pairs = generate_new_word_pairs({"HAIL": "hail"}, train, [], {}, 100, 1)
    assert {"Hail and sun.", "Sun and hail."} <= {pair.text for pair, _ in pairs}


def test_training_reads_both_stores_and_labels_the_new_gloss_as_unknown(workdir):
    combine_and_filter()
    task, *_ = build_task_and_model(workdir, TRAIN_FLAGS)
    task.load_dataset("train")
    dataset = task.dataset("train")
    assert task.train_store.ids == [clip.id for clip in dataset.clips]
    for index in range(len(dataset)):
        sample, is_synthetic = dataset[index], index >= len(dataset.clips)
        assert (UNK in sample.gloss) == (sample.frames[:, 0].min() < -0.6) == is_synthetic


def test_a_concatenated_store_reads_any_rows(workdir):
    first, second = (FeatureStore(workdir / f"dump/imported/{name}.h5") for name in ("dev", "test"))
    store, expected = ConcatenatedStore(first, second), np.concatenate([first.rows, second.rows])
    rng = np.random.default_rng(0)
    for _ in range(50):
        rows = rng.integers(len(expected), size=rng.integers(1, 5))
        assert np.array_equal(store.read_rows(rows), expected[rows])


def test_embeddings_of_the_signs_join_the_corpus_s(workdir):
    checkpoint = save_model(workdir, "recognizer.pt", RECOGNITION_FLAGS)
    run_slt("embed", "data", "--path", checkpoint, "--output", "embedded", "--splits", "train")
    combine_and_filter("--path", checkpoint)
    task, *_ = build_task_and_model(workdir, f"{TRAIN_FLAGS} --embeddings embedded")
    task.load_dataset("train")
    dataset = task.dataset("train")
    assert dataset[len(dataset) - 1].frames.shape == (dataset.sizes[-1], 32)


def test_rescoring_treats_a_new_word_like_any_other_also_when_packed(workdir):
    combine_and_filter()
    flags = "--", "--lexical-weight", 1
    packed = Translator(pack_random_model(workdir, workdir / "model", *flags, model=TRAIN_FLAGS))
    data = DataDirectory("data")
    fitted = WordTranslationModel.from_corpus(data, {"words": ["hail"], "gloss_fraction": 0.4})
    texts = ["sun and hail", "sun and fog"]
    sentences = [np.array([*data.text_vocabulary.encode(text), EOS]) for text in texts]
    assert len(sentences[0]) > len(sentences[1]) + 2
    lifts, sun = fitted.compute_lifts(sentences), data.gloss_vocabulary.ids["SUN"]
    assert lifts[0, sun] == pytest.approx(lifts[1, sun], rel=0.1)
    assert lifts[0, UNK] > 5 * lifts[1, UNK]
    assert not packed.networks._search.stops_early
    stored = packed.networks._search.rescorer._word_model
    assert np.allclose(stored.compute_lifts(sentences), lifts)


def add_dictionary_steps(workdir, feats, media):
    """Run the export tests' stages, then add the sign HAIL, and filter pairs that use it."""
    export.run_stages(workdir, feats)
    run_slt("features", "data", "--splits", "dev", "test", "--frame-size", 16)
    write_dictionary(workdir, ("HAIL", media))
    command = COMBINE.replace("--bank bank", "--bank dump/bank/b")
    export.run_step(workdir, "combined", 4, command, ["bank.tsv"], listed="combined/media.txt")
    write_table(workdir / "pairs.tsv", ["gloss", "text"], [("SUN HAIL", "sun hail")])
    export.filter_pairs(workdir, flags="--bank combined --sign-dictionary signs.tsv")
    return {source.id: source for source in read_variant_sources(workdir / "combined")}


def test_exported_frames_are_those_that_training_sees(tmp_path, capsys):
    pixels = np.random.default_rng(0).integers(256, size=(5, 12, 16, 16, 3), dtype=np.uint8)
    media = [footage.write_frames(tmp_path / f"c{n}", clip) for n, clip in enumerate(pixels)]
    workdir = export.write_small_corpus(tmp_path, media[:4])
    sources = add_dictionary_steps(workdir, "rgb", media[4])
    output = export.run_export(workdir, 4, "--format", "frames")
    reader = SampleReader(workdir, "stitch", load_experiments(workdir)["stitch"])
    for index, (row, spans) in enumerate(export.iterate_exported_samples(output)):
        assert spans[-1][0] in sources
        frames = np.array(list(open_video(output / row["media"]).iterate_frames()), float)
        stored = reader.get_sample(index).features
        assert np.abs(frames.mean(-1) - stored.mean(-1)).mean((1, 2)).max() < 20  # JPEG's error
    footage.write_frames(tmp_path / "c4", pixels[0])
    assert "is out of date" in export.get_export_error(capsys, workdir, 4, output="other")


def test_poses_are_normalised_and_exported(tmp_path):
    for n, xy in enumerate(export.generate_keypoints(543)):
        data = np.dstack([xy, xy[..., :1] * 0, np.ones((*xy.shape[:2], 1))]).astype(np.float32)
        write_pose(tmp_path / f"c{n}.pose", PoseTrack(data, 25, 400, 300))
    workdir = export.write_small_corpus(tmp_path, [f"c{n}.pose" for n in range(4)])
    sign = np.random.default_rng(5).uniform(200, 800, (15, 543, 4)).astype(np.float32)
    sign[:, 11:13, :2], sign[..., 3] = [(700, 400), (300, 400)], 1
    write_pose(tmp_path / "c4.pose", PoseTrack(sign, 25, 1000, 1000))
    add_dictionary_steps(workdir, "pose", "c4.pose")
    features = FeatureStore(workdir / "combined/variants.h5").rows.reshape(-1, 119, 3)
    assert np.allclose(features[:, 11:13], [(0.5, 0, 1), (-0.5, 0, 1)], atol=1e-2)
    assert len(ExportInputs.from_workdir(workdir, "stitch", "").store.ids) == 2 + VARIANT_COUNT
    for row, spans in export.iterate_exported_samples(export.run_export(workdir, 3)):
        points = footage.read_pose(workdir / "out" / row["media"]).points
        assert len(points) == sum(end - start for _, start, end in spans)


def test_a_video_is_tracked_as_the_corpus_s_are(tmp_path):
    media = [
        footage.write_video(tmp_path / f"c{n}.mp4", footage.draw_signer_frames(5, n))
        for n in range(5)
    ]
    workdir = export.write_small_corpus(tmp_path, media[:4])
    add_dictionary_steps(workdir, "pose", media[4])
    [(row, spans)] = export.iterate_exported_samples(export.run_export(workdir, 1))
    points = footage.read_pose(workdir / "out" / row["media"]).points
    assert len(points) == sum(end - start for _, start, end in spans)
    assert np.isfinite(points[-1, 11:13]).all()


def test_a_recipe_changes_only_the_steps_of_synthetic_samples(tmp_path):
    for name in ("corpus.tsv", "signs.tsv"):
        (tmp_path / name).write_text("")
    options = "--corpus", "corpus.tsv", "--lang", "en", "--feats", "imported"

    def record_commands(*extra):
        steps = [s for s in record_steps(tmp_path, *options, *extra) if s[0] == "step"]
        return {s[s.index("--folder") + 1]: s[s.index("--") + 1 :] for s in steps}

    without, commands = record_commands(), record_commands("--sign_dictionary", "signs.tsv")
    changed = [name for name, command in commands.items() if command != without.get(name)]
    recombined, _, combined, *others = changed
    assert others == ["dump/synthetic/best", "exp/best/pretrain", "exp/best/finetune"]
    assert commands[combined][:2] == ["slt", "dictionary"]
    assert all(combined in commands[name] for name in others)
    assert str(tmp_path / "signs.tsv") in commands[recombined]
