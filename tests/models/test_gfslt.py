"""GFSLT, its vision-language pre-training, and fine-tuning for translation."""

import logging
import math
import os
import re
import shutil
import sys
from argparse import Namespace

import numpy as np
import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.models import MODEL_REGISTRY
from fairseq.trainer import Trainer
from PIL import Image

from slt_fairseq.criterions.vlp import compute_contrastive_metrics
from slt_fairseq.errors import SltError
from slt_fairseq.features.frame_augmentation import FrameAugmentation, warp_frames
from slt_fairseq.inference import dry_run
from slt_fairseq.models.backbone import Backbone
from slt_fairseq.models.config import EncoderConfig
from slt_fairseq.models.gfslt import GFSLT_CONFIG, MAX_POSITIONS
from slt_fairseq.models.input_spec import ModelInputSpec
from slt_fairseq.signs.bank import SignInstance, write_bank
from slt_fairseq.text.table import write_table
from slt_fairseq.text.vocabulary import Vocabulary
from tests.helpers import (
    TINY_MODEL_FLAGS,
    WORDS_BY_GLOSS,
    build_task_and_model,
    load_checkpoint_state,
    read_update_count,
    run_fairseq,
    run_slt,
    write_workdir,
)

COMMON_FLAGS = (
    f"--arch slt_gfslt {TINY_MODEL_FLAGS} --decoder-layers 1 --batch-size 8 --valid-beam 1 "
    "--log-format simple --optimizer slt_adamw --lr-scheduler slt_linear --clip-norm 1 "
    "--weight-decay 0.1 --lr 3e-3 --max-update 60 --label-smoothing 0.1 --cpu "
    "--distributed-world-size 1"
)
SGD_FLAGS = "--optimizer sgd --momentum 0.9 --lr 0.01 --lr-scheduler cosine"
VLP_FLAGS = f"--task slt_vlp --criterion slt_vlp {COMMON_FLAGS} --text-encoder random"
TRANSLATION_FLAGS = f"--task slt_translation --criterion slt_cross_entropy {COMMON_FLAGS}"
SAVE_ONCE_FLAGS = "--no-epoch-checkpoints --save-interval 100 --validate-interval 100"
FRAME_SIZE = 32


@pytest.fixture(scope="module")
def toy_workdir(tmp_path_factory):
    return write_workdir(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="module")
def pretraining_log(toy_workdir):
    """The log of a run that leaves vlp/checkpoint_best.pt."""
    flags = f"{VLP_FLAGS} {SAVE_ONCE_FLAGS} --save-dir vlp --best-checkpoint-metric bleu"
    return run_fairseq("train", toy_workdir, f"{flags} --max-update 180").stdout


@pytest.fixture(scope="module")
def mbart(tmp_path_factory):
    """The directory of a tiny mBART with random weights."""
    transformers = pytest.importorskip("transformers")
    directory = tmp_path_factory.mktemp("mbart")
    words = [f"▁{word}" for word in (*WORDS_BY_GLOSS.values(), "and")]
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "▁", *words, "en_XX", "de_DE", "<mask>"]
    tokenizer = transformers.MBartTokenizer([(piece, -1.0) for piece in tokens], src_lang="de_DE")
    sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
    config = transformers.MBartConfig(
        vocab_size=len(tokenizer),
        d_model=16,
        max_position_embeddings=32,
        **{f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()},
    )
    transformers.MBartForConditionalGeneration(config).save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    return directory


