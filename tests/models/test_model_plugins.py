"""A user's encoder or model, in one file outside the checkout."""

import json
import os
import re
import shutil
import sys

import pytest
import torch
from fairseq import models

import slt_fairseq
from slt_fairseq.errors import SltError
from slt_fairseq.inference.init_model_options import iterate_recipe_options
from slt_fairseq.models.checkpoint import read_checkpoint
from slt_fairseq.models.packed import PackedModel
from slt_fairseq.models.plugin_encoder import register_plugin_encoders
from slt_fairseq.models.registry import ARCHITECTURES, ENCODERS, MODELS
from tests.helpers import (
    REPOSITORY_ROOT,
    SUBPROCESS_ENV,
    TRANSLATION_FLAGS,
    build_task_and_model,
    get_error_line,
    parse_hypotheses,
    run_command,
    run_fairseq,
    run_slt,
)
from tests.inference.test_translate import generate_hypotheses, list_media_paths, pack_random_model

EXAMPLE_PATH = REPOSITORY_ROOT / "examples/plugins/my_encoder.py"
ENCODER_FLAGS = f"{TRANSLATION_FLAGS} --arch slt_my_encoder_xs --kernel-size 3 --ctc-weight 0.5"
MODEL_PLUGIN = """
from dataclasses import dataclass, field
import slt_fairseq as slt

@dataclass
class ScaledConfig(slt.SignTransformerConfig):
    output_scale: float = field(default=1.0, metadata={"help": "factor of the encoder's output"})
    negate: bool = field(default=False, metadata={"help": "negate that factor"})
    variant: str = field(default="a", metadata={"help": "unused"})

class ScaledEncoder(slt.SignEncoder):
    def __init__(self, cfg, settings):
        super().__init__(cfg, settings)
        self.scale = -cfg.output_scale if cfg.negate else cfg.output_scale

    def forward(self, src_tokens, src_lengths, **_):
        output = super().forward(src_tokens, src_lengths)
        return slt.EncoderOutput(self.scale * output.states, output.lengths)

class Scaled(slt.SignTransformer):
    encoder_class = ScaledEncoder

architectures = slt.register_architectures("slt_scaled", Scaled, ScaledConfig)
slt.register_model(slt.ModelSpec("scaled", architectures))
"""


@pytest.fixture
def load_source(tmp_path, monkeypatch):
    """A function that loads a plugin's source, and whose registrations are undone afterwards."""
    import slt_fairseq.plugin  # so that the built-in architectures are not undone

    tables = [value for name, value in vars(models).items() if name.endswith("_REGISTRY")]
    for registry in (MODELS, ARCHITECTURES, ENCODERS):
        tables += [registry._entries, registry._plugins]
    original_keys = [set(table) for table in tables]
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write_and_load(source):
        (tmp_path / "mine.py").write_text(source)
        slt_fairseq.load_plugin(tmp_path / "mine.py")
        register_plugin_encoders()

    yield write_and_load
    sys.modules.pop("slt_plugin_mine", None)
    for table, keys in zip(tables, original_keys, strict=True):
        for key in table.keys() - keys:
            del table[key]


def test_the_example_trains_decodes_packs_and_translates(workdir, monkeypatch):
    plugin = shutil.copy(EXAMPLE_PATH, workdir)
    checkpoint = workdir / "checkpoints/checkpoint_last.pt"
    decoding_flags = "--beam 3 --lexical-weight 1"
    with monkeypatch.context() as patch:
        patch.setitem(SUBPROCESS_ENV, "SLT_PLUGINS", os.fspath(plugin))
        schedule = "--max-update 90 --save-interval 100 --validate-interval 100"
        run_fairseq("train", workdir, f"{ENCODER_FLAGS} {schedule}")
        flags = f"--task slt_translation --path {checkpoint} {decoding_flags}"
        hypotheses = parse_hypotheses(run_fairseq("generate", workdir, flags))
    expected = [text for _, text in sorted(hypotheses.items())]
    assert len(set(expected)) > 3

    words = ["slt", "pack", "--plugin", plugin, "--data", "data", "--path", checkpoint]
    run_command([*words, "--output", "model", "--", *decoding_flags.split()], workdir)
    words = ["slt", "translate", *list_media_paths(workdir), "--model", "model"]
    lines = run_command([*words, "--plugin", plugin], workdir).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == expected

    assert "model needs the plugin my_encoder" in get_error_line(run_command(words, workdir, False))
    with pytest.raises(SltError, match=r"checkpoint_last\.pt needs the plugin my_encoder"):
        read_checkpoint(checkpoint)


