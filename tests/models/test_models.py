import gc
import multiprocessing
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from fairseq.optim import build_optimizer
from fairseq.optim.amp_optimizer import AMPOptimizer
from torch.nn import functional as F

from slt_fairseq.criterions.ctc import compute_ctc_loss, compute_flat_start_loss
from slt_fairseq.criterions.translation import LabelSmoothedCrossEntropy
from slt_fairseq.fairseq_patches.precision import wrap_with_autocast
from slt_fairseq.models.layers import Dropout, TemporalBlock
from slt_fairseq.text.vocabulary import PAD
from tests.helpers import RECOGNITION_FLAGS, TRANSLATION_FLAGS, build_task_and_model


def build_dev_batch(task, indices=range(11)):
    task.load_dataset("dev")
    dataset = task.dataset("dev")
    return dataset.collater([dataset[index] for index in indices])


@pytest.mark.parametrize(
    "flags", ["--downsample 1", "--downsample 8", "--attention-window 0", "--frame-layers 2"]
)
def test_encoder_output_is_independent_of_the_batch(workdir, flags):
    _, model, cfg = build_task_and_model(workdir, f"{RECOGNITION_FLAGS} {flags}")
    lengths = torch.tensor([1, 2, 5, 16, 17, 39])
    frames = torch.randn(6, 39, 7)
    batched = model.eval()(frames, lengths)
    assert batched.lengths.tolist() == np.ceil(lengths.numpy() / cfg.model.downsample).tolist()
    for row, length in enumerate(lengths):
        single = model(frames[row : row + 1, :length], length[None]).logits[0]
        torch.testing.assert_close(batched.logits[row, : len(single)], single, atol=1e-4, rtol=0)


@pytest.mark.parametrize("stride", [1, 2])
def test_the_temporal_block_is_a_convolution(stride):
    block, x = TemporalBlock(3, 3, stride), torch.randn(2, 10, 3)
    weight = block.convolution.weight.view(3, -1, 3).transpose(1, 2)
    expected = F.conv1d(x.transpose(1, 2), weight, block.convolution.bias, stride, padding=2)
    actual, _ = block(x, torch.tensor([10, 10]))
    torch.testing.assert_close(actual, block.norm(expected.transpose(1, 2)).relu())


@pytest.mark.parametrize("beam", [1, 4])
def test_beam_search_scores_equal_those_of_teacher_forcing(workdir, beam):
    task, model, cfg = build_task_and_model(workdir, f"{TRANSLATION_FLAGS} --decoder-layers 2")
    batch, criterion = build_dev_batch(task), task.build_criterion(cfg.criterion)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    batch["target"][::2, 2], batch["target"][::2, 3:] = 2, PAD  # so that sentences differ in length
    for _ in range(120):
        optimizer.zero_grad()
        criterion(model, batch)[0].backward()
        optimizer.step()

    cfg.generation.beam = beam
    actual = task.inference_step(task.build_generator([model], cfg.generation), [model], batch)
    assert len({len(nbest[0]["tokens"]) for nbest in actual}) > 1
    for index, nbest in enumerate(actual):
        single = build_dev_batch(task, [index])["net_input"]
        for hypothesis in nbest:
            tokens = hypothesis["tokens"]
            logits, _ = model(single["src_tokens"], single["src_lengths"], tokens.roll(1)[None])
            forced_scores = logits[0].log_softmax(-1).gather(1, tokens[:, None])[:, 0]
            torch.testing.assert_close(
                hypothesis["positional_scores"], forced_scores, atol=1e-3, rtol=0
            )


def test_the_translation_loss_is_smoothed_cross_entropy_plus_weighted_ctc(workdir):
    task, model, cfg = build_task_and_model(
        workdir, f"{TRANSLATION_FLAGS} --label-smoothing 0.2 --ctc-weight 0.3"
    )
    batch = build_dev_batch(task)
    batch["target"][0, -2:] = PAD
    logits, extra = model.eval()(**batch["net_input"], with_glosses=True)
    text = F.cross_entropy(
        logits.transpose(1, 2), batch["target"], None, None, PAD, None, "sum", label_smoothing=0.2
    )
    loss, _, _ = task.build_criterion(cfg.criterion)(model, batch)
    torch.testing.assert_close(
        loss, text + 0.3 * compute_ctc_loss(*extra["glosses"], batch["gloss"])
    )