@pytest.fixture(scope="module")
def rgb_workdir(tmp_path_factory):
    """An RGB corpus whose frames are one picture, a little brighter in each clip."""
    directory, rows, signs = tmp_path_factory.mktemp("still"), [], []
    picture = np.kron(np.random.default_rng(0).integers(40, 160, (4, 4)), np.ones((8, 8)))
    for n, split in enumerate(["train", "train", "train", "dev", "test"]):
        gloss, clip = list(WORDS_BY_GLOSS)[n % 3], f"clip{n}"
        (directory / clip).mkdir()
        for step in range(6):
            image = Image.fromarray((picture + 20 * n).astype(np.uint8)).convert("RGB")
            image.save(directory / clip / f"{step}.png")
        rows.append([clip, split, "one", gloss, WORDS_BY_GLOSS[gloss], clip])
        signs += [SignInstance(clip, "one", gloss, 0, 6, 1.0)] * (split == "train")
    data, table, pairs = directory / "data", directory / "corpus.tsv", directory / "pairs.tsv"
    write_table(table, ["id", "split", "signer", "gloss", "text", "media"], rows)
    write_table(pairs, ["gloss", "text"], [("RAIN WIND", "rain wind")])
    run_slt("prepare", "--corpus", table, "--lang", "en", "--feats", "rgb", "--output", data)
    run_slt("features", data, "--frame-size", FRAME_SIZE, "--nj", 1, "--splits", "train")
    write_bank(directory / "bank", signs, [], {"alignment": "no_blanks", "stride": 1})
    run_slt(
        "pairs",
        data,
        "--pairs",
        pairs,
        "--bank",
        directory / "bank",
        "--output",
        directory / "pairs",
    )
    return directory


def build_trainer(directory, flags):
    task, model, cfg = build_task_and_model(directory, flags)
    return Trainer(cfg, task, model, task.build_criterion(cfg.criterion))


def build_batch(task, split, indices):
    task.load_dataset(split)
    return task.dataset(split).collater([task.dataset(split)[index] for index in indices])


def load_initial_checkpoint(trainer, monkeypatch):
    """Load the checkpoint as fairseq-train does before its first update."""
    monkeypatch.setattr("slt_fairseq.fairseq_patches.training_loop.save_on_sigterm", lambda: None)
    checkpoint_utils.load_checkpoint(trainer.cfg.checkpoint, trainer)
    return trainer.get_model()


# The translator


def test_the_full_size_is_the_published_one():
    spec = ModelInputSpec(
        {"kind": "rgb", "size": 256}, Vocabulary(map(str, range(2450))), Vocabulary([])
    )
    with torch.device("meta"):
        model = MODEL_REGISTRY["slt_gfslt"](GFSLT_CONFIG(), spec)
    count = sum(each.numel() for each in (*model.encoder.parameters(), *model.decoder.parameters()))
    assert round(count / 1e6, 1) == 115.4


def test_translator_output_is_independent_of_the_batch(rgb_workdir):
    _, model, _ = build_task_and_model(rgb_workdir, f"{TRANSLATION_FLAGS} --backbone tiny")
    frames = torch.randint(256, (4, 17, FRAME_SIZE, FRAME_SIZE, 3), dtype=torch.uint8)
    lengths, tokens = torch.tensor([1, 5, 16, 17]), torch.randint(4, 99, (4, 3))
    model(frames, lengths, tokens)  # updates the running statistics
    batched, _ = model.eval()(frames, lengths, tokens)
    for row, length in enumerate(lengths):
        single, _ = model(frames[None, row, :length], length[None], tokens[None, row])
        torch.testing.assert_close(batched[row], single[0], atol=1e-4, rtol=0)


def test_a_moving_average_follows_batch_norms(rgb_workdir):
    trainer = build_trainer(
        rgb_workdir, f"{TRANSLATION_FLAGS} --backbone tiny --store-ema --ema-decay 0.5"
    )
    average = trainer.ema.get_model().encoder.frontend.blocks[0].norm
    trainer.train_step([build_batch(trainer.task, "train", range(3))])
    norm = trainer.get_model().encoder.frontend.blocks[0].norm
    torch.testing.assert_close(average.running_mean, norm.running_mean / 2)
    assert average.num_batches_tracked == 1


