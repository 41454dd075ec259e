"""The confidence of a sentence, and the flag for unfamiliar input."""

import json
import pickle
import shutil
from itertools import cycle, permutations

import numpy as np
import pytest
from sacrebleu.metrics import CHRF
from safetensors.numpy import load_file, save_file
from scipy.special import expit

from slt_fairseq import Translator
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip, write_manifest
from slt_fairseq.files import compute_sha256
from slt_fairseq.inference import calibration
from slt_fairseq.inference.confidence import (
    MAX_UNFAMILIAR_CONFIDENCE,
    fit_regression,
    predict_chrf,
)
from slt_fairseq.inference.hypothesis import Hypothesis, QualityEstimate
from slt_fairseq.inference.state_clusters import StateClusters, select_threshold
from slt_fairseq.inference.translation import Sentence, Translation
from slt_fairseq.models.packed import PackedModel
from tests.helpers import run_slt
from tests.in_process import LAST_CHECKPOINT_PATH, extract_sample_workdir
from tests.inference.test_translate import (
    RECOGNITION,
    TRANSLATION,
    generate_hypotheses,
    list_media_paths,
    pack_random_model,
    prepare_data_directory,
    refusal,
    save_model,
    simulate,
)
from tests.models.test_model_plugins import EXAMPLE_PATH, load_source  # noqa: F401
from tests.samples.make import FRAMES_PER_SIGN, GLOSSES, build_sentence

CLIP_COUNT = 60  # in each split
LOW_NOISE_STD, HIGH_NOISE_STD = 0.05, 1.5  # the second causes translation errors


def build_frames(glosses, noise_std, rng):
    one_hot = np.eye(len(GLOSSES))[[GLOSSES.index(gloss) for gloss in glosses]]
    return rng.normal(one_hot.repeat(FRAMES_PER_SIGN, 0), noise_std).astype(np.float32)


def write_split(workdir, split, seed, max_noise_std=LOW_NOISE_STD):
    """Replace a split of the sample workdir by noisy clips of its training sentences."""
    rng, clips = np.random.default_rng(seed), []
    sentences = cycle(list(permutations(GLOSSES, 2))[:-1])
    for index, glosses in zip(range(CLIP_COUNT), sentences, strict=False):
        path = workdir / f"clips/{split}_{seed}_{index}.npy"
        np.save(path, build_frames(glosses, rng.uniform(0, max_noise_std), rng))
        clips.append(Clip(path.stem, "a", " ".join(glosses), build_sentence(glosses), str(path)))
    write_manifest(workdir / f"data/{split}.tsv", clips)


def pack_checkpoint(workdir, output_directory):
    arguments = ["--data", workdir / "data", "--path", workdir / LAST_CHECKPOINT_PATH]
    run_slt("pack", *arguments, "--output", output_directory)
    return PackedModel(output_directory).settings


@pytest.fixture(scope="module")
def trained_workdir(tmp_path_factory):
    """The sample's trained checkpoint, with enough clips to calibrate it in `calibrated`."""
    workdir = extract_sample_workdir(tmp_path_factory.mktemp("trained"), "v2")
    for seed, split in enumerate(("train", "dev", "test")):
        write_split(workdir, split, seed)
    run_slt("features", workdir / "data")
    pack_checkpoint(workdir, workdir / "calibrated")
    return workdir


def test_the_confidence_predicts_chrf_as_the_card_reports(trained_workdir, tmp_path):
    workdir = shutil.copytree(trained_workdir, tmp_path / "copy")
    for seed, split in enumerate(("dev", "test"), 3):
        write_split(workdir, split, seed, HIGH_NOISE_STD)
    run_slt("features", workdir / "data")
    pack_checkpoint(workdir, tmp_path / "model")
    translator = Translator(tmp_path / "model", cpu=True)
    clips = DataDirectory(workdir / "data").read_clips("test")
    translations = translator.translate([clip.media for clip in clips])
    confidences = np.array([each.confidence for each in translations])
    pairs = zip(translations, clips, strict=True)
    chrf = np.array([CHRF().sentence_score(t.text, [clip.text]).score / 100 for t, clip in pairs])
    settings = translator.model.settings.confidence
    reported = settings.test["all"]
    assert reported.correlation == pytest.approx(np.corrcoef(confidences, chrf)[0, 1], abs=1e-3)
    assert reported.mae == pytest.approx(np.abs(confidences - chrf).mean(), abs=1e-3)
    assert reported.constant_mae == pytest.approx(np.abs(settings.dev_chrf - chrf).mean())
    assert reported.correlation > 0.3 and settings.regression.terms
    assert settings.test["unflagged"].clips == sum(not each.unfamiliar for each in translations)
    card = (tmp_path / "model/README.md").read_text()
    assert f"| {reported.correlation:.3f} " in card and "60 dev clips of 11 distinct" in card


