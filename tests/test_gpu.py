"""Checks that need a GPU. Where there is one, the other tests' commands use it too."""

import copy
import math
from argparse import Namespace

import pytest
import torch
from fairseq.trainer import Trainer
from fairseq.utils import move_to_cuda

from tests.helpers import (
    TRANSLATION_FLAGS,
    build_task_and_model,
    load_checkpoint_state,
    parse_hypotheses,
    run_fairseq,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def build_trainer_and_batches(workdir, flags):
    task, model, cfg = build_task_and_model(
        workdir, f"{TRANSLATION_FLAGS} --distributed-world-size 1 {flags}"
    )
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    return trainer, list(trainer.get_train_iterator(1).next_epoch_itr())


def test_an_update_does_not_synchronize_with_the_gpu(workdir):
    trainer, batches = build_trainer_and_batches(workdir, "--precision bf16 --clip-norm 1")
    assert batches[0]["net_input"]["src_tokens"].is_pinned()
    trainer.train_step(batches[:1])
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer.train_step([batch])["loss"] for batch in batches * 5]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1] < losses[0] - 1


def test_attention_is_fused(workdir):
    trainer, batches = build_trainer_and_batches(workdir, "--precision bf16")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        trainer.train_step(batches[:1])
    kernels = {event.key for event in profile.key_averages() if "_scaled_dot_product" in event.key}
    assert kernels and not any("math" in kernel for kernel in kernels)


def test_a_non_finite_gradient_changes_no_weight_and_is_reported_one_update_late(workdir):
    trainer, batches = build_trainer_and_batches(workdir, "--clip-norm 1")
    trainer.train_step(batches[:1])
    expected_weights, optimizer = copy.deepcopy(trainer.model.state_dict()), trainer.optimizer
    next(optimizer.params).grad.fill_(math.nan)
    assert optimizer.clip_grad_norm(1).isfinite()
    optimizer.step()
    torch.testing.assert_close(trainer.model.state_dict(), expected_weights, rtol=0, atol=0)
    assert optimizer.clip_grad_norm(1).isnan()


@pytest.mark.parametrize("arch", ["slt_transformer", "slt_signformer", "slt_gfslt"])
def test_gpu_and_cpu_give_the_same_loss_and_hypotheses(workdir, arch):
    trainer, batches = build_trainer_and_batches(workdir, f"--arch {arch} --ctc-weight 0.5")
    for batch in batches * 10:
        trainer.train_step([batch])
    task, results = trainer.task, []
    cpu_model = copy.deepcopy(trainer.get_model()).cpu()
    for model, batch in [(cpu_model, batches[0]), (trainer.get_model(), move_to_cuda(batches[0]))]:
        loss = trainer.criterion(model.eval(), batch)[0].item()
        nbests = task.build_generator([model], Namespace(beam=3)).generate([model], batch)
        results.append((loss, [nbest[0]["tokens"].tolist() for nbest in nbests]))
    assert (
        results[0][0] == pytest.approx(results[1][0], rel=1e-3) and results[0][1] == results[1][1]
    )


@pytest.mark.parametrize("flag", ["--bf16", "--fp16", "--amp"])
def test_mixed_precision_learns_and_decodes(workdir, flag):
    flags = f"{TRANSLATION_FLAGS} --clip-norm 1 --max-update 120"
    flags += " --validate-interval 20 --save-interval 20"
    run_fairseq("train", workdir, f"{flags} {flag} --distributed-world-size 1")
    assert (
        load_checkpoint_state(workdir / "checkpoints/checkpoint_best.pt")["extra_state"]["best"] < 3
    )
    precision_flag = "--fp16" if flag == "--fp16" else ""
    generation_flags = (
        f"--task slt_translation --path checkpoints/checkpoint_best.pt {precision_flag}"
    )
    assert len(parse_hypotheses(run_fairseq("generate", workdir, generation_flags))) == 13