def test_any_length_has_positions_in_training_and_decoding(toy_workdir):
    _, model, _ = build_task_and_model(toy_workdir, TRANSLATION_FLAGS)
    frames, tokens = (
        torch.randn(1, 4 * MAX_POSITIONS + 8, 7),
        torch.randint(4, 99, (1, MAX_POSITIONS + 3)),
    )
    encoded, state = model.eval().encoder(frames, torch.tensor([frames.size(1)])), {}
    full_logits, _ = model.decoder(tokens, encoded)
    model.decoder(tokens[:, :-1], encoded, state)
    torch.testing.assert_close(model.decoder(tokens, encoded, state)[0][0, 0], full_logits[0, -1])


@pytest.mark.parametrize("size", [32, 74])
def test_the_tiny_backbone_encodes_spatial_position(size):
    torch.manual_seed(0)
    frames = torch.full((1, 2, size, size, 3), 128, dtype=torch.uint8)
    frames[0, 0, 12:16, 12:16] = frames[0, 1, 12:16, 20:24] = 255  # a whole stride apart
    left, right = Backbone(EncoderConfig(backbone="tiny"), size)(frames, torch.tensor([2]))[0]
    assert len(left) == 128 and torch.cosine_similarity(left, right, 0) < 0.8


# Augmentation


def test_warping_rotates_scales_and_shifts():
    frames = np.arange(2 * 4 * 4 * 3).reshape(2, 4, 4, 3)
    assert np.array_equal(warp_frames(frames, math.pi / 2, 1, 0, 0), np.rot90(frames, 1, (1, 2)))
    assert np.array_equal(
        warp_frames(frames, 0, 2, 0, 0), frames[:, [1, 1, 2, 2]][:, :, [1, 1, 2, 2]]
    )
    assert np.array_equal(warp_frames(frames, 0, 1, 0.25, 0), frames[:, [0, 0, 1, 2]])


def test_one_sample_in_eight_is_not_augmented():
    frames, rng = np.arange(64 * 64 * 3).reshape(1, 64, 64, 3), np.random.default_rng(0)
    unchanged_count = sum(
        FrameAugmentation(0.5, crop=False)(frames, rng) is frames for _ in range(400)
    )
    assert 35 <= unchanged_count <= 65


def test_a_stitched_sample_is_read_on_demand_with_one_augmentation(rgb_workdir, monkeypatch):
    flags = "--backbone tiny --frame-affine 1"
    flags += f" --synthetic {rgb_workdir}/pairs --bank {rgb_workdir}/bank"
    task, _, _ = build_task_and_model(rgb_workdir, f"{TRANSLATION_FLAGS} {flags}")
    read, read_calls = task.train_store.read_spans, []
    monkeypatch.setattr(
        task.train_store, "read_spans", lambda *args: read_calls.append(args) or read(*args)
    )
    task.load_dataset("train")
    assert not read_calls
    first, second = (task.dataset("train")[index].frames.astype(int) for index in (3, 4))
    assert [spans.tolist() for spans, _ in read_calls] == [[[0, 0, 6], [2, 0, 6]]] * 2
    for frames in (first, second):  # each clip shows the same view, up to JPEG artefacts
        views = frames - np.repeat([0, 40], 6)[:, None, None, None]
        assert np.abs(views - views[0]).max() <= 3
    assert np.abs(first - second).mean() > 10


# The losses


def test_the_contrastive_loss_is_symmetric_cross_entropy():
    vectors = torch.randn(5, 2, 3, generator=torch.Generator().manual_seed(0))
    logits, right = vectors[:, 0] @ vectors[:, 1].T, torch.arange(5)
    both = [torch.nn.CrossEntropyLoss(reduction="sum")(each, right) for each in (logits, logits.T)]
    actual = compute_contrastive_metrics(vectors, "abcde", slice(None))
    torch.testing.assert_close(actual["contrastive_loss"], sum(both) / 2)
    assert actual["retrieval"] == (logits.argmax(1) == right).sum()


def test_equal_sentences_are_no_negatives():
    metrics = compute_contrastive_metrics(torch.ones(4, 2, 3), "aaab", slice(None))
    assert metrics["contrastive_loss"].item() == pytest.approx(3 * math.log(2) + math.log(4))


