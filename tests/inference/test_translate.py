"""Translating with a packed model."""

import html
import json
import re
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pysubs2
import pytest
import torch
from omegaconf import OmegaConf
from PIL import Image

from slt_fairseq import Translator, progress
from slt_fairseq.cli.main import main
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.inference import inputs, pauses
from slt_fairseq.inference.inputs import ModelInputReader
from slt_fairseq.inference.segmentation import find_sentences_by_pauses
from slt_fairseq.inference.subtitles import format_subtitles
from slt_fairseq.inference.translation import TimedText
from slt_fairseq.media.opening import open_recording, open_video
from slt_fairseq.media.video_writer import write_video
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.text.cleaning import clean_text
from slt_fairseq.text.table import read_table, write_table
from tests.helpers import (
    REPOSITORY_ROOT,
    TINY_MODEL_FLAGS,
    build_task_and_model,
    get_error_line,
    run_command,
    run_slt,
    write_toy_corpus,
)

TRANSLATION = f"--task slt_translation --batch-size 8 {TINY_MODEL_FLAGS} --decoder-layers 1"
RECOGNITION = f"--task slt_recognition --arch slt_recognizer --batch-size 8 {TINY_MODEL_FLAGS}"
TRANSFORMER_FLAGS = f"{TRANSLATION} --arch slt_transformer"


def prepare_data_directory(directory, feats, *flags, features=()):
    data = directory / "data"
    corpus = ["--corpus", directory / "corpus.tsv", "--lang", "en", "--feats", feats]
    run_slt("prepare", *corpus, "--output", data, *flags)
    if feats != "gloss":
        run_slt("features", data, *features)
    return directory


def simulate(directory, *flags):
    sizes = ["--train", 8, "--dev", 2, "--test", 4, "--pairs", 0, "--monolingual", 0]
    run_slt("simulate", "--output", directory, *sizes, *flags)
    return directory


def save_model(directory, name, flags):
    """Save a checkpoint with random weights, scaled so that its text depends on its input."""
    task, model, cfg = build_task_and_model(directory, flags)
    for key, weight in model.named_parameters():
        if "cross_attention" in key and weight.ndim == 2:
            weight.data *= 8
    state = {
        "cfg": OmegaConf.to_container(cfg, resolve=True, enum_to_str=True),
        "model": model.state_dict(),
        "task_state": task.state_dict(),
        "optimizer_history": [
            {"criterion_name": "", "optimizer_name": "", "lr_scheduler_state": {}, "num_updates": 0}
        ],
        "extra_state": {"train_iterator": {"epoch": 1}},
    }
    torch.save(state, directory / name)
    return directory / name


def generate_hypotheses(directory, split, output, *flags):
    """Return the texts of fairseq-generate, run as in stages 4 and 11."""
    from fairseq import options
    from fairseq_cli import generate

    arguments = [
        directory / "data",
        "--cpu",
        "--gen-subset",
        split,
        "--results-path",
        output / split,
    ]
    arguments = list(map(str, [*arguments, *flags]))
    generate.main(options.parse_args_and_arch(options.get_generation_parser(), arguments))
    table = output / split / "hyp.tsv"
    generated, manifest = table.with_name(f"generate-{split}.txt"), directory / f"data/{split}.tsv"
    run_slt("collect", generated, "--manifest", manifest, "--output", table)
    return texts(table)


def texts(table):
    return [row["text"] for row in read_table(table, ["id", "text"], ours=True)]


def list_media_paths(directory, split="test"):
    return [Path(clip.media) for clip in DataDirectory(directory / "data").read_clips(split)]


def pack_random_model(directory, output, *flags, model=TRANSFORMER_FLAGS):
    path = save_model(directory, "translator.pt", model)
    run_slt("pack", "--data", directory / "data", "--path", path, "--output", output, *flags)
    return output


def refusal(capsys, *arguments):
    capsys.readouterr()
    assert main(list(map(str, arguments))) == 1
    output = capsys.readouterr()
    assert output.out == ""
    return output.err.splitlines()[-1]