def test_loading_an_encoder_plugin_does_not_import_fairseq():
    script = f"import sys, slt_fairseq; slt_fairseq.load_plugin({str(EXAMPLE_PATH)!r})"
    assert (
        run_command([sys.executable, "-c", f"{script}; print('fairseq' in sys.modules)"]).stdout
        == "False\n"
    )


def test_the_example_s_output_is_independent_of_padding(workdir, load_source):
    load_source(EXAMPLE_PATH.read_text())
    encoder = build_task_and_model(workdir, ENCODER_FLAGS)[1].encoder.eval()
    frames, lengths = torch.randn(2, 30, 7), torch.tensor([9, 30])
    expected = encoder(frames[:1, :9], lengths[:1]).states[0]
    torch.testing.assert_close(encoder(frames, lengths).states[0, :3], expected, atol=1e-4, rtol=0)


def test_a_changed_plugin_is_rejected_until_the_model_is_repacked(workdir, load_source, caplog):
    load_source(source := EXAMPLE_PATH.read_text())
    model = pack_random_model(
        workdir, workdir / "model", "--", "--max-len-b", 5, model=ENCODER_FLAGS
    )
    paths = list_media_paths(workdir)[:4]
    before = [slt_fairseq.Translator(model).translate(path).text for path in paths]

    load_source(source.replace("return steps", "return -steps"))
    with pytest.raises(SltError, match=r"the plugin mine has changed since .* slt pack --plugin"):
        PackedModel(model)
    words = ["--data", workdir / "data", "--path", workdir / "translator.pt", "--output", model]
    run_slt("pack", *words, "--", "--max-len-b", 5)
    assert "the plugin mine has changed since" in caplog.text
    assert [slt_fairseq.Translator(model).translate(path).text for path in paths] != before


def test_a_whole_model_keeps_its_options_in_packing_and_init_model(workdir, load_source):
    load_source(MODEL_PLUGIN)
    flags = f"{TRANSLATION_FLAGS} --arch slt_scaled_s --output-scale 2.5 --negate"
    decoding = ["--beam", 2, "--max-len-b", 5]
    model = pack_random_model(workdir, workdir / "model", "--", *decoding, model=flags)
    decoding += ["--task", "slt_translation", "--path", workdir / "translator.pt"]
    translator = slt_fairseq.Translator(model)
    actual = [translator.translate(path).text for path in list_media_paths(workdir)]
    assert actual == generate_hypotheses(workdir, "test", workdir / "decoded", *decoding)

    options = list(iterate_recipe_options(packed := PackedModel(model)))
    assert options[1:3] == [("model", "scaled"), ("size", "s")]
    assert options[-2:] == [("train_args", "--output-scale 2.5"), ("train_args", "--negate")]
    adopted_flags = " ".join(value for name, value in options if name == "train_args")
    flags = f"{TRANSLATION_FLAGS} {adopted_flags} --init-model {model}"
    weights = build_task_and_model(workdir, flags)[1].state_dict()
    torch.testing.assert_close(weights, packed.read_weights("translator"))
    with pytest.raises(SltError, match=r"has --output-scale 2\.5, not 3"):
        build_task_and_model(workdir, f"{flags} --output-scale 3")

    settings = json.loads((model / "model.json").read_text())
    for options in ({"user_dir": "x"}, {"variant": "a --user-dir x"}, {"negate": 1}):
        settings["networks"]["translator"]["plugin"]["options"] = options
        (model / "model.json").write_text(json.dumps(settings))
        with pytest.raises(SltError, match=f"a model cannot have .*{next(iter(options))}"):
            PackedModel(model)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "kernel_size: int = 5",
            "kernel_size: int",
            "option kernel_size of slt_my_encoder needs a",
        ),
        ("int = 5", "int = 5, downsample: int = 2", "downsample of GatedConvolutionEncoder is a"),
        ("return steps", "return steps.mT", "input's shape (1, 2, 32), got (1, 32, 2)"),
        ('encoder("my_encoder")', 'encoder("gfslt")', "model gfslt is already registered"),
    ],
)
def test_an_invalid_encoder_is_reported(workdir, load_source, old, new, message):
    with pytest.raises(SltError, match=re.escape(message)):
        load_source(EXAMPLE_PATH.read_text().replace(old, new))
        _, model, _ = build_task_and_model(workdir, ENCODER_FLAGS)
        model.encoder(torch.zeros(1, 8, 7), torch.tensor([8]))