@pytest.mark.parametrize("kind", ["pose", "embedding", "gloss"])
def test_pretraining_takes_other_input(toy_workdir, kind):
    task, _, cfg = build_task_and_model(toy_workdir, VLP_FLAGS)
    batch = build_batch(task, "train", range(3))
    settings = {"kind": kind, "symbols": 9} if kind == "gloss" else {"kind": kind, "dim": 6}
    task._saved_state = {"features": settings}
    frames = batch["net_input"]["src_tokens"]
    batch["net_input"]["src_tokens"] = frames.argmax(2) if kind == "gloss" else frames[..., :6]
    model = task.build_model(cfg.model)
    task.build_criterion(cfg.criterion)(model, batch)[0].backward()
    assert all(each.grad.any() for each in model.encoder.parameters())


def test_the_end_of_a_sentence_is_masked(toy_workdir):
    encoder = build_task_and_model(toy_workdir, VLP_FLAGS)[1].pretraining.text_encoder
    tokens = encoder.tokenize_batch(["rain and sun", "rain and sun", "ice"])
    masked = encoder.mask_suffixes(tokens, torch.tensor([0, 0.4, 0.01]))
    assert (masked.ids != tokens.ids).nonzero().tolist() == [[1, 1], [1, 2], [2, 0]]


def test_validation_does_not_depend_on_its_batches(toy_workdir):
    actual = []
    for batches in ([range(11)], [range(3), range(3, 10), [10], range(3)]):
        trainer = build_trainer(toy_workdir, VLP_FLAGS)
        for indices in batches:  # the last one is a dummy batch that pads a process's shard
            trainer.valid_step(build_batch(trainer.task, "dev", indices))
        actual.append({"num_updates": 0, "masked_loss": 0})
        trainer.task.post_validate(trainer.model, actual[-1], None)
    assert actual[0] == pytest.approx(actual[1], abs=2e-3) and actual[0]["loss"] > 1


# Two uneven batches with a sentence in common, then a process with no batch.
BATCHES_BY_RANK = [([0, 1, 2, 3, 4], [5, 0]), ([6, 7, 8], [])]
DETERMINISTIC_FLAGS = (
    f"{VLP_FLAGS} {SGD_FLAGS} --dropout 0 --mask-share 0 --clip-norm 0 --ddp-backend legacy_ddp"
)


def run_train_steps(trainer, batches):
    actual = []
    trainer.reset_dummy_batch(build_batch(trainer.task, "train", [9, 10]))
    for indices in batches:
        log = trainer.train_step([build_batch(trainer.task, "train", indices)])
        weights = trainer.get_model().named_parameters()
        gradients = {name: each.grad.clone() for name, each in weights if each.requires_grad}
        actual.append((float(log["loss"]), int(log["sample_size"]), gradients))
    return actual


def run_rank(rank, toy_workdir, directory):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    torch.distributed.init_process_group(
        "gloo", f"file://{directory}/group", world_size=2, rank=rank
    )
    trainer = build_trainer(
        toy_workdir, f"{DETERMINISTIC_FLAGS} --distributed-world-size 2 --distributed-rank {rank}"
    )
    torch.save(
        run_train_steps(trainer, [step[rank] for step in BATCHES_BY_RANK]), directory / f"{rank}.pt"
    )
    torch.distributed.destroy_process_group()


def test_two_processes_have_the_gradients_of_the_concatenated_batch(toy_workdir, tmp_path):
    torch.multiprocessing.spawn(run_rank, (toy_workdir, tmp_path), nprocs=2)
    expected = run_train_steps(
        build_trainer(toy_workdir, DETERMINISTIC_FLAGS),
        [first + second for first, second in BATCHES_BY_RANK],
    )
    assert [size for _, size, _ in expected] == [7, 3]
    for rank in range(2):
        actual = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


# Text encoders