@pytest.fixture(scope="module")
def corpora(tmp_path_factory):
    directories = {name: tmp_path_factory.mktemp(name) for name in ("imported", "pose", "rgb")}
    write_toy_corpus(directories["imported"])
    prepare_data_directory(directories["imported"], "imported")
    prepare_data_directory(simulate(directories["pose"]), "pose", features=["--fps", 20])
    videos = simulate(directories["rgb"], "--video", "--video-size", 48)
    prepare_data_directory(videos, "rgb", features=["--frame-size", 32, "--fps", 12])
    return directories


@pytest.fixture(scope="module")
def models(corpora):
    flags = {name: TRANSFORMER_FLAGS + " --backbone tiny" * (name == "rgb") for name in corpora}
    short_flags = ["--", "--beam", 1, "--max-len-b", 6]
    return {
        n: pack_random_model(f, f / "model", *short_flags, model=flags[n])
        for n, f in corpora.items()
    }


# The same text as stage 11


@pytest.mark.parametrize(
    ("feats", "arch", "reads", "decoding"),
    [
        ("imported", "transformer --encoder-type bigru", "", "--beam 3 --gnmt-alpha 2"),
        ("pose", "signformer", "", "--beam 2 --lenpen 0.5 --no-repeat-ngram-size 2"),
        ("rgb", "gfslt --backbone tiny", "", "--beam 2 --min-len 3 --max-len-b=5"),
        ("rgb", "transformer", "embeddings", "--beam 2 --max-len-b 9"),
        ("pose", "transformer", "recognized", "--beam 1"),
    ],
)
def test_it_gives_the_text_of_fairseq_generate(corpora, tmp_path, feats, arch, reads, decoding):
    directory, reading, packing = corpora[feats], [], []
    if reads:
        flags = RECOGNITION + " --backbone tiny" * (feats == "rgb")
        recognizer = save_model(directory, "recognizer.pt", flags)
        reading, packing = [f"--{reads}", str(tmp_path)], ["--recognizer", recognizer]
    if reads == "embeddings":
        run_slt("embed", directory / "data", "--path", recognizer, "--output", tmp_path)
    for split in ("train", "test") if reads == "recognized" else ():
        generate_hypotheses(
            directory, split, tmp_path, "--task", "slt_recognition", "--path", recognizer
        )
    flags = " ".join([TRANSLATION, f"--arch slt_{arch}", *reading])
    model = pack_random_model(
        directory, tmp_path / "model", *packing, "--", *decoding.split(), model=flags
    )
    flags = ["--task", "slt_translation", "--path", directory / "translator.pt", *reading]
    expected = generate_hypotheses(directory, "test", tmp_path / "out", *flags, *decoding.split())

    translator = Translator(model)
    assert [translator.translate(path).text for path in list_media_paths(directory)] == expected
    assert len(set(expected)) > 1


@pytest.mark.parametrize("feats", ["imported", "pose", "rgb"])
def test_the_features_are_those_of_the_store_bit_for_bit(corpora, models, feats):
    store = FeatureStore(corpora[feats] / f"dump/{feats}/test.h5")
    actual = ModelInputReader(
        list_media_paths(corpora[feats])[0], PackedModel(models[feats])
    ).read_segment_features(0, None)
    stored = store.read_rows(np.arange(store.n_frames[0]))
    assert actual.dtype == stored.dtype and np.array_equal(actual, stored)


def test_a_mirrored_frame_directory_matches_its_video(corpora, models, tmp_path):
    video, model = list_media_paths(corpora["rgb"])[0], PackedModel(models["rgb"])
    for n, frame in enumerate(open_video(video).iterate_frames(50)):
        Image.fromarray(frame[:, ::-1]).save(tmp_path / f"{n}.png")
    actual = ModelInputReader(tmp_path, model, source_fps=50, mirrored=True).read_segment_features(
        0, None
    )
    expected = ModelInputReader(video, model).read_segment_features(0, None)
    assert actual.shape == expected.shape and np.array_equal(actual[0], expected[0])