def test_the_smoothed_loss_has_the_gradient_of_cross_entropy():
    torch.manual_seed(0)
    logits, target = torch.randn(5, 9, requires_grad=True), torch.tensor([0, 3, 3, 8, 2])
    actual_loss = LabelSmoothedCrossEntropy.apply(logits, target, 0.2)[0]
    expected_loss = F.cross_entropy(logits, target, reduction="sum", label_smoothing=0.2)
    torch.testing.assert_close(
        *(torch.autograd.grad(3 * loss, logits) for loss in (actual_loss, expected_loss))
    )


def test_bfloat16_gradients_are_close_to_float32(workdir):
    task, model, cfg = build_task_and_model(
        workdir, f"{TRANSLATION_FLAGS} --dropout 0 --attention-window 2"
    )
    batch, criterion = build_dev_batch(task), task.build_criterion(cfg.criterion)
    gradients = []
    for precision in ("fp32", "bf16"):
        model.precision = precision
        loss = wrap_with_autocast(criterion, model)(model, batch)[0]
        parts = torch.autograd.grad(loss, list(model.parameters()))
        gradients.append(torch.cat([part.flatten() for part in parts]))
    assert F.cosine_similarity(*gradients, dim=0) > 0.99 and not torch.equal(*gradients)


def test_ctc_ignores_samples_without_glosses_or_without_a_path():
    logits = torch.zeros(3, 2, 6, requires_grad=True)
    loss = compute_ctc_loss(
        logits, torch.tensor([2, 2, 2]), torch.tensor([[4, PAD], [PAD, PAD], [5, 5]])
    )
    assert loss.item() == pytest.approx(-np.log(3 / 36))  # 4 4, 4 blank and blank 4
    loss.backward()
    assert logits.grad[0].any() and not logits.grad[1:].any()


def test_the_flat_start_targets_equal_segments_and_decays(workdir):
    logits = torch.zeros(2, 5, 6, requires_grad=True)
    compute_flat_start_loss(
        logits, torch.tensor([4, 5]), torch.tensor([[5, 4], [PAD, PAD]])
    ).backward()
    assert logits.grad[0, :4].argmin(1).tolist() == [5, 5, 4, 4]
    assert not (logits.grad[0, 4].any() or logits.grad[1].any() or logits.grad[..., 0].any())

    task, model, cfg = build_task_and_model(
        workdir, f"{RECOGNITION_FLAGS} --dropout 0 --flat-start-updates 10"
    )
    batch, criterion = build_dev_batch(task), task.build_criterion(cfg.criterion)
    added_losses = []
    for update in (0, 5, 10):
        model.set_num_updates(update)
        loss, _, log = criterion(model, batch)
        added_losses.append((loss - log["loss"]).item())
    assert added_losses[0] > 0 and added_losses == pytest.approx(
        [added_losses[0], added_losses[0] / 2, 0], rel=1e-4
    )


def test_inputs_are_standardised_on_the_training_split(workdir):
    _, model, _ = build_task_and_model(workdir, TRANSLATION_FLAGS)
    train = np.concatenate([np.load(workdir / f"clips/clip{n}.npy") for n in range(43)])
    standardizer = model.encoder.frontend.standardizer
    assert np.allclose(standardizer.mean, train.mean(0), atol=1e-5)
    assert np.allclose(standardizer.scale, 1 / train.std(0), atol=1e-4)
    standardizer.fit(np.ones(7), np.array([0, 1e-17, 2, 2, 2, 2, 2]))
    assert standardizer.scale[:3].tolist() == [0, 0, 0.5]


def test_half_precision_handles_almost_constant_features(workdir):
    _, model, _ = build_task_and_model(workdir, RECOGNITION_FLAGS)
    model.encoder.frontend.standardizer.fit(np.full(7, 0.01), np.full(7, 1e-6))
    frames, lengths = 0.01 + 1e-6 * torch.randn(2, 12, 7), torch.tensor([12, 9])
    expected = model.eval()(frames, lengths).logits
    actual = model.half()(frames, lengths).logits
    assert actual.dtype == torch.float16
    torch.testing.assert_close(actual.float(), expected, atol=0.02, rtol=0)