@pytest.mark.parametrize("frozen", ["", "--freeze-text-encoder"])
def test_mbart_gives_its_state_at_the_corpus_s_language_tag(toy_workdir, mbart, frozen):
    from transformers import MBartForConditionalGeneration

    task, model, cfg = build_task_and_model(
        toy_workdir, f"{VLP_FLAGS} --text-encoder {mbart} {frozen}"
    )
    encoder = model.pretraining.text_encoder.eval()
    tokens = encoder.tokenize_batch(["sun", "rain and ice " * 20])
    assert tokens.lengths.tolist() == [3, 32]
    get_tokens = encoder.tokenizer.convert_ids_to_tokens
    assert get_tokens(tokens.ids[0, :3]) == ["▁sun", "</s>", "en_XX"]
    assert get_tokens(encoder.mask_suffixes(tokens, torch.ones(2)).ids[0, :3]) == [
        "<mask>",
        "</s>",
        "en_XX",
    ]
    original = MBartForConditionalGeneration.from_pretrained(mbart).get_encoder()
    expected = original(tokens.ids[:1, :3]).last_hidden_state[0, -1]
    torch.testing.assert_close(encoder.embed_sentences(tokens)[0], expected)

    with torch.autocast("cpu", torch.bfloat16):
        loss, _, _ = task.build_criterion(cfg.criterion)(
            model, build_batch(task, "train", range(4))
        )
    loss.backward()
    assert all(each.grad.any() for each in model.parameters() if each.requires_grad)
    assert any(each.requires_grad for each in encoder.parameters()) != bool(frozen)


def test_an_encoder_without_a_length_limit_gets_the_default_limit(toy_workdir, mbart, tmp_path):
    from transformers import XLNetConfig, XLNetModel

    shutil.copytree(mbart, tmp_path, dirs_exist_ok=True)
    XLNetModel(XLNetConfig(vocab_size=99, d_model=8, n_layer=1, n_head=2)).save_pretrained(tmp_path)
    _, model, _ = build_task_and_model(toy_workdir, f"{VLP_FLAGS} --text-encoder {tmp_path}")
    encoder = model.pretraining.text_encoder
    tokens = encoder.tokenize_batch(["sun", "rain " * 300])
    assert tokens.lengths.tolist() == [3, 256] and encoder.embed_sentences(tokens).shape == (2, 8)


def test_a_dry_run_needs_a_tokenizer_and_no_weights(toy_workdir, mbart, tmp_path, monkeypatch):
    from transformers import CLIPConfig, MBartConfig

    monkeypatch.chdir(tmp_path)
    shutil.copytree(mbart, "no_weights", ignore=shutil.ignore_patterns("*.safetensors"))
    shutil.copytree(mbart, "no_tokenizer", ignore=shutil.ignore_patterns("tokenizer*"))
    for name, config in {"clip": CLIPConfig(), "small": MBartConfig(vocab_size=6)}.items():
        config.save_pretrained(shutil.copytree("no_weights", name))
    earlier_configs, fine_tuning_flags = (
        {},
        f"{TRANSLATION_FLAGS} --finetune-from-model vlp/checkpoint_best.pt",
    )

    def check_flags(flags):
        dry_run.check_train_command([f"{toy_workdir}/data", *flags.split()], earlier_configs)

    check_flags(f"{VLP_FLAGS} {SGD_FLAGS} --text-encoder no_weights --save-dir vlp")
    check_flags(f"{fine_tuning_flags} {SGD_FLAGS}")
    messages_by_flags = {
        f"{fine_tuning_flags} --embed-dim 64": "has --embed-dim 32, not 64",
        f"{fine_tuning_flags} --arch slt_transformer": "has --arch slt_gfslt, not slt_transformer",
        f"{VLP_FLAGS} --text-encoder {tmp_path}/typo": "cannot load --text-encoder",
        f"{VLP_FLAGS} --text-encoder no_tokenizer": "cannot tokenize the training sentences",
        f"{VLP_FLAGS} --text-encoder clip": "is a clip model, which is not for text alone",
        f"{VLP_FLAGS} --text-encoder small": "a model of 6 tokens and a larger tokenizer",
        f"{VLP_FLAGS} --arch slt_transformer": "needs --arch slt_gfslt",
        f"{VLP_FLAGS} --batch-size 1": "needs --batch-size 2 or more",
        f"{VLP_FLAGS} --frame-affine 0.5": "needs RGB frames",
        f"{TRANSLATION_FLAGS} --backbone tiny": "is for RGB frames",
    }
    for flags, message in messages_by_flags.items():
        with pytest.raises(SltError, match=message):
            check_flags(flags)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SltError, match=r"pip install transformers"):
        check_flags(f"{VLP_FLAGS} --text-encoder no_weights")