# The Python API


@pytest.mark.parametrize("feats", ["imported", "pose", "rgb"])
def test_arrays_and_lists_match_files_and_nothing_is_printed(
    corpora, models, feats, capfd, monkeypatch
):
    monkeypatch.setattr(progress, "LOG_INTERVAL_SECONDS", 0)
    paths, translator = list_media_paths(corpora[feats])[:2], Translator(models[feats])
    arrays = tuple(
        np.stack(list(open_video(path).iterate_frames())) if feats == "rgb" else np.load(path)
        for path in paths
    )
    capfd.readouterr()
    for options in ({}, {"max_seconds": 0.5}):
        expected = [translator.translate(str(path), **options) for path in paths]
        actual = translator.translate(arrays, **options)
        assert [(each.sentences, each.score) for each in actual] == [
            (each.sentences, each.score) for each in expected
        ]
    assert len(actual[0].sentences) > 1 and capfd.readouterr() == ("", "")
    Translator(models[feats], progress=True).translate(paths[0], max_seconds=0.5)
    assert "translating: 1 of" in capfd.readouterr().err


def test_nbest_hypotheses_have_scores(corpora, tmp_path, capsys):
    directory = corpora["imported"]
    model = pack_random_model(directory, tmp_path / "model", "--", "--beam", 3, "--max-len-b", 6)
    path = list_media_paths(directory)[0]
    translation = Translator(model).translate(path, nbest=3)
    scores = [hypothesis.score for hypothesis in translation.nbest]
    assert len(scores) > 1 and scores == sorted(scores, reverse=True)
    assert translation.nbest[0] == (translation.text, translation.score)
    capsys.readouterr()
    run_slt("translate", path, "--model", model, "--nbest", 3)
    [entry] = json.loads(capsys.readouterr().out)["translations"]
    expected = [hypothesis._asdict() for hypothesis in translation.nbest]
    assert entry["nbest"] == entry["sentences"][0]["nbest"] == expected
    arguments = ["translate", path, "--model", model, "--nbest", 2, "--format", "srt"]
    assert "--nbest needs --format json" in refusal(capsys, *arguments)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ([[1.0]], {}, "source must be a path or a NumPy array, got list"),
        (np.ones((9, 7)), {"nbest": 0}, "nbest must be a positive integer, got 0"),
        (np.ones((9, 7)), {"pause": -1}, "pause must be positive and finite, got -1"),
        (np.full((9, 7), np.nan), {}, "the input array holds NaN in frame 0"),
        (np.ones((9, 4, 4, 3), np.uint8), {}, r"the input array has frames of the shape \(4, 4, 3"),
    ],
)
def test_invalid_arguments_are_rejected(models, source, options, cause):
    with pytest.raises(SltError, match=cause):
        Translator(models["imported"]).translate(source, **options)


# Long recordings, and recordings without a signer


def join_clips(clips, make_rest_row, blank_row):
    """Join `clips`, with 1 s of rest after each and 3 s of `blank_row` after the second."""
    rows, spans = [], []
    for n, clip in enumerate(clips):
        spans.append((len(rows) / 25, (len(rows) + len(clip)) / 25))
        rows += [
            *clip,
            *(make_rest_row(clip[-1]) for _ in range(25)),
            *[blank_row] * (75 * (n == 1)),
        ]
    return rows, spans