def test_unfamiliar_input_is_flagged_in_json_and_on_stderr(trained_workdir, tmp_path, capsys):
    rng, paths = np.random.default_rng(0), [tmp_path / "familiar.npy", tmp_path / "other.npy"]
    np.save(paths[0], build_frames(["SUN", "FOG"], 0.02, rng))
    np.save(paths[1], rng.normal(0, 5, (8, 4)))
    capsys.readouterr()
    run_slt("translate", *paths, "--model", trained_workdir / "calibrated", "--format", "json")
    output = capsys.readouterr()
    familiar, other = (entry["sentences"][0] for entry in json.loads(output.out)["translations"])
    assert (familiar["text"], familiar["unfamiliar"]) == ("sun then fog", False)
    assert familiar["confidence"] > 0.8
    assert other["unfamiliar"] is True and other["confidence"] <= MAX_UNFAMILIAR_CONFIDENCE
    (warning,) = (line for line in output.err.splitlines() if line.startswith("warning"))
    assert f"{paths[1]}: the input from 0 s to 0.32 s is unlike" in warning


def test_the_test_split_and_the_clip_order_do_not_affect_the_fit(trained_workdir, tmp_path):
    workdir = shutil.copytree(trained_workdir, tmp_path / "copy")
    write_split(workdir, "test", 3, HIGH_NOISE_STD)
    data = DataDirectory(workdir / "data")
    for split in ("train", "dev"):
        write_manifest(data.get_manifest_path(split), data.read_clips(split)[::-1])
    run_slt("features", data.path)
    expected = PackedModel(workdir / "calibrated").settings
    actual = pack_checkpoint(workdir, tmp_path / "model")
    assert actual.sha256 == expected.sha256 and actual.confidence.test != expected.confidence.test
    fits = [each.confidence.model_dump(exclude={"test"}) for each in (actual, expected)]
    assert fits[0] == fits[1]


def test_the_decoded_clip_count_is_capped(trained_workdir, tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "MAX_CLIP_COUNT", 25)
    confidence = pack_checkpoint(trained_workdir, tmp_path).confidence
    assert (confidence.dev_clips, confidence.test["all"].clips) == (25, 25)
    assert confidence.false_alarm_rate == pytest.approx(1 / 26)


@pytest.mark.parametrize("cause", ["train.h5 does not exist", "dev has 19 usable clips"])
def test_packing_succeeds_without_a_calibration(trained_workdir, tmp_path, caplog, cause):
    workdir = shutil.copytree(trained_workdir, tmp_path / "copy")
    data = DataDirectory(workdir / "data")
    if cause.startswith("dev"):
        write_manifest(data.get_manifest_path("dev"), data.read_clips("dev")[:19])
    else:
        shutil.rmtree(workdir / "dump")
    model = workdir / "calibrated"
    expected_footage = PackedModel(model).settings.footage
    assert pack_checkpoint(workdir, model).footage == expected_footage
    assert "the model gets no confidence" in caplog.text and cause in caplog.text
    assert "gives no confidence and flags no input" in (model / "README.md").read_text()
    translation = Translator(model).translate(workdir / "clips/new.npy")
    assert translation.text and (translation.confidence, translation.unfamiliar) == (None, None)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("centroids", None, "missing 1 required"),
        ("centroids", np.zeros((0, 8), "f"), "do not match embed_dim=8"),
        ("whitening", np.zeros((8, 7), "f"), "do not match embed_dim=8"),
        ("whitening", np.full((8, 8), np.nan, "f"), "NaN or infinite"),
    ],
)
def test_invalid_clusters_are_rejected(trained_workdir, tmp_path, capsys, name, value, message):
    model = shutil.copytree(trained_workdir / "calibrated", tmp_path / "model")
    arrays = load_file(path := model / "model.safetensors") | {f"clusters.{name}": value}
    save_file({key: array for key, array in arrays.items() if array is not None}, path)
    settings = json.loads((model / "model.json").read_text())
    settings["sha256"][path.name] = compute_sha256(path)
    (model / "model.json").write_text(json.dumps(settings))
    error = refusal(capsys, "translate", trained_workdir / "clips/new.npy", "--model", model)
    assert "model.safetensors has invalid clusters" in error and message in error


