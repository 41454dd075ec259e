"""slt pack, the validation of model.json, and decoding with the packed networks."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch

from slt_fairseq import Translator
from slt_fairseq.cli.main import main
from slt_fairseq.errors import SltError
from slt_fairseq.inference.networks import PackedNetworks
from slt_fairseq.inference.packing import check_packable_flags
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.models.settings import ArchitectureSettings, DecodingSettings
from slt_fairseq.text.table import write_table
from slt_fairseq.workdir.experiment import ExperimentSettings
from tests.helpers import run_command, run_slt, write_toy_corpus
from tests.inference.test_translate import (
    TRANSFORMER_FLAGS,
    generate_hypotheses,
    list_media_paths,
    pack_random_model,
    prepare_data_directory,
    refusal,
    save_model,
    simulate,
)


@pytest.fixture(scope="module")
def toy_workdir(tmp_path_factory):
    """A prepared corpus of imported features, with translator.pt and its packed model."""
    write_toy_corpus(directory := tmp_path_factory.mktemp("toy"))
    prepare_data_directory(directory, "imported")
    pack_random_model(directory, directory / "model", "--", "--beam", 4, "--max-len-b", 6)
    return directory


def test_an_ensemble_gives_the_text_of_fairseq_generate(toy_workdir, tmp_path):
    other = save_model(toy_workdir, "other.pt", f"{TRANSFORMER_FLAGS} --arch slt_gfslt")
    flags = ["--path", f"{toy_workdir / 'translator.pt'}:{other}", "--beam", 2, "--max-len-b", 5]
    translator = Translator(pack_random_model(toy_workdir, tmp_path / "model", "--", *flags))
    expected = generate_hypotheses(
        toy_workdir, "dev", tmp_path, "--task", "slt_translation", *flags
    )
    paths = list_media_paths(toy_workdir, "dev")
    assert [translator.translate(path).text for path in paths] == expected


def test_nbest_is_sorted_and_distinct_and_changes_no_global_state(toy_workdir, capsys):
    frames, rng_state = np.load(list_media_paths(toy_workdir)[0]), torch.get_rng_state()
    networks = PackedNetworks(PackedModel(toy_workdir / "model"), cpu=True)
    hypotheses, _ = networks.translate(frames, nbest=4)
    texts, scores = zip(*hypotheses, strict=True)
    assert 1 < len(set(texts)) == len(texts) and list(scores) == sorted(scores, reverse=True)
    assert networks.translate(frames)[0] == hypotheses[:1] and scores[0] < 0
    assert torch.equal(torch.get_rng_state(), rng_state) and not capsys.readouterr().out
    for nbest in (0, 5):
        with pytest.raises(SltError, match=f"beam size 4, got {nbest}"):
            networks.translate(frames, nbest)


def test_the_schema_has_all_fixed_options_and_the_defaults_of_fairseq():
    from fairseq.dataclass.configs import GenerationConfig

    from slt_fairseq.models.transformer import SignTransformer
    from slt_fairseq.tasks.generation import GenerationTaskConfig

    assert set(SignTransformer.fixed_options) < set(ArchitectureSettings.model_fields)
    expected = vars(GenerationTaskConfig()) | vars(GenerationConfig())
    assert DecodingSettings().model_dump().items() < expected.items()


def test_packing_without_calibration_loads_no_fairseq(toy_workdir, tmp_path):
    words = ["pack", "--data", "data", "--path", "translator.pt", "--output", str(tmp_path)]
    script = f"import sys, slt_fairseq.cli.main as m; m.main({words}); print(*sys.modules)"
    modules = run_command([sys.executable, "-c", script], toy_workdir).stdout.split()
    assert (tmp_path / "README.md").exists() and not {"fairseq", "mediapipe", "av"} & set(modules)


@pytest.mark.parametrize(("flags", "method"), [([], "best"), (["--method", "mine"], "mine")])
def test_the_experiment_s_settings_are_stored(toy_workdir, tmp_path, flags, method):
    experiment = tmp_path / "exp/any_name"
    ExperimentSettings(task="translation", method="best", seed=7, sources=("recombined",)).save(
        experiment
    )
    for split in ("dev", "test"):
        rows = [(path.stem, "rain") for path in list_media_paths(toy_workdir, split)]
        write_table(experiment / split / "hyp.tsv", ["id", "text"], rows)
    model = pack_random_model(toy_workdir, tmp_path / "model", "--scored", experiment, *flags)
    settings = PackedModel(model).settings
    assert (settings.method, settings.seed, settings.sources) == (method, 7, ["recombined"])
    assert f"Method: {method}." in (model / "README.md").read_text() and settings.scores["test"]


@pytest.mark.parametrize(
    ("key_path", "value", "message"),
    [
        ("version", 3, "upgrade slt_fairseq"),
        ("networks.translator.architecture.arch", "transformer", ""),
        ("networks.translator.architecture.arch", "slt_transformer\n", ""),
        ("networks.translator.architecture.arch", "slt_bn_tin", "no translator named slt_bn_tin"),
        ("networks.translator.architecture.backbone", "${oc.env:HOME}", ""),
        ("networks.translator.architecture.backbone", "timm/hf-hub:a/b", ""),
        ("networks.translator.architecture.embed_dim", 64, "does not fit the translator"),
        ("networks.translator.architecture.embed_dim", 1000000, ""),
        ("networks.translator.architecture.decoder_layers", None, ""),
        ("networks.translator.features.kind", ["imported"], ""),
        ("networks.translator.features.dim", 0, ""),
        ("decoding.beam", "1", ""),
        ("decoding.beam", True, ""),
        ("decoding.unkpen", float("nan"), ""),
        ("footage", None, ""),
        ("footage.max_seconds", 0, ""),
        ("sha256", {}, "cannot have None as sha256.model.safetensors"),
    ],
)
def test_invalid_settings_are_rejected(toy_workdir, tmp_path, capsys, key_path, value, message):
    model = shutil.copytree(toy_workdir / "model", tmp_path / "model")
    entry = settings = json.loads((model / "model.json").read_text())
    *parent_keys, key = key_path.split(".")
    for parent_key in parent_keys:
        entry = entry[parent_key]
    entry[key] = value
    (model / "model.json").write_text(json.dumps(settings))
    error = refusal(capsys, "translate", list_media_paths(toy_workdir)[0], "--model", model)
    assert (message or f"model.json: a model cannot have {value!r} as {key_path}") in error


def test_decoding_flags_out_of_range_are_rejected():
    check_packable_flags(["--beam", "1000", "--unkpen", "inf", "--batch-size", "8"])
    with pytest.raises(SltError, match=r"^--max-len-b 100001 is beyond what a packed model"):
        check_packable_flags(["--max-len-b", "100001"])


def test_unsuitable_checkpoints_and_outputs_are_rejected(toy_workdir, tmp_path, capsys):
    words = ["pack", "--data", toy_workdir / "data", "--output", tmp_path / "model", "--path"]
    state = torch.load(path := toy_workdir / "translator.pt")
    state["task_state"]["vocabularies"]["text"] = "0" * 64
    torch.save(state, tmp_path / "other.pt")
    assert "other vocabularies" in refusal(capsys, *words, tmp_path / "other.pt")
    assert "is not a checkpoint" in refusal(capsys, *words, toy_workdir / "corpus.tsv")
    (tmp_path / "model").mkdir(exist_ok=True)
    for name in ("README.md", "model.safetensors"):
        (tmp_path / "model" / name).write_text("mine")
        assert f"{name}, which was not written by slt" in refusal(capsys, *words, path)


def test_unsupported_decoding_flags_and_their_scores_are_omitted(toy_workdir, tmp_path, caplog):
    flags = ["--", "--beam", 2, "--nbest", 2, "--sampling"]
    model = pack_random_model(toy_workdir, tmp_path / "model", "--scored", tmp_path, *flags)
    assert "a packed model cannot repeat --sampling;" in caplog.text
    assert "packed without scores" in (model / "README.md").read_text()
    assert PackedModel(model).settings.decoding.beam == 2


def test_an_interrupted_pack_is_damaged_and_can_be_repeated(toy_workdir, tmp_path):
    (tmp_path / "gloss.txt.slt.tmp").mkdir()
    words = ["pack", "--data", toy_workdir / "data", "--output", tmp_path]
    words += ["--path", toy_workdir / "translator.pt"]
    assert main(list(map(str, words))) == 1
    with pytest.raises(SltError, match="safetensors is missing, damaged"):
        PackedModel(tmp_path)
    (tmp_path / "gloss.txt.slt.tmp").rmdir()
    run_slt(*words)
    assert list(PackedModel(tmp_path).networks) == ["translator"]


def test_packing_needs_no_video_library(tmp_path, monkeypatch):
    directory = simulate(tmp_path / "corpus", "--video", "--video-size", 48)
    prepare_data_directory(directory, "rgb", features=["--frame-size", 32, "--fps", 12])
    config = directory / "data/config.yaml"
    config.write_text(config.read_text().replace("simulated: true", "simulated: false"))
    monkeypatch.setitem(sys.modules, "slt_fairseq.media.video_file", None)
    flags = f"{TRANSFORMER_FLAGS} --backbone tiny"
    settings = PackedModel(pack_random_model(directory, tmp_path / "model", model=flags)).settings
    assert not settings.data.simulated and not settings.footage.trackable