@pytest.mark.parametrize("feats", ["pose", "rgb"])
def test_a_long_recording_is_cut_at_its_pauses(corpora, models, tmp_path, capsys, feats):
    rng, paths = np.random.default_rng(0), list_media_paths(corpora[feats])
    if feats == "pose":
        clips, path = list(map(np.load, paths)), tmp_path / "long.npy"
        rows, spans = join_clips(
            clips, lambda last: last + rng.normal(0, 0.001, last.shape), 0 * clips[0][0]
        )
        np.save(path, rows)
    else:
        clips, path = [list(open_video(p).iterate_frames()) for p in paths], tmp_path / "long.mp4"
        rows, spans = join_clips(clips, lambda last: last, 0 * clips[0][0])
        write_video(path, rows, 25)

    run_slt("translate", path, "--model", models[feats], "--output", tmp_path / "out.json")
    (actual,) = json.loads((tmp_path / "out.json").read_text())["translations"]
    times = [(sentence["start"], sentence["end"]) for sentence in actual["sentences"]]
    assert np.array(times) == pytest.approx(np.array(spans), abs=0.4)
    assert actual["no_signer"] == [{"start": times[1][1], "end": times[2][0]}]
    assert f"no signer, or no signing, from {times[1][1]:g} s" in capsys.readouterr().err

    for kind in ("srt", "vtt"):
        run_slt("translate", path, "--model", models[feats], "--output", tmp_path / f"out.{kind}")
        cues = pysubs2.load(tmp_path / f"out.{kind}")
        expected_times = [(s["start"], s["end"]) for s in actual["sentences"] if s["text"]]
        assert (
            cues.format == kind and [(c.start / 1000, c.end / 1000) for c in cues] == expected_times
        )
    start, end = times[2]
    alone = Translator(models[feats]).translate(path, start=start, end=end)
    assert alone.text == actual["sentences"][2]["text"]


def test_a_clip_of_training_length_is_not_cut_at_a_pause(corpora, models, tmp_path):
    clip = np.load(list_media_paths(corpora["pose"])[0])
    np.save(tmp_path / "a.npy", [*clip[:20], *[clip[20]] * 20, *clip[20:35]])
    translator = Translator(models["pose"])
    assert [s[:2] for s in translator.translate(tmp_path / "a.npy").sentences] == [(0, 2.2)]
    assert len(translator.translate(tmp_path / "a.npy", max_seconds=2).sentences) == 2


def test_pause_applies_to_input_under_max_seconds(corpora, models):
    clip, translator = np.load(list_media_paths(corpora["pose"])[0]), Translator(models["pose"])
    recording = np.array([*clip[5:45], *[clip[44]] * 20, *clip[5:45]])
    for options in ({}, {"max_seconds": 5}):
        counts = [
            len(translator.translate(recording, pause=pause, **options).sentences)
            for pause in (None, 0.5, 1.5)
        ]
        assert counts == [1, 2, 1]


def test_a_fragment_joins_a_near_sentence_or_is_omitted():
    lengths = [30, 8, 8, 15, 30, 40, 8, 40]  # of movement and rest, alternately
    motion = np.repeat(np.resize([5.0, 0], len(lengths)), lengths)
    activity = pauses.MotionActivity(np.ones(len(motion), bool), motion)
    assert find_sentences_by_pauses(activity, 0.5, 90) == [(0, 48), (58, 93)]


def test_the_score_chooses_the_cuts_of_a_region_without_pauses():
    expected = [(0, 20), (20, 65), (65, 100), (100, 160)]
    activity = pauses.MotionActivity(np.ones(160, bool), np.full(160, 5.0))
    actual = find_sentences_by_pauses(activity, 0.5, 80, lambda span: (span in expected) - 1.0)
    assert actual == expected


def test_each_frame_of_a_long_video_is_tracked_once(corpora, models, monkeypatch):
    clips = np.concatenate(list(map(np.load, list_media_paths(corpora["pose"]))))
    points, tracked_indices = open_recording(clips, 25).read_track().data, []

    class LookupTracker:
        version = None

        def track_frames(self, frames, fps):
            for frame in frames:
                tracked_indices.append(int(frame[0, 0, 0]) * 256 + int(frame[0, 0, 1]))
                yield points[tracked_indices[-1]]

    monkeypatch.setattr(inputs, "restore_tracker", lambda _: LookupTracker())
    monkeypatch.setattr(inputs, "SCAN_CHUNK_SECONDS", 3)
    frames = np.zeros((len(clips), 48, 48, 3), np.uint8)
    frames[:, :8, :8] = np.random.default_rng(0).integers(0, 256, (len(clips), 1, 1, 3))
    frames[:, 0, 0, 0], frames[:, 0, 0, 1] = np.divmod(np.arange(len(clips)), 256)
    translator = Translator(models["pose"])
    sentences = translator.translate(frames, start=0.3, max_seconds=1.5).sentences
    assert len(sentences) > 1 and tracked_indices == list(range(8, len(clips)))
    expected = translator.translate(frames, segments=[each[:2] for each in sentences]).sentences
    assert [each.score for each in sentences] == [each.score for each in expected]


