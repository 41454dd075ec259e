"""Malicious checkpoints and packed models. Their payload only creates a marker file."""

import json
import pickle
import zipfile
from pathlib import Path

import pytest
import torch
from fairseq import checkpoint_utils

from slt_fairseq.cli.main import main
from slt_fairseq.errors import SltError
from slt_fairseq.files import compute_sha256
from tests.corpus.test_pickles import PickledCall
from tests.helpers import get_error_line, load_checkpoint_state, run_fairseq
from tests.in_process import (
    LAST_CHECKPOINT_PATH,
    decode_in_process,
    extract_sample_workdir,
    train_in_process,
)

MARKER_PATH = Path("marker")
PAYLOAD = "open('marker', 'w')"
TRANSLATE_COMMAND = "translate clips/new.npy --model model"


@pytest.fixture(autouse=True)
def sample(tmp_path, monkeypatch):
    monkeypatch.chdir(extract_sample_workdir(tmp_path))
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    yield
    assert not MARKER_PATH.exists()


def edit_checkpoint(changes):
    """Apply `changes`, each keyed by its path in the checkpoint, such as cfg/model/_name."""
    state = load_checkpoint_state(LAST_CHECKPOINT_PATH)
    for key_path, value in changes.items():
        *parents, key = key_path.split("/")
        entry = state
        for parent in parents:
            entry = entry[parent]
        entry[key] = value
    torch.save(state, LAST_CHECKPOINT_PATH)


def load_checkpoint():
    """Load the checkpoint as fairseq-validate does."""
    return checkpoint_utils.load_model_ensemble_and_task([LAST_CHECKPOINT_PATH], {"data": "data"})


def get_slt_error(capsys, command):
    assert main(command.split()) == 1
    return capsys.readouterr().err.splitlines()[-1]


def test_pickled_code_is_refused_by_every_command(capsys):
    edit_checkpoint({"extra_state/note": PickledCall(open, str(MARKER_PATH), "w")})
    for command in (
        f"average {LAST_CHECKPOINT_PATH} --output mean.pt",
        f"pack --data data --path {LAST_CHECKPOINT_PATH} --output new",
        f"align data --path {LAST_CHECKPOINT_PATH} --output new",
        f"embed data --path {LAST_CHECKPOINT_PATH} --output new",
    ):
        assert "could run code" in get_slt_error(capsys, command)
    start_flags = ["", f"--save-dir new --finetune-from-model {LAST_CHECKPOINT_PATH}"]
    for flags in [
        *start_flags,
        f"--save-dir new --store-ema --ema-seed-model {LAST_CHECKPOINT_PATH}",
    ]:
        with pytest.raises(SltError, match="could run code"):
            train_in_process(f"--max-update 401 {flags}")
    with pytest.raises(SltError, match="could run code"):
        decode_in_process()

    torch.load(LAST_CHECKPOINT_PATH)["extra_state"]["note"].close()  # what fairseq would have done
    MARKER_PATH.unlink()


