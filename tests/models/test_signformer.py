"""Signformer: its definition, and its independence of padding."""

import math

import pytest
import torch

from slt_fairseq.errors import SltError
from slt_fairseq.models.deformable_attention import BASE_OFFSETS, DeformableAttention
from tests.helpers import TRANSLATION_FLAGS, build_task_and_model

FLAGS = f"{TRANSLATION_FLAGS} --arch slt_signformer --dropout 0"


def compute_reference_attention(attention, x):
    """Compute deformable attention over one unpadded (T, width) clip, step by step."""
    steps, heads = len(x), attention.head_count
    queries = attention.query(x)
    keys, values = attention.key_value(x).view(steps, heads, 2, -1).unbind(2)
    rows = []
    for t in range(steps):
        window = queries[max(0, t - 3) : t + 4]
        query = attention.salience(window)[:, 0].softmax(0) @ window
        positions = t + torch.tensor(BASE_OFFSETS) + attention.offsets(query).view(heads, -1)
        positions = positions % (steps - 1) if steps > 1 else positions * 0
        for head, head_query in enumerate(query.view(heads, -1)):
            weights = (1 - (positions[head, :, None] - torch.arange(steps)).abs()).clamp(min=0)
            scores = weights @ keys[:, head] @ head_query / math.sqrt(len(head_query))
            rows.append(scores.softmax(0) @ weights @ values[:, head])
    return attention.output(torch.cat(rows).view(steps, -1))


def test_deformable_attention_follows_its_definition():
    torch.manual_seed(0)
    attention, lengths = DeformableAttention(12, 3), torch.tensor([11, 1, 2, 6])
    x = 5 * torch.randn(4, 11, 12)
    batched = attention(x, lengths)
    for row, clip, length in zip(batched, x, lengths, strict=True):
        torch.testing.assert_close(
            row[:length], compute_reference_attention(attention, clip[:length]), atol=1e-4, rtol=0
        )
    batched.sum().backward()
    assert all(
        parameter.grad.isfinite().all() and parameter.grad.any()
        for parameter in attention.parameters()
    )


def test_an_overflow_gives_nan_and_no_bad_index():
    attended = DeformableAttention(12, 3)(torch.full((1, 4, 12), math.inf), torch.tensor([4]))
    assert attended.isnan().all()


@pytest.mark.parametrize("training", [False, True])
def test_padding_changes_nothing(workdir, training):
    task, model, _ = build_task_and_model(workdir, FLAGS)
    task.load_dataset("dev")
    dataset = task.dataset("dev")
    samples = [
        dataset[n]._replace(frames=dataset[n].frames[:size]) for n, size in enumerate((1, 20))
    ]
    batch = dataset.collater(samples)["net_input"]
    logits = model.train(training)(**batch)[0]
    padded = torch.nn.functional.pad(batch["src_tokens"], (0, 0, 0, 40), value=9.0)
    padded[0, 1:] = -9.0
    torch.testing.assert_close(model(**{**batch, "src_tokens": padded})[0], logits)
    if not training:
        single = model(**dataset.collater(samples[:1])["net_input"])[0]
        torch.testing.assert_close(single[0], logits[0, : single.size(1)])


def test_decoding_step_by_step_agrees_with_teacher_forcing(workdir):
    task, model, _ = build_task_and_model(workdir, FLAGS)
    task.load_dataset("dev")
    batch = task.dataset("dev").collater([task.dataset("dev")[0]])["net_input"]
    encoded, state = model.eval().encoder(**batch), {}
    tokens = batch["prev_output_tokens"]
    steps = [model.decoder(tokens[:, : n + 1], encoded, state)[0] for n in range(tokens.size(1))]
    torch.testing.assert_close(torch.cat(steps, 1), model(**batch)[0])


def test_the_published_size(workdir):
    flags = "--task slt_translation --arch slt_signformer --batch-size 2"
    _, model, _ = build_task_and_model(workdir, flags)
    assert (len(model.encoder.layers), len(model.decoder.layers)) == (1, 1)
    assert model.encoder.layers[0].convolution.depthwise.weight.shape == (512, 1, 31)
    assert model.encoder(torch.zeros(1, 37, 7), torch.tensor([37])).states.shape == (1, 37, 256)
    with pytest.raises(SltError, match="Signformer has no --downsample"):
        build_task_and_model(workdir, f"{flags} --downsample 2")