def test_known_segments_are_translated_as_clips(corpora, models, tmp_path, capsys):
    clips = list(map(np.load, list_media_paths(corpora["imported"])[:2]))
    path, times_path = tmp_path / "a.npy", tmp_path / "times.srt"
    np.save(path, np.concatenate([clips[0], np.zeros((25, 7)), clips[1]]))
    first, second = (len(clip) / 25 for clip in clips)
    times = np.round([(0, first), (first, first + 1), (first + 1, first + 1 + second)], 3).tolist()
    times_path.write_text(format_subtitles([TimedText(*pair, "x") for pair in times], "srt"))
    translator, arguments = Translator(models["imported"]), [path, "--model", models["imported"]]
    expected = [
        (*pair, translator.translate(c).text) for pair, c in zip(times[::2], clips, strict=True)
    ]
    actual = translator.translate(path, segments=times[::-1])
    assert actual.sentences == expected and actual.no_signer == [tuple(times[1])]
    assert translator.translate(path, segments=times, start=first).sentences == expected[1:]
    capsys.readouterr()
    run_slt("translate", *arguments, "--segments", times_path)
    assert capsys.readouterr().out.splitlines() == [text for _, _, text in expected]

    arguments += ["--segments", times_path]
    assert "omit --pause" in refusal(capsys, "translate", *arguments, "--pause", 1)
    assert "one input, got 2" in refusal(capsys, "translate", path, *arguments)
    with pytest.raises(SltError, match="but a segment of segments ends at 60 s"):
        translator.translate(path, segments=[(0, 60)])


def test_a_low_frame_rate_is_not_a_pause(corpora, models, tmp_path):
    np.save(tmp_path / "a.npy", np.load(list_media_paths(corpora["pose"])[0])[5:35])
    actual = Translator(models["pose"]).translate(tmp_path / "a.npy", source_fps=3, max_seconds=1.5)
    assert sum(sentence.end - sentence.start for sentence in actual.sentences) > 9


@pytest.mark.parametrize("seed", range(20))
def test_sentences_cover_all_signing_in_order_and_within_the_limit(seed):
    rng = np.random.default_rng(seed)
    moving = np.repeat(rng.random(30) < 0.6, rng.integers(12, 60, 30))
    activity = pauses.MotionActivity(
        np.ones(len(moving), bool), moving * rng.uniform(2, 9, len(moving))
    )
    max_length = int(rng.integers(5, 80))
    score_span = (lambda _: -rng.random()) if seed % 2 else None
    actual = np.array(find_sentences_by_pauses(activity, 0.5, max_length, score_span))
    assert (np.diff(actual.ravel()) >= 0).all() and (np.diff(actual) > 0).all()
    assert np.diff(actual).max() <= max_length
    sample_times = np.flatnonzero(moving) + 0.5
    assert (np.searchsorted(actual.ravel(), sample_times) % 2 == 1).all()


def test_memory_does_not_grow_with_the_length(corpora, models, tmp_path):
    clip, model, peaks = (
        np.load(list_media_paths(corpora["pose"])[0]),
        PackedModel(models["pose"]),
        [],
    )
    for minutes in (2, 40):  # past the limit for one clip
        np.save(tmp_path / "a.npy", np.resize(clip, (minutes * 1500, *clip.shape[1:])))
        tracemalloc.start()
        activity, _ = ModelInputReader(tmp_path / "a.npy", model).scan_interval(0, minutes * 60)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(activity.motion) == minutes * 600
    assert peaks[1] < 1.1 * peaks[0]