@pytest.mark.parametrize("term", [{"margin": float("nan")}, {"unknown": 1.0}])
def test_an_invalid_regression_is_rejected(trained_workdir, tmp_path, capsys, term):
    model = shutil.copytree(trained_workdir / "calibrated", tmp_path / "model")
    settings = json.loads((model / "model.json").read_text())
    terms = {name: {"weight": weight, "maximum": 0.0} for name, weight in term.items()}
    settings["confidence"]["regression"]["terms"] = terms
    (model / "model.json").write_text(json.dumps(settings))
    error = refusal(capsys, "translate", trained_workdir / "clips/new.npy", "--model", model)
    assert "a model cannot have" in error and "confidence.regression.terms" in error


@pytest.fixture(scope="module")
def simulated_workdirs(tmp_path_factory):
    pose = simulate(tmp_path_factory.mktemp("pose"), "--dev", 5)
    rgb = simulate(tmp_path_factory.mktemp("rgb"), "--dev", 5, "--video", "--video-size", 48)
    return {
        "pose": prepare_data_directory(pose, "pose", features=["--fps", 12]),
        "rgb": prepare_data_directory(rgb, "rgb", features=["--frame-size", 32, "--fps", 6]),
    }


@pytest.mark.parametrize(
    ("feats", "architecture", "variant", "decoding"),
    [
        ("pose", "signformer", "", "--no-repeat-ngram-size 2"),
        ("pose", "transformer", "ensemble", "--gnmt-alpha 1"),
        ("pose", "transformer", "recognized", "--beam 1"),
        ("pose", "transformer", "embeddings", ""),
        ("pose", "my_encoder", "plugin", ""),
        ("rgb", "gfslt --backbone tiny", "", ""),
    ],
)
def test_each_kind_of_model_is_calibrated_as_it_translates(
    simulated_workdirs, tmp_path, monkeypatch, request, feats, architecture, variant, decoding
):
    monkeypatch.setattr(calibration, "MIN_CLIP_COUNT", 5)
    workdir, flags = simulated_workdirs[feats], f"{TRANSLATION} --arch slt_{architecture}"
    arguments = ["--", "--beam", 2, "--max-len-b", 5, *decoding.split()]
    if variant == "plugin":
        request.getfixturevalue("load_source")(EXAMPLE_PATH.read_text())
    elif variant == "ensemble":
        other = save_model(workdir, "other.pt", f"{TRANSLATION} --arch slt_gfslt")
        arguments += ["--path", f"{workdir / 'translator.pt'}:{other}"]
    elif variant:
        recognizer = save_model(workdir, "recognizer.pt", RECOGNITION)
        arguments[:0], flags = ["--recognizer", recognizer], f"{flags} --{variant} {tmp_path}"
        if variant == "embeddings":
            run_slt("embed", workdir / "data", "--path", recognizer, "--output", tmp_path)
        else:
            recognition = ["--task", "slt_recognition", "--path", recognizer]
            generate_hypotheses(workdir, "train", tmp_path, *recognition)
    translator = Translator(pack_random_model(workdir, tmp_path / "model", *arguments, model=flags))
    settings, networks = translator.model.settings.confidence, translator.networks

    # Packing decodes in batches, and translating clip by clip.
    clips = next(calibration.SplitSample(DataDirectory(workdir / "data"), "dev").iterate_batches())
    for frames, expected in zip(clips, networks.decode_clips(clips), strict=True):
        (actual,) = networks.decode_clips([frames])
        assert actual.candidates[0].text == expected.candidates[0].text
        np.testing.assert_allclose(actual.states, expected.states, atol=1e-2)
    translations = translator.translate(list_media_paths(workdir))
    mean_confidence = np.mean([each.confidence for each in translations])
    assert mean_confidence == pytest.approx(settings.test["all"].mean_confidence, abs=2e-3)
    assert {each.unfamiliar for each in translations} <= {False, True}