# Both phases


def test_pretraining_matches_unseen_clips_with_their_sentences(pretraining_log):
    """Chance is 9 %."""
    assert float(re.findall(r"validation loss .* retrieval ([\d.]+)", pretraining_log)[-1]) > 30
    assert "its best checkpoint is chosen by loss" in pretraining_log


def test_translation_starts_from_the_pretrained_weights(
    toy_workdir, pretraining_log, monkeypatch, caplog
):
    monkeypatch.chdir(toy_workdir)
    monkeypatch.setitem(sys.modules, "transformers", None)
    caplog.set_level(logging.INFO)
    flags = f"{TRANSLATION_FLAGS} {SGD_FLAGS} --save-dir next"
    flags += " --finetune-from-model vlp/checkpoint_best.pt"
    trainer = build_trainer(toy_workdir, flags)
    weights, saved = (
        load_initial_checkpoint(trainer, monkeypatch).state_dict(),
        load_checkpoint_state("vlp/checkpoint_best.pt"),
    )
    assert "taking the pre-trained front end, encoder and decoder" in caplog.text
    assert {name.split(".")[0] for name in saved["model"].keys() - weights} == {"pretraining"}
    assert all(torch.equal(weight, saved["model"][name]) for name, weight in weights.items())

    trainer.train_step([build_batch(trainer.task, "train", range(4))])
    assert trainer.get_lr() == pytest.approx(0.005 * (1 + math.cos(math.pi / 60)))
    trainer.consolidate_optimizer()
    trainer.save_checkpoint("sgd.pt", {})
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task(["sgd.pt"])
    generator = task.build_generator([model.eval()], Namespace(beam=2))
    assert len(task.inference_step(generator, [model], build_batch(task, "dev", range(3)))) == 3


def test_pretraining_resumes(toy_workdir, pretraining_log, monkeypatch):
    monkeypatch.chdir(toy_workdir)
    trainer = build_trainer(toy_workdir, f"{VLP_FLAGS} --save-dir vlp --max-update 199")
    weights = load_initial_checkpoint(trainer, monkeypatch).state_dict()
    torch.testing.assert_close(weights, load_checkpoint_state("vlp/checkpoint_last.pt")["model"])
    assert trainer.get_num_updates() == read_update_count("vlp/checkpoint_last.pt") == 180


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{TRANSLATION_FLAGS} --save-dir vlp", "with --finetune-from-model and a new --save-dir"),
        (
            f"{VLP_FLAGS} --save-dir vlp --freeze-text-encoder",
            "trained with --text-encoder random, not",
        ),
        (
            f"{TRANSLATION_FLAGS} --finetune-from-model vlp/checkpoint_best.pt --embed-dim 8",
            "32, not 8",
        ),
    ],
)
def test_a_pretrained_checkpoint_is_rejected_with_incompatible_flags(
    toy_workdir, pretraining_log, monkeypatch, flags, message
):
    monkeypatch.chdir(toy_workdir)
    with pytest.raises(SltError, match=message):
        load_initial_checkpoint(build_trainer(toy_workdir, flags), monkeypatch)


def test_a_pretrained_checkpoint_does_not_translate(toy_workdir, pretraining_log, monkeypatch):
    monkeypatch.chdir(toy_workdir)
    for task in (None, build_task_and_model(toy_workdir, TRANSLATION_FLAGS)[0]):
        with pytest.raises(SltError, match="--finetune-from-model"):
            checkpoint_utils.load_model_ensemble_and_task(["vlp/checkpoint_best.pt"], task=task)