@pytest.mark.parametrize("seconds", [2, 12])
@pytest.mark.parametrize("case", ["black", "frozen", "noise", "no points", "zeros", "empty room"])
def test_no_signer_gives_no_sentence(corpora, models, tmp_path, capsys, case, seconds):
    count, rng, path = 25 * seconds, np.random.default_rng(0), tmp_path / "a.mp4"
    if case in ("no points", "zeros"):
        path, feats = tmp_path / "a.npy", "pose" if case == "no points" else "imported"
        np.save(path, np.zeros((count, 75, 3) if feats == "pose" else (count, 7)))
    else:
        still = next(open_video(list_media_paths(corpora["rgb"])[0]).iterate_frames())
        frames = [still * (case == "frozen")] * count
        if case == "noise":
            frames = rng.integers(0, 256, (count, 48, 48, 3), np.uint8)
        feats = "pose" if case == "empty room" else "rgb"
        write_video(path, frames, 25)
    assert "no signer was found" in refusal(capsys, "translate", path, "--model", models[feats])


# Output and errors


@pytest.mark.parametrize("text", [r"a\Nb \h {\an8} {x}", "<i>1 < 2</i> &amp; --> 天气", "5"])
def test_subtitles_escape_markup(text):
    for kind, unescape in (("srt", str), ("vtt", html.unescape)):
        written = format_subtitles([TimedText(0.5, 1.25, text), TimedText(2, 3, "end")], kind)
        assert written.count("-->") == 2 and not re.search(r"<[/a-z]|\{\\", written)
        cues = pysubs2.SSAFile.from_string(written, keep_unknown_html_tags=True)
        assert [clean_text(unescape(cue.text)) for cue in cues] == [text, "end"]


def test_an_invalid_input_does_not_affect_other_outputs(corpora, models, tmp_path, capsys):
    first, second = list_media_paths(corpora["rgb"])[:2]
    (tmp_path / "bad.mp4").write_text("no video")
    arguments = list(
        map(str, ["translate", first, tmp_path / "bad.mp4", second, "--model", models["rgb"]])
    )
    capsys.readouterr()
    assert main(arguments) == 1
    output, translator = capsys.readouterr(), Translator(models["rgb"])
    assert output.out == "".join(f"{p}\t{translator.translate(p).text}\n" for p in (first, second))
    assert "bad.mp4 is damaged" in output.err and "1 of 3 inputs" in output.err

    assert main([*arguments, "--output", str(tmp_path / "a.json")]) == 1
    entries = json.loads((tmp_path / "a.json").read_text())["translations"]
    assert ["error" in entry for entry in entries] == [False, True, False]
    assert main([*arguments, "--format", "srt", "--output", str(tmp_path / "subtitles")]) == 1
    assert len(list(tmp_path.glob("subtitles/test-*.srt"))) == 2
    assert "a directory as --output" in refusal(capsys, *arguments, "--format", "srt")
    rerun_arguments = ["--format", "srt", "--output", tmp_path / "subtitles"]
    assert "1 of 3 inputs" in refusal(capsys, *arguments, *rerun_arguments)
    next(tmp_path.glob("subtitles/test-*.srt")).write_text("corrected")
    assert "was modified after slt wrote it" in refusal(capsys, *arguments, *rerun_arguments)
    assert "names the text to write" in refusal(
        capsys, *arguments, "--output", tmp_path / "other.mp4"
    )
    for protected in (tmp_path / "a.json", models["rgb"] / "model.json"):
        command = ["translate", tmp_path / "a.json", "--model", models["rgb"]]
        assert "would overwrite" in refusal(capsys, *command, "--output", protected)