def build_signals(**columns):
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.parametrize("seed", range(3))
def test_the_regression_selects_the_informative_signal_and_is_calibrated(seed):
    rng = np.random.default_rng(seed)
    margins, noise = rng.normal(size=(2, 300))
    signals = build_signals(margin=margins, distance=noise, agreement=np.ones(300))
    expected = expit(1.5 * margins)
    regression = fit_regression(signals, rng.beta(4 * expected, 4 * (1 - expected)), range(300))
    assert list(regression.terms) == ["margin"]
    np.testing.assert_allclose([predict_chrf(regression, s) for s in signals], expected, atol=0.08)
    best, above, below = (predict_chrf(regression, {"margin": m}) for m in (max(margins), 99, -99))
    assert above == best and below < 1e-6


def test_the_cross_validation_holds_out_whole_sentences():
    """The signal correlates with chrF over these sentences, but mispredicts a held-out one."""
    groups = np.arange(4).repeat(20)
    signals, chrf = build_signals(margin=groups * 1.0), np.array([0.2, 0.9, 0.3, 0.8])[groups]
    assert fit_regression(signals, chrf, range(80)).terms
    assert not fit_regression(signals, chrf, groups).terms


@pytest.mark.parametrize(
    ("chrf", "group_count"), [([0.0] * 20, 20), ([1.0] * 20, 20), ([0.0, 1.0] * 10, 2)]
)
def test_a_degenerate_dev_set_gives_a_smoothed_constant(chrf, group_count):
    signals = build_signals(margin=np.array(chrf) + np.linspace(0, 0.1, 20))
    regression = fit_regression(signals, np.array(chrf), np.arange(20) % group_count)
    assert not regression.terms
    assert predict_chrf(regression, {}) == pytest.approx((sum(chrf) + 0.5) / 21, abs=1e-4)


@pytest.mark.parametrize("dev_count", [20, 49, 100, 256])
def test_the_threshold_has_the_stated_false_alarm_rate(dev_count):
    dev_sets = np.random.default_rng(0).uniform(size=(1000, dev_count))
    thresholds, rates = zip(*map(select_threshold, dev_sets.tolist()), strict=True)
    assert 1 - np.mean(thresholds) == pytest.approx(rates[0], rel=0.1)
    assert rates[0] <= max(0.02, 1 / (dev_count + 1)) + 1e-9


def test_the_clusters_store_no_single_clip():
    rng = np.random.default_rng(0)
    clips = [rng.normal(size=(30, 4)) for _ in range(40)]
    clusters = StateClusters.fit([*clips, outlier := rng.normal(50, 0.1, (30, 4))])
    centroids = clusters.centroids @ np.linalg.inv(clusters.whitening)
    assert len(centroids) > 10 and np.abs(centroids).max() < 5
    assert clusters.compute_distance(outlier) > 10 * clusters.compute_distance(clips[0])


def test_constant_states_have_a_finite_distance():
    clusters = StateClusters.fit([np.ones((1, 4))] * 20)
    assert clusters.compute_distance(np.ones((3, 4))) == pytest.approx(0, abs=1e-6)
    assert 1 < clusters.compute_distance(np.zeros((3, 4))) < np.inf


def test_a_translation_aggregates_its_sentences():
    familiar, unfamiliar = (
        Sentence.from_hypotheses(0, 1, [Hypothesis("a", -1)], QualityEstimate(*values))
        for values in ((0.8, False), (0.2, True))
    )
    assert tuple(unfamiliar) == (0, 1, "a") and pickle.loads(pickle.dumps(unfamiliar)).unfamiliar
    for sentences, expected in (
        ([familiar, familiar, unfamiliar], (0.6, False)),
        ([familiar, unfamiliar], (0.5, True)),
        ([], (None, None)),
    ):
        content = Translation(sentences, []).to_dict()
        assert (content["confidence"], content["unfamiliar"]) == expected
