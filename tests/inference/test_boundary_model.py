"""Segmentation with a boundary model, on simulated poses and a translator with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from slt_fairseq import Translator
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.errors import SltError
from slt_fairseq.files import compute_sha256
from slt_fairseq.inference import boundary_training
from slt_fairseq.inference.boundary_model import BoundaryLogits, BoundaryModel
from slt_fairseq.models.packed import PackedModel
from tests.helpers import run_slt
from tests.inference.test_translate import (
    list_media_paths,
    pack_random_model,
    prepare_data_directory,
)


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    directory = tmp_path_factory.mktemp("boundaries")
    sizes = ["--train", 150, "--dev", 8, "--test", 8, "--pairs", 0, "--monolingual", 0]
    run_slt("simulate", "--output", directory, *sizes)
    prepare_data_directory(directory, "pose")
    pack_random_model(directory, directory / "model", "--", "--beam", 1, "--max-len-b", 6)
    return directory


@pytest.fixture(scope="module")
def translator(workdir):
    return Translator(workdir / "model")


@pytest.fixture(scope="module")
def clips(workdir):
    return list(map(np.load, list_media_paths(workdir)))


def freeze_last_frame(clip, frame_count):
    return np.repeat(clip[-1:], frame_count, 0)


def get_times(translation):
    return np.array([sentence[:2] for sentence in translation.sentences])


@pytest.mark.parametrize("rest_frame_count", [0, 10, 200])
def test_joined_clips_are_found_with_and_without_rests(translator, clips, rest_frame_count):
    parts = [part for clip in clips for part in (clip, freeze_last_frame(clip, rest_frame_count))]
    expected = np.cumsum([0, *map(len, parts)])[:-1].reshape(-1, 2) / 25
    actual = get_times(translator.translate(np.concatenate(parts)))
    assert actual == pytest.approx(expected, abs=0.5)


def test_a_single_clip_is_translated_whole(translator, clips):
    for clip in clips:
        (actual,) = translator.translate(clip).sentences
        (expected,) = translator.translate(clip, segments=[(0, len(clip) / 25)]).sentences
        assert (actual, actual.score) == (expected, expected.score)


@pytest.mark.parametrize(("sign", "expected_count"), [(-1, 2), (1, 1)])
def test_short_input_is_cut_unless_it_scores_higher_whole(
    translator, clips, monkeypatch, sign, expected_count
):
    def score_segment(_, segment):
        return sign * ((segment.end or 99) - segment.start)

    monkeypatch.setattr(translator, "_score_segment", score_segment)
    recording = np.concatenate(sorted(clips, key=len)[:2])
    assert len(recording) / 25 < translator.model.settings.footage.max_seconds
    assert len(translator.translate(recording).sentences) == expected_count
    assert len(translator.translate(recording, max_seconds=10).sentences) == 1


def test_a_fragment_between_freezes_gets_no_sentence(translator, clips):
    parts = clips[0], clips[1][20:40], clips[2]
    recording = np.concatenate([p for part in parts for p in (part, freeze_last_frame(part, 100))])
    start = (len(clips[0]) + 220) / 25
    expected = np.array([(0, len(clips[0]) / 25), (start, start + len(clips[2]) / 25)])
    assert get_times(translator.translate(recording)) == pytest.approx(expected, abs=1)
    assert not translator.translate(freeze_last_frame(clips[0][:30], 500)).sentences


@pytest.mark.parametrize("seed", range(10))
def test_decoded_spans_are_ordered_and_within_the_limits(workdir, seed):
    rng, model = np.random.default_rng(seed), BoundaryModel.load(PackedModel(workdir / "model"))
    logits, max_length = BoundaryLogits(*rng.normal(-1, 3, (3, 300))), int(rng.integers(2, 80))
    spans = np.array(model.decode_spans(logits, (20, 280), max_length))
    assert (np.diff([20, *spans.ravel(), 280]) >= 0).all()
    assert min(model.min_step_count, max_length // 2) <= np.diff(spans).min()
    assert np.diff(spans).max() <= max_length


def test_fitting_is_deterministic_and_keeps_the_random_state(workdir, monkeypatch):
    monkeypatch.setattr(boundary_training, "MAX_UPDATE_COUNT", 5)
    data, state = DataDirectory(workdir / "data"), torch.get_rng_state()
    first = boundary_training.fit_boundary_weights(data)
    assert torch.equal(state, torch.get_rng_state())
    torch.rand(1)
    second = boundary_training.fit_boundary_weights(data)
    assert first and all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("array", [torch.ones(2), torch.zeros(3), torch.full((3,), torch.nan)])
def test_an_invalid_array_is_rejected(workdir, clips, tmp_path, array):
    model = shutil.copytree(workdir / "model", tmp_path / "model")
    path, settings = model / "model.safetensors", json.loads((model / "model.json").read_text())
    save_file(load_file(workdir / "model" / path.name) | {"boundaries.duration": array}, path)
    settings["sha256"][path.name] = compute_sha256(path)
    (model / "model.json").write_text(json.dumps(settings))
    with pytest.raises(SltError, match=r"invalid boundaries\.duration"):
        Translator(model).translate(clips[0])
