"""The RGB front end, its augmentation and the plateau schedule."""

import copy
import re
import shutil
import socket
from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision
from fairseq_cli import generate
from PIL import Image
from safetensors.torch import save_file

from slt_fairseq.errors import SltError
from slt_fairseq.features.frame_augmentation import (
    get_center_crop_slice,
    shift_random_crop_to_center,
)
from slt_fairseq.models import backbone_weights
from slt_fairseq.models.backbone import Backbone
from slt_fairseq.models.config import EncoderConfig
from slt_fairseq.models.video_frontend import VideoFrontend
from slt_fairseq.optim.adamw import FusedAdamW, FusedAdamWConfig
from slt_fairseq.optim.lr_schedulers import PlateauSchedule, PlateauScheduleConfig
from slt_fairseq.text.table import write_table
from tests.helpers import (
    TINY_MODEL_FLAGS,
    build_task_and_model,
    have_equal_weights,
    load_checkpoint_state,
    run_fairseq,
    run_slt,
)

FRAME_SIZE = 32
COLOURS = {"RED": (200, 30, 30), "GREEN": (30, 200, 30), "BLUE": (30, 30, 200)}
SMALL_BACKBONE = "timm/test_resnet.r160_in1k"
BASE_FLAGS = f"{TINY_MODEL_FLAGS} --optimizer slt_adamw --batch-size 2 --log-format simple"
BN_TIN_FLAGS = f"--task slt_recognition --arch slt_bn_tin --criterion slt_ctc {BASE_FLAGS}"
RANDOM_BACKBONE_FLAGS = f"--backbone {SMALL_BACKBONE} --backbone-weights random"