def test_fairseq_validate_builds_no_criterion_that_evaluates_its_options(tmp_path):
    edit_checkpoint({"cfg/criterion": {"_name": "ctc", "wer_args": PAYLOAD, "sentence_avg": False}})
    result = run_fairseq(
        "validate",
        tmp_path,
        f"--task slt_translation --path {LAST_CHECKPOINT_PATH} --batch-size 2",
        False,
    )
    assert (
        get_error_line(result)
        == f"error: {LAST_CHECKPOINT_PATH} asks for the criterion 'ctc', which is not one of ours"
    )


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (
            {
                "cfg/model/_name": "transformer",
                "cfg/model/encoder": {"xformers_att_config": PAYLOAD},
            },
            "cannot have 'transformer' as architecture.arch",
        ),
        ({"cfg/model/_name": "slt_other"}, "asks for the model 'slt_other'"),
        ({"cfg/task/_name": "audio_finetuning"}, "asks for the task 'audio_finetuning'"),
        ({"cfg/task/embeddings": "${oc.env:HOME}"}, "as task.embeddings"),
        ({"cfg/model/dropout": "${oc.decode:1}"}, "as model.dropout"),
        ({"cfg/model/dropout": "high"}, "has a bad model.dropout"),
        ({"cfg/model/backbone": "timm/hf-hub:a/b"}, "as architecture.backbone"),
        ({"cfg/model/encoder_layers": 10**9}, "as architecture.encoder_layers"),
        ({"cfg/model/embed_dim": 8192}, "describes a network of over 134,381,568 weights"),
        ({"task_state/features/dim": 10**7}, "describes a network of over 80,000,256 weights"),
        ({"task_state/max_output_tokens": 10**9}, "as max_output_tokens"),
        ({"cfg/task/valid_beam": 10**9}, "as valid_beam"),
        ({"cfg/model/embed_dim": 16}, "weights that do not fit its model: size mismatch"),
        ({"model/more": torch.zeros(1).expand(10**12)}, "larger than their data"),
        ({"model/encoder.norm.bias": torch.ones(8) / 0}, "NaN or infinity in encoder.norm.bias"),
        ({"task_state": {}}, "not in slt_fairseq's checkpoint format"),
        ({"cfg": None}, "is damaged"),
    ],
)
def test_an_invalid_config_is_rejected(changes, cause):
    edit_checkpoint(changes)
    with pytest.raises(SltError, match=cause):
        load_checkpoint()


def test_the_rest_of_a_config_is_ignored():
    Path("plug.py").write_text(PAYLOAD)
    edit_checkpoint(
        {
            "args": {"arch": "transformer"},
            "cfg/common/user_dir": "plug.py",
            "cfg/generation/beam": "${nothing:}",
            "cfg/task/task": "translation",  # which fairseq would prefer to _name
            "cfg/task/init_model": "elsewhere",
            "cfg/model/backbone_weights": "elsewhere.pt",
            "cfg/model/quant_noise_scalar": 1,
        }
    )
    (model,), cfg, task = load_checkpoint()
    assert (cfg.common.user_dir, cfg.generation.beam, task.cfg.init_model) == (None, 5, "")
    assert (task.cfg._name, model.cfg.backbone_weights) == ("slt_translation", "imagenet")
    torch.testing.assert_close(
        model.state_dict(), load_checkpoint_state(LAST_CHECKPOINT_PATH)["model"]
    )


def test_a_changed_byte_and_a_compressed_archive_are_refused():
    original_bytes, bias = (
        Path(LAST_CHECKPOINT_PATH).read_bytes(),
        load_checkpoint_state(LAST_CHECKPOINT_PATH)["model"]["encoder.norm.bias"],
    )
    Path(LAST_CHECKPOINT_PATH).write_bytes(
        original_bytes.replace(bias.numpy().tobytes(), (-bias).numpy().tobytes())
    )
    with pytest.raises(SltError, match="is damaged"):
        load_checkpoint()
    Path(LAST_CHECKPOINT_PATH).write_bytes(original_bytes)
    with zipfile.ZipFile(LAST_CHECKPOINT_PATH, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/more", bytes(1 << 20))
    with pytest.raises(SltError, match="is damaged"):
        load_checkpoint()


def test_a_packed_model_s_weights_are_never_unpickled(capsys):
    weights, settings = Path("model/model.safetensors"), Path("model/model.json")
    original_sha256 = compute_sha256(weights)
    weights.write_bytes(pickle.dumps(PickledCall(open, str(MARKER_PATH), "w")))
    settings.write_text(settings.read_text().replace(original_sha256, compute_sha256(weights)))
    assert "model.safetensors cannot be read" in get_slt_error(capsys, TRANSLATE_COMMAND)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"arch": "transformer", "xformers_att_config": PAYLOAD}, "cannot have 'transformer'"),
        ({"encoder_type": PAYLOAD}, "as networks.translator.architecture.encoder_type"),
        ({"embed_dim": 8192, "encoder_layers": 128}, "describes a network of over 8,665,"),
    ],
)
def test_invalid_packed_settings_are_rejected(capsys, options, cause):
    settings = json.loads(Path("model/model.json").read_text())
    settings["networks"]["translator"]["architecture"].update(options)
    Path("model/model.json").write_text(json.dumps(settings))
    assert cause in get_slt_error(capsys, TRANSLATE_COMMAND)