def test_size_presets_never_override_a_flag(workdir):
    flags = "--task slt_translation --arch slt_transformer_xs --batch-size 1 --encoder-layers 5"
    _, model, _ = build_task_and_model(workdir, flags)
    assert (len(model.encoder.layers), len(model.decoder.layers)) == (5, 2)
    assert model.decoder.embedding.embedding_dim == 128


@pytest.mark.parametrize("probability", [0.1, 0.5])
def test_dropout_has_its_probability_and_preserves_the_mean(probability):
    torch.manual_seed(0)
    output = Dropout(probability)(torch.ones(100_001, 4))
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - probability)])
    assert (output == 0).float().mean(0).tolist() == pytest.approx([probability] * 4, abs=0.01)


def test_every_option_has_help_text(workdir):
    from fairseq.models import MODEL_DATACLASS_REGISTRY
    from fairseq.registry import REGISTRIES
    from fairseq.tasks import TASK_DATACLASS_REGISTRY

    build_task_and_model(workdir, TRANSLATION_FLAGS)
    registries = [TASK_DATACLASS_REGISTRY, MODEL_DATACLASS_REGISTRY]
    registries += [registry["dataclass_registry"] for registry in REGISTRIES.values()]
    configs = [
        config
        for registry in registries
        for name, config in registry.items()
        if name.startswith("slt")
    ]
    assert len(configs) >= 14
    for config in configs:
        for name, option in config.__dataclass_fields__.items():
            derived = name == "_name" or str(option.default).startswith("${")
            assert derived or option.metadata["help"]


def test_scaling_and_clipping_give_the_weights_of_fairseqs_adam(workdir):
    weights = []
    for name in ("slt_adamw", "adam"):
        flags = f"--optimizer {name} --adam-betas (0.9,0.98) --adam-eps 1e-16 --weight-decay 0.1"
        cfg = build_task_and_model(workdir, f"{TRANSLATION_FLAGS} {flags}")[2]
        weight = torch.nn.Parameter(torch.randn(50))
        optimizer = build_optimizer(cfg.optimizer, [weight])
        for size in (0.1, 30, 1, 300):  # some are clipped
            optimizer.zero_grad()
            weight.grad = gradient = size * torch.randn(50)
            norm = gradient.norm() / 20
            optimizer.multiply_grads(1 / 20)
            torch.testing.assert_close(optimizer.clip_grad_norm(1.0), norm)
            optimizer.step()
        weights.append(weight)
    torch.testing.assert_close(*weights)


def test_loss_scaling_is_undone_once(workdir):
    cfg = build_task_and_model(workdir, f"{TRANSLATION_FLAGS} --amp")[2]
    weight = torch.nn.Parameter(torch.zeros(1))
    optimizer = AMPOptimizer.build_optimizer(cfg, [weight])
    optimizer._grad_scaler = torch.amp.GradScaler("cpu", init_scale=2**17)
    optimizer.backward(1e-4 * weight.sum())
    assert optimizer.clip_grad_norm(1.0).item() == pytest.approx(1e-4)
    optimizer.step()
    assert weight.item() == pytest.approx(-1e-2, rel=1e-3)  # Adam's first step is the rate


def test_loader_workers_end_with_their_epoch(workdir, monkeypatch):
    task = build_task_and_model(workdir, TRANSLATION_FLAGS)[0]
    task.load_dataset("train")

    def run_epoch():
        batches = task.get_batch_iterator(task.dataset("train"), max_sentences=8, num_workers=1)
        return batches.num_workers, sum(batch["nsentences"] for batch in batches.next_epoch_itr())

    before = set(multiprocessing.active_children())
    assert run_epoch() == (1, 43)
    gc.collect()
    assert set(multiprocessing.active_children()) <= before and not task.cfg.persistent_workers
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=1000))
    assert run_epoch() == (0, 43)  # too little shared memory