@pytest.mark.parametrize(
    ("feats", "source", "cause"),
    [
        ("imported", "video", "whose extractor is not part of it"),
        ("imported", (30, 8), "the shape (8,), but the model reads imported features of 7"),
        ("imported", (30,), "it needs numbers (frames, ...)"),
        ("rgb", (30, 75, 3), "reads RGB frames; give a video"),
        ("pose", (30, 225), "the shape (225,), but the model reads keypoints"),
        ("pose", (30, 133, 3), "the tracker whole_body, but the model was trained with holistic"),
    ],
)
def test_unsuitable_input_is_rejected(corpora, models, tmp_path, capsys, feats, source, cause):
    path = list_media_paths(corpora["rgb"])[0] if source == "video" else tmp_path / "a.npy"
    if source != "video":
        np.save(path, np.ones(source))
    assert cause in refusal(capsys, "translate", path, "--model", models[feats])


def test_corrupt_files_and_other_trackers_are_rejected(corpora, models, tmp_path, capsys):
    model = shutil.copytree(models["pose"], tmp_path / "model")
    arguments = ["translate", list_media_paths(corpora["rgb"])[0], "--model", model]
    settings = (model / "model.json").read_text()
    (model / "model.json").write_text(settings.replace('version": null', 'version": "mediapipe 9"'))
    assert "trained with mediapipe 9" in refusal(capsys, *arguments)
    shutil.copy(models["imported"] / "text.model", model)
    assert "text.model is missing, damaged or another model's" in refusal(capsys, *arguments)
    assert "is no packed model" in refusal(capsys, *arguments[:-1], tmp_path)


# Through the recipes


def run_recipe_script(corpus, workdir, *extra_arguments, ok=True):
    short_flags = [
        "--pretrain_updates",
        60,
        "--finetune_updates",
        2,
        "--batch_size",
        8,
        "--lr",
        "1e-2",
    ]
    arguments = [
        "--corpus",
        corpus / "corpus.tsv",
        "--lang",
        "en",
        "--workdir",
        workdir,
        *short_flags,
    ]
    arguments += ["--method", "baseline"]
    return run_command(
        ["bash", REPOSITORY_ROOT / "egs/custom/run.sh", *arguments, *extra_arguments], ok=ok
    )


@pytest.fixture(scope="module")
def trained(corpora, tmp_path_factory):
    """Return a moved RGB model, whose workdir is deleted, and its test hypotheses and scores."""
    directory = tmp_path_factory.mktemp("trained")
    options = ["--feats", "rgb", "--frame_size", 32, "--fps", 20, "--nj", 1]
    flags = f"{TINY_MODEL_FLAGS} --decoder-layers 1 --backbone tiny --num-workers 0"
    options += ["--embeddings", "false", "--train_args", flags]
    run_recipe_script(
        corpora["rgb"], directory / "work", *options, "--beam", 2, "--decode_args", "--lenpen 0.7"
    )
    results = directory / "work/exp/baseline/test"
    actual = texts(results / "hyp.tsv"), json.loads((results / "scores.json").read_text())
    (directory / "work/exp/baseline/model").rename(directory / "my 'model' & $x")
    shutil.rmtree(directory / "work")
    return directory / "my 'model' & $x", *actual


def test_a_moved_model_translates_without_its_workdir(corpora, trained):
    model, expected, scores = trained
    process = run_command(["slt", "translate", *list_media_paths(corpora["rgb"]), "--model", model])
    assert [line.split("\t")[1] for line in process.stdout.splitlines()] == expected
    assert len(set(expected)) > 1
    assert process.stderr == "note: this model learned from a simulated signer only\n"

    card = (model / "README.md").read_text()
    for fact in ("no substitute for an interpreter", "(simulated)", "beam 2, lenpen 0.7"):
        assert fact in card
    assert f"{scores['chrf']:.2f}" in card and scores["signatures"]["bleu4"] in card
    for path in model.iterdir():
        assert not any(
            bytes(prefix) in path.read_bytes() for prefix in (model.parent, REPOSITORY_ROOT)
        )


