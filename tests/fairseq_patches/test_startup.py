"""The import hooks that let fairseq load, and the replacement for its batching extension."""

import sys
from itertools import pairwise
from typing import Optional

import numpy as np
import pytest

from slt_fairseq_startup.batching import batch_by_size_fn
from tests.helpers import get_error_line, run_command, run_fairseq


def test_the_hooks_import_nothing_and_leave_torch_unchanged():
    script = """
import sys
print("slt_fairseq_startup" in sys.modules, {"slt_fairseq", "torch", "numpy"} & set(sys.modules))
import torch
before = hasattr(torch.jit, "script")
import fairseq
print(hasattr(torch.jit, "script") == before)
"""
    assert run_command([sys.executable, "-c", script]).stdout.splitlines() == ["True set()", "True"]


def test_training_loads_no_unused_libraries_and_deferred_ones_still_work():
    script = """
import sys, torch, slt_fairseq.plugin
from slt_fairseq.optim.adamw import FusedAdamW, FusedAdamWConfig
weight = torch.nn.Parameter(torch.ones(1))
optimizer = FusedAdamW(FusedAdamWConfig(lr=[0.5], half_precision=False), [weight])
weight.sum().backward(), optimizer.step(), optimizer.zero_grad()
optimizer.load_state_dict(optimizer.state_dict())
unused = {"numba", "sklearn", "scipy.stats", "torch._dynamo"}
print(round(weight.item(), 3), unused & set(sys.modules))
from fairseq.criterions.sentence_prediction import f1_score
from fairseq.tasks.audio_classification import sklearn_metrics
print(f1_score([1, 0], [1, 0]), sklearn_metrics.auc([0, 1], [0, 1]))
"""
    assert run_command([sys.executable, "-c", script]).stdout.splitlines() == [
        "0.5 set()",
        "1.0 0.5",
    ]


def test_nothing_is_reported_as_leaked_at_exit():
    pytest.importorskip("triton")
    script = "from slt_fairseq.fairseq_patches.memory_tuning import *; tune_memory(); import triton"
    assert "leaked" not in run_command([sys.executable, "-c", script]).stderr


def test_optional_fields_are_parsed_as_their_type():
    from fairseq.dataclass.utils import interpret_dc_type

    assert interpret_dc_type(Optional[int]) is interpret_dc_type(int | None) is int  # noqa: UP045
    assert interpret_dc_type(list[int]) == list[int]


@pytest.mark.parametrize("seed", range(30))
def test_batches_keep_the_order_and_are_the_largest_within_the_limits(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 40, rng.integers(1, 80))
    indices = rng.permutation(len(sizes))
    max_tokens, max_sentences = rng.choice([-1, 40, 150]), rng.choice([-1, 1, 7])

    def is_within_limits(batch):
        token_count = len(batch) * sizes[batch].max()
        return not (0 < max_tokens < token_count or 0 < max_sentences < len(batch))

    batches = batch_by_size_fn(indices, sizes.item, max_tokens, max_sentences, 1)
    assert np.concatenate(batches).tolist() == indices.tolist()
    assert all(map(is_within_limits, batches))
    for batch, next_batch in pairwise(batches):
        assert not is_within_limits([*batch, next_batch[0]])


def test_batch_sizes_are_rounded_down_to_the_multiple():
    batches = batch_by_size_fn(np.arange(27), lambda _: 10, 110, -1, 4)
    assert [len(batch) for batch in batches] == [8, 8, 8, 3]


def test_a_scorer_that_needs_a_missing_extension_is_refused(workdir):
    try:
        from fairseq import libbleu  # noqa: F401
    except ImportError:
        flags = "--task slt_translation --path none.pt --scoring bleu"
        assert "--scoring sacrebleu" in get_error_line(
            run_fairseq("generate", workdir, flags, ok=False)
        )
    else:
        pytest.skip("fairseq was built with its extensions")