@pytest.fixture(scope="module")
def rgb_workdir(tmp_path_factory):
    """A corpus in which each gloss is a colour, held for six frames."""
    directory, rng, rows = tmp_path_factory.mktemp("rgb"), np.random.default_rng(0), []
    pairs = [(first, second) for first in COLOURS for second in COLOURS if first != second]
    splits = ["train"] * 6 + ["dev"] * 2 + ["test"] * 2
    for n, (split, glosses) in enumerate(zip(splits, pairs * 2, strict=False)):
        (directory / f"clip{n}").mkdir()
        for step, colour in enumerate(np.repeat([COLOURS[gloss] for gloss in glosses], 6, 0)):
            pixels = colour + rng.integers(-30, 30, (FRAME_SIZE, FRAME_SIZE, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(directory / f"clip{n}/{step:02}.png")
        rows.append([split, " ".join(glosses), " ".join(glosses).lower(), f"clip{n}"])
    write_table(table := directory / "corpus.tsv", ["split", "gloss", "text", "media"], rows)
    run_slt(
        "prepare",
        "--corpus",
        table,
        "--lang",
        "en",
        "--feats",
        "rgb",
        "--output",
        directory / "data",
    )
    run_slt("features", directory / "data", "--frame-size", FRAME_SIZE, "--nj", 1)
    return directory


@pytest.fixture
def directory(rgb_workdir, tmp_path, monkeypatch):
    monkeypatch.chdir(copy_path := shutil.copytree(rgb_workdir, tmp_path / "copy"))
    return copy_path


def make_random_frames(*shape):
    return torch.randint(256, (*shape, FRAME_SIZE, FRAME_SIZE, 3), dtype=torch.uint8)


def build_frontend(**options):
    torch.manual_seed(0)
    cfg = EncoderConfig(backbone=SMALL_BACKBONE, embed_dim=16)
    module = VideoFrontend(replace(cfg, **options), {"size": FRAME_SIZE})
    for weight in module.backbone.parameters():  # timm starts its residual branches at 0
        weight.data += 0.05 * torch.randn_like(weight)
    return module.train()


def run_training_step(module, frames, lengths):
    """Return a training step's outputs, gradients and running statistics."""
    x, steps = module(frames, lengths)
    unpadded = torch.cat([row[:count] for row, count in zip(x, steps, strict=True)])
    unpadded.sin().sum().backward()
    gradients = {name: weight.grad for name, weight in module.named_parameters()}
    return unpadded, gradients, dict(module.named_buffers())


@pytest.mark.parametrize("encoder", ["transformer", "bigru", "conv --temporal-norm none"])
def test_recognizer_output_is_independent_of_the_batch(directory, encoder):
    _, model, _ = build_task_and_model(
        directory, f"{BN_TIN_FLAGS} {RANDOM_BACKBONE_FLAGS} --encoder-type {encoder}"
    )
    frames, lengths = make_random_frames(6, 17), torch.tensor([1, 2, 5, 7, 16, 17])
    model(frames, lengths)  # updates the running statistics
    batched = model.eval()(frames, lengths)
    assert batched.lengths.tolist() == [1, 1, 2, 2, 4, 5]
    for row, length in enumerate(lengths):
        single = model(frames[row : row + 1, :length], length[None]).logits[0]
        torch.testing.assert_close(batched.logits[row, : len(single)], single, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options", [{}, {"frame_chunk": 1}, {"frame_chunk": 4, "checkpoint_activations": True}]
)
def test_padding_chunks_and_checkpointing_leave_training_unchanged(options):
    frames, lengths = make_random_frames(3, 9), torch.tensor([9, 1, 6])
    expected = run_training_step(build_frontend().double(), frames, lengths)
    padded = make_random_frames(3, 14)
    for row, length in enumerate(lengths):
        padded[row, :length] = frames[row, :length]
    actual = run_training_step(build_frontend(**options).double(), padded, lengths)
    torch.testing.assert_close(actual, expected)
    assert all(gradient.any() for gradient in actual[1].values())


def test_a_pooling_block_equals_the_sequence_of_pytorch_layers():
    block, x = build_frontend().blocks[1], torch.randn(2, 7, 16)
    norm, pool = torch.nn.BatchNorm1d(16), torch.nn.MaxPool1d(2, ceil_mode=True)
    expected = pool(norm(block.convolution(x.mT)).relu()).mT
    torch.testing.assert_close(block(x, torch.tensor([7, 7]))[0], expected)
    torch.testing.assert_close(block.norm.state_dict(), norm.state_dict())


@pytest.mark.parametrize("length", [1, 2, 9])
@pytest.mark.parametrize("bf16", [False, True])
def test_a_single_short_clip_has_finite_gradients(length, bf16):
    module = build_frontend(checkpoint_activations=True)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        x, _ = module(make_random_frames(1, length), torch.tensor([length]))
    x.sum().backward()
    assert x.shape == (1, -(-length // 4), 16) and (x.dtype == torch.bfloat16) == bf16
    assert all(each.grad.isfinite().all() for each in module.parameters())
    assert all(each.isfinite().all() for each in module.buffers())


def test_a_frozen_backbone_gets_no_gradients():
    _, gradients, _ = run_training_step(
        build_frontend(freeze_backbone=True), make_random_frames(1, 9), torch.tensor([9])
    )
    assert all(
        (actual is None) == name.startswith("backbone") for name, actual in gradients.items()
    )


def test_the_translator_takes_frames(directory):
    flags = (
        f"--task slt_translation --arch slt_transformer --criterion slt_cross_entropy {BASE_FLAGS}"
    )
    task, model, cfg = build_task_and_model(
        directory, f"{flags} {RANDOM_BACKBONE_FLAGS} --frame-drop 0.2"
    )
    task.load_dataset("train")
    batch = task.dataset("train").collater([task.dataset("train")[index] for index in range(2)])
    task.build_criterion(cfg.criterion)(model, batch)[0].backward()
    assert next(model.encoder.frontend.backbone.parameters()).grad.any()


def test_random_crops_cover_all_offsets_and_are_shared_by_frames():
    assert get_center_crop_slice(256) == slice(16, 240)
    size, crop_slice = 20, get_center_crop_slice(20)  # 17 pixels, so the margins differ
    frames, corners = np.arange(2 * size * size * 3).reshape(2, size, size, 3), set()
    for seed in range(200):
        crop = shift_random_crop_to_center(frames, np.random.default_rng(seed))[
            :, crop_slice, crop_slice
        ]
        top, left = divmod(crop[0, 0, 0, 0] // 3, size)
        assert np.array_equal(crop, frames[:, top : top + 17, left : left + 17])
        corners.add((top, left))
    assert corners == set(np.ndindex(4, 4))


@pytest.mark.parametrize("flag", ["", "--no-frame-shift"])
def test_only_training_samples_are_shifted(directory, flag):
    task, _, _ = build_task_and_model(directory, f"{BN_TIN_FLAGS} {RANDOM_BACKBONE_FLAGS} {flag}")
    for split in ("train", "dev"):
        task.load_dataset(split)
        dataset = task.dataset(split)
        is_unchanged = np.array_equal(dataset[0].frames, dataset.store.read_spans(dataset.spans[0]))
        assert is_unchanged == (split == "dev" or bool(flag))


def test_googlenet_from_a_file_is_torchvision_s_with_transform_input(directory):
    _, model, _ = build_task_and_model(directory, f"{BN_TIN_FLAGS} --backbone-weights random")
    calibrated = model.encoder.frontend.backbone.network.state_dict()
    reference = torchvision.models.googlenet(transform_input=True, init_weights=False).eval()
    reference.load_state_dict(calibrated, strict=False)
    torch.save(reference.state_dict(), "googlenet.pth")  # with all three classifiers

    task, model, _ = build_task_and_model(
        directory, f"{BN_TIN_FLAGS} --backbone-weights googlenet.pth"
    )
    frames = torch.from_numpy(task.train_store.read_spans(np.array([[0, 4, 8]])))
    actual = model.encoder.frontend.backbone(frames[None], torch.tensor([4]))[0]
    reference.fc = torch.nn.Identity()
    preprocess = torchvision.models.GoogLeNet_Weights.DEFAULT.transforms(
        crop_size=28, resize_size=32
    )
    torch.testing.assert_close(
        actual, reference(preprocess(frames.permute(0, 3, 1, 2))), atol=0.02, rtol=0
    )
    assert (
        actual.shape == (4, 1024) and 0.1 < actual.std(0).mean() < 10
    )  # the output depends on the input


@pytest.mark.parametrize(("name", "dim"), [("squeezenet1_1", 512), ("mobilenet_v3_small", 576)])
def test_other_torchvision_networks_are_average_pooled(name, dim):
    assert Backbone(EncoderConfig(backbone=name), 64).dim == dim


def test_weight_files_load_completely_or_are_rejected(directory):
    weights = build_frontend().backbone.network.state_dict()
    save_file({**weights, "fc.weight": torch.zeros(3)}, "good.safetensors")
    torch.save({"state_dict": {f"module.{n}": each for n, each in weights.items()}}, "good.pt")
    task, _, cfg = build_task_and_model(directory, f"{BN_TIN_FLAGS} {RANDOM_BACKBONE_FLAGS}")
    for cfg.model.backbone_weights in ("good.safetensors", "good.pt"):
        network = task.build_model(cfg.model).encoder.frontend.backbone.network
        torch.testing.assert_close(network.state_dict(), weights)

    first = weights["conv1.0.weight"]
    invalid_weights = {
        "lacks conv1.0.weight": {n: each for n, each in weights.items() if each is not first},
        "also has layer9.weight": {**weights, "layer9.weight": first},
        "other shapes for conv1.0.weight": {**weights, "conv1.0.weight": first[1:]},
        "NaN": {**weights, "conv1.0.weight": first * torch.nan},
        "plain tensors": torch.nn.ReLU(),
    }
    cfg.model.backbone_weights = "bad.pt"
    for cause, content in invalid_weights.items():
        torch.save(content, "bad.pt")
        with pytest.raises(SltError, match=f"^--backbone-weights bad.pt .*{cause}"):
            task.build_model(cfg.model)


@pytest.mark.parametrize("backbone", ["googlenet", SMALL_BACKBONE])
def test_a_download_timeout_is_one_line_and_checkpoints_need_no_download(
    directory, monkeypatch, backbone
):
    flags = f"{BN_TIN_FLAGS} --backbone {backbone}"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(directory))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("TORCH_HOME", str(directory))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(backbone_weights, "TIMEOUT_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_server:
        url = f"http://127.0.0.1:{unresponsive_server.getsockname()[1]}/googlenet-0.pth"
        monkeypatch.setattr(torchvision.models.GoogLeNet_Weights.DEFAULT.value, "url", url)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", url)
        with pytest.raises(SltError, match=r"^[^\n]*timed out[^\n]*--backbone-weights random$"):
            build_task_and_model(directory, flags)
        build_task_and_model(directory, f"{flags} --finetune-from-model parent.pt")
    assert socket.getdefaulttimeout() is None


def test_timm_weights_are_loaded_with_their_normalisation(directory):
    import timm

    try:
        reference = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    except Exception as error:
        pytest.skip(f"timm/resnet18.a1_in1k cannot be downloaded: {error}")
    _, model, _ = build_task_and_model(
        directory, f"{BN_TIN_FLAGS} --backbone timm/resnet18.a1_in1k"
    )
    frames, config = make_random_frames(1, 2), reference.pretrained_cfg
    crops = frames[0, :, 2:30, 2:30].permute(0, 3, 1, 2) / 255
    expected = reference(torchvision.transforms.Normalize(config["mean"], config["std"])(crops))
    actual = model.train().encoder.frontend.backbone(frames, torch.tensor([2]))[0]
    torch.testing.assert_close(actual, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--downsample 2", "it must be 4"),
        ("--backbone googlnet", "did you mean googlenet"),
        ("--backbone timm/resnet18.a1_1k", "did you mean timm/resnet18.a1_in1k"),
        ("--backbone timm/test_vit", "cannot take crops of 28 pixels"),
        ("--backbone-weights absent.pt", "absent.pt is not imagenet, random or an existing file"),
        ("--temporal-norm layer", "batch or none"),
        ("--frame-chunk 0", "at least 1"),
    ],
)
def test_wrong_options_are_refused(directory, flags, message):
    with pytest.raises(SltError, match=message):
        build_task_and_model(directory, f"{BN_TIN_FLAGS} {RANDOM_BACKBONE_FLAGS} {flags}")


def test_options_for_frames_are_refused_for_other_input(workdir):
    with pytest.raises(SltError, match="--temporal-norm is for RGB frames, not for imported"):
        build_task_and_model(workdir, f"{BN_TIN_FLAGS} --temporal-norm none")


def build_plateau_schedule(**options):
    optimizer = FusedAdamW(FusedAdamWConfig(lr=[1.0]), torch.nn.Linear(1, 1).parameters())
    return PlateauSchedule(PlateauScheduleConfig(lr=[5e-5], **options), optimizer)


def test_the_learning_rate_halves_after_three_validations_without_improvement():
    schedule, rates = build_plateau_schedule(), []
    for update, wer in enumerate([50, 50, 51, 49, 49, 60, *[49] * 16]):
        schedule.record_validation(wer, update)
        state, schedule = copy.deepcopy(schedule.state_dict()), build_plateau_schedule()
        schedule.load_state_dict(state)
        rates.append(schedule.step_update(update))
    assert rates == [5e-5] * 6 + [*np.repeat([2.5e-5, 1.25e-5, 6.25e-6, 3.125e-6], 3)] + [2e-6] * 4

    schedule = build_plateau_schedule(warmup_updates=5, lr_patience=1)
    for update in range(4):
        schedule.record_validation(100, update)
    assert schedule.optimizer.get_lr() == pytest.approx(4e-5)
    with pytest.raises(SltError, match="--lr-shrink"):
        build_plateau_schedule(lr_shrink=2)


def test_training_learns_resumes_without_its_weights_file_and_decodes(directory, monkeypatch):
    _, model, _ = build_task_and_model(directory, f"{BN_TIN_FLAGS} {RANDOM_BACKBONE_FLAGS}")
    torch.save(model.encoder.frontend.backbone.network.state_dict(), "first.pt")
    flags = (
        f"{BN_TIN_FLAGS} --backbone {SMALL_BACKBONE} --backbone-weights first.pt "
        "--checkpoint-activations --lr 3e-3 --lr-scheduler slt_plateau --lr-patience 2 "
        "--best-checkpoint-metric wer --validate-interval 1000 --save-interval 1000 "
        "--save-interval-updates 10 --max-update 50"
    )
    run_fairseq("train", directory, f"{flags} --save-dir whole")
    last = load_checkpoint_state("whole/checkpoint_last.pt")
    assert last["last_optimizer_state"]["param_groups"][0]["lr"] < 3e-3

    (directory / "first.pt").unlink()
    (directory / "resumed").mkdir()
    shutil.copy("whole/checkpoint_14_40.pt", "resumed/checkpoint_last.pt")
    run_fairseq("train", directory, f"{flags} --save-dir resumed")
    assert have_equal_weights("whole/checkpoint_last.pt", "resumed/checkpoint_last.pt")
    resumed = load_checkpoint_state("resumed/checkpoint_last.pt")
    assert resumed["optimizer_history"][-1] == last["optimizer_history"][-1]

    flags = "data --task slt_recognition --path whole/checkpoint_last.pt --beam 3 --nbest 2"
    monkeypatch.setattr("sys.argv", ["generate", *flags.split(), "--results-path", "decoded"])
    generate.cli_main()
    actual = re.findall(
        r"^D-.*\t(.*)$", (directory / "decoded/generate-test.txt").read_text(), re.M
    )
    assert len(actual) == 4 and sorted(actual[::2]) == ["GREEN BLUE", "GREEN RED"]
