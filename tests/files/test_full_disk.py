"""A failed write gives one error line and keeps existing files. RLIMIT_FSIZE simulates it."""

import os
import resource
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.fairseq_patches.tensorboard_writer import SynchronousSummaryWriter
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.features.store_writer import StoreWriter
from tests.helpers import get_error_line, run_command, run_slt

FULL = "File too large; make room, and run it again"
SIMULATE = "simulate --output sim --train 1 --dev 0 --test 0 --pairs 0 --monolingual 0"
STEP = "step --stage 1 --folder out"


def build_size_limiter(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def read_contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "size", "file"),
    [
        ("prepare --corpus corpus.tsv --lang en --output data", 1000, "data/"),
        ("features data", 0, "imported/train.h5"),
        ("features data", 45_000, "imported/train.h5"),  # the clips fit, and HDF5's tables do not
        ("pairs data --pairs pairs.tsv --bank bank --output synthetic", 100, "synthetic/"),
        (SIMULATE, 1000, ".sim.npy"),
        (f"{SIMULATE} --video", 1000, ".sim.mp4"),
        (f"{STEP} -- true", 10, "out/step.json"),
        (f"{STEP} -- seq 9999", 1000, "out/log.txt"),
        (f"{STEP} --shards 2 -- sh -c seq${{IFS}}999", 1000, "/0/log.txt"),
        (f"{STEP} --shards 2 -- sh -c seq${{IFS}}999", 5000, "out/log.txt"),
    ],
)
def test_one_line_then_the_rerun_finishes(workdir, monkeypatch, command, size, file):
    monkeypatch.chdir(workdir)
    before = read_contents()
    process = run_command(["slt", *command.split()], ok=False, preexec_fn=build_size_limiter(size))
    assert process.returncode == 1 and len(process.stderr.splitlines()) == 1
    assert file in get_error_line(process) and get_error_line(process).endswith(FULL)
    assert before.items() <= read_contents().items() and not list(Path().rglob("*.tmp"))
    run_slt(*command.split())
    assert before.items() <= read_contents().items()


def test_a_store_preallocates_its_size_and_frees_the_rest(tmp_path, monkeypatch):
    allocated_sizes = []
    monkeypatch.setattr(os, "posix_fallocate", lambda _, start, size: allocated_sizes.append(size))
    writer, ids = StoreWriter(tmp_path / "a.h5"), [f"{n}" + "雾" * (n % 99) for n in range(2000)]
    for clip in ids:
        writer.add_clip(clip, np.ones((1, 1), "f4"))
    writer.write(ids, {"kind": "imported", "dim": 1, "stride": 1}, set(ids))
    assert writer.path.stat().st_size < allocated_sizes[0] and FeatureStore(writer.path).ids == ids


def test_tensorboard_s_events_fail_in_the_training_thread(tmp_path):
    events, before = (
        SynchronousSummaryWriter(str(tmp_path)),
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    with pytest.raises(OSError, match=f"File too large: '{tmp_path}'"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            for update in range(100):
                events.add_scalar("loss", 1.5, update)
                events.flush()
        finally:
            events.close()
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