def test_a_recipe_starts_from_a_packed_model(corpora, trained, tmp_path):
    model, corpus = trained[0], simulate(tmp_path / "new", "--video", "--seed", 2)
    start = [tmp_path / "work", "--init_model", model, "--nj", 1, "--train_args", "--num-workers 0"]
    for extra_arguments, cause in [
        (["--frame_size", 64], "--frame_size is '64', but --init_model needs '32'"),
        (["--model", "s2g2t"], "--model is 's2g2t', but --init_model needs 'transformer'"),
        (["--train_args", "--embed-dim=64"], "has --embed-dim 64, but --init_model needs 32"),
    ]:
        assert cause in get_error_line(
            run_recipe_script(corpus, *start, *extra_arguments, ok=False)
        )
    process = run_recipe_script(corpora["pose"], *start, ok=False)
    assert "video" in get_error_line(process) and "Stage 2" not in process.stdout

    process = run_recipe_script(
        corpus, *start, "--fps", "20.0", "--pretrain_updates", 1, "--stop_stage", 9
    )
    assert "starting from the packed translator" in process.stdout
    new = torch.load(tmp_path / "work/exp/baseline/pretrain/checkpoint_best.pt")["model"]
    old = PackedModel(model).read_weights("translator")
    name = next(key for key in old if "feed_forward" in key and old[key].ndim == 2)
    assert (new[name] - old[name]).abs().max() < 0.02

    changed = shutil.copytree(model, tmp_path / "changed") / "model.json"
    changed.write_text(changed.read_text().replace('"beam": 2', '"beam": 3'))
    rerun_arguments = ["--init_model", changed.parent, "--pretrain_updates", 1, "--stage", 10]
    assert "run from --stage 9" in get_error_line(
        run_recipe_script(corpus, *start, *rerun_arguments, ok=False)
    )


# Real video


def test_real_video_through_the_tracker(real_data, tmp_path, capsys):
    videos = sorted((real_data / "phoenix14t/videos").iterdir(), key=lambda p: p.stat().st_size)[:3]
    rows = zip(videos, ["train", "dev", "test"], ["rain", "sun", "fog"], strict=True)
    write_table(tmp_path / "corpus.tsv", ["media", "split", "text"], rows)
    for feats, flags in (
        ("pose", TRANSFORMER_FLAGS),
        ("rgb", f"{TRANSFORMER_FLAGS} --backbone tiny"),
    ):
        prepare_data_directory(tmp_path, feats, "--y-scale", 1.2, features=["--frame-size", 32])
        translator = Translator(pack_random_model(tmp_path, tmp_path / feats, model=flags))
        flags = ["--task", "slt_translation", "--path", tmp_path / "translator.pt"]
        assert [translator.translate(videos[2]).text] == generate_hypotheses(
            tmp_path, "test", tmp_path, *flags
        )

    # The corpus's y_scale applies only to its own clips and their .pose files.
    poses, frames = PackedModel(tmp_path / "pose"), list(open_video(videos[0]).iterate_frames())
    run_slt("pose", videos[0], "--output", tmp_path / "a.pose")
    stored = FeatureStore(tmp_path / "dump/pose/train.h5").rows
    assert np.array_equal(
        ModelInputReader(tmp_path / "a.pose", poses).read_segment_features(0, None), stored
    )
    write_video(tmp_path / "other.mp4", [frames[0][:240]] * 30, 25)
    assert ModelInputReader(tmp_path / "other.mp4", poses).footage.y_scale == 1
    for feats in ("pose", "rgb"):  # a still image
        arguments = ["translate", tmp_path / "other.mp4", "--model", tmp_path / feats]
        assert "no signer" in refusal(capsys, *arguments)

    # A moving pattern without a person, between two clips.
    ramp = np.broadcast_to(np.arange(210, dtype=np.uint8)[:, None], frames[0].shape)
    moving = [np.roll(ramp, 5 * n, 1) for n in range(75)]
    assert pauses.has_active_signer(pauses.compute_pixel_activity(moving))
    write_video(tmp_path / "long.mp4", frames + moving + frames, 25)
    clip, actual = len(frames) / 25, translator.translate(tmp_path / "long.mp4")
    times = np.array([sentence[:2] for sentence in actual.sentences])
    assert times == pytest.approx(np.array([(0, clip), (clip + 3, 2 * clip + 3)]), abs=0.3)
