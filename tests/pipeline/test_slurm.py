"""Jobs through a real Slurm, which tools/slurm.sh starts on loopback. Needs SLT_TEST_SLURM=1."""

import itertools
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.features.store import FeatureStore
from tests.footage import write_rgb_corpus
from tests.helpers import (
    REPOSITORY_ROOT,
    SUBPROCESS_ENV,
    TINY_MODEL_FLAGS,
    TRANSLATION_FLAGS,
    WORDS_BY_GLOSS,
    build_fairseq_command,
    build_sentence,
    get_error_line,
    have_equal_weights,
    read_update_count,
    run_command,
    run_slt,
)

pytestmark = pytest.mark.skipif(
    os.environ.get("SLT_TEST_SLURM") != "1", reason="SLT_TEST_SLURM=1 starts a private Slurm"
)

BACKBONE_FLAGS = "--backbone timm/test_resnet.r160_in1k --backbone-weights random"
RECIPE_OPTIONS = [
    *("--corpus", "corpus.tsv", "--monolingual", "text.txt", "--lang", "en", "--ngpu", 0),
    *("--feats", "rgb", "--frame_size", 32, "--method", "signbt", "--stop_stage", 11),
    *("--ctc_updates", 60, "--ctc_interval", 60, "--recipe_ctc_args", "--arch slt_bn_tin"),
    *("--ctc_args", f"{TINY_MODEL_FLAGS} {BACKBONE_FLAGS} --lr 5e-3", "--glosser_updates", 100),
    *("--amount", 1000, "--select_args", "--max-words 9"),
    *("--glosser_args", f"{TINY_MODEL_FLAGS} --decoder-layers 1 --batch-size 8 --lr 1e-2"),
    *("--pretrain_updates", 60, "--finetune_updates", 2, "--batch_size", 8, "--lr", "1e-2"),
    *("--train_args", f"{TINY_MODEL_FLAGS} --decoder-layers 1", "--decode_args", "--batch-size 4"),
]


@pytest.fixture(scope="module", autouse=True)
def slurm_directory():
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        # Not tmp_path, which could exceed the length limit of socket paths.
        run_command(["bash", REPOSITORY_ROOT / "tools/slurm.sh", "start", directory])
        patch.setitem(SUBPROCESS_ENV, "SLURM_CONF", f"{directory}/slurm.conf")
        yield Path(directory)
        run_command(["bash", REPOSITORY_ROOT / "tools/slurm.sh", "stop", directory])


def test_a_sharded_slurm_run_equals_an_unsharded_local_run(tmp_path, slurm_directory):
    write_rgb_corpus(tmp_path)
    sequences = itertools.islice(itertools.product(WORDS_BY_GLOSS, repeat=5), 5200)  # two shards
    (tmp_path / "text.txt").write_text("\n".join(map(build_sentence, sequences)))
    local_recipe, slurm_recipe = tmp_path / "local", tmp_path / "slurm"
    for directory in (local_recipe, slurm_recipe):
        run_slt("init", "custom", directory)
    with (slurm_recipe / "cmd.sh").open("a") as file:
        file.write("cmd_backend=slurm\ncpu_partition=test\ncpu_time=30\n")
    run_command(["bash", local_recipe / "run.sh", *RECIPE_OPTIONS], tmp_path)
    run_command(["bash", slurm_recipe / "run.sh", *RECIPE_OPTIONS, "--inference_nj", 2], tmp_path)

    logs = "".join(path.read_text() for path in slurm_recipe.rglob("log.txt"))
    submitted = re.findall(
        r"^# srun .*--partition=test --time=30 \S+ (slt \w+|\S+) (.*)", logs, re.M
    )
    sharded = {program for program, flags in submitted if "--shard-id=1" in flags}
    assert sharded == {"slt features", "slt embed", "slt backtranslate", "fairseq-generate"}
    assert [program for program, _ in submitted].count("fairseq-train") == 4
    assert (slurm_directory / "jobs.txt").read_text().count("Name=slt-") == len(submitted)
    assert len(re.findall(r"^glossed (5,000|200) sentences", logs, re.M)) == 2

    patterns = "dump/rgb/*.h5", "dump/backtranslated/*/glossed.tsv", "exp/*/*/hyp.tsv"
    files = [
        path.relative_to(local_recipe)
        for pattern in patterns
        for path in local_recipe.glob(pattern)
    ]
    assert len(files) == 3 + 1 + 6
    for name in files:
        assert (local_recipe / name).read_bytes() == (slurm_recipe / name).read_bytes(), name
    for split in ("train", "dev", "test"):  # these name their checkpoint, which holds timings
        first, second = (
            FeatureStore(next(recipe.glob(f"dump/emb*/{split}.h5")))
            for recipe in (local_recipe, slurm_recipe)
        )
        assert first.ids == second.ids and np.array_equal(first.rows, second.rows)
    assert have_equal_weights(
        *(
            recipe / "exp/signbt/finetune/checkpoint_best.pt"
            for recipe in (local_recipe, slurm_recipe)
        )
    )

    (slurm_recipe / "cmd.sh").unlink()
    assert (
        ": running"
        not in run_command(["bash", slurm_recipe / "run.sh", *RECIPE_OPTIONS], tmp_path).stdout
    )


def build_step_command(placement, *command):
    prefix = f"slt step --stage 9 --folder out --backend slurm {placement} --"
    return [*prefix.split(), *map(str, command)]


def list_job_states():
    return run_command(
        ["squeue", "--noheader", "--states=PENDING,RUNNING", "--format=%T"]
    ).stdout.split()


def test_training_in_two_processes_saves_when_its_job_is_cancelled(workdir):
    flags = f"{TRANSLATION_FLAGS} --cpu --max-update 100000 --save-dir out --save-interval 100000"
    command = build_step_command("--processes 2", *build_fairseq_command("train", flags))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    env = {**SUBPROCESS_ENV, "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(command, cwd=workdir, env=env, **pipes) as process:
        next(line for line in process.stdout if "update 6: validation" in line)
        process.send_signal(signal.SIGTERM)
        output, errors = process.communicate(timeout=120)
    assert "was interrupted" in errors and list_job_states() == []
    assert (
        f"stopped by SIGTERM at update {read_update_count(workdir / 'out/checkpoint_last.pt')}"
        in output
    )


def test_sigint_cancels_running_and_pending_shards(tmp_path):
    command = build_step_command("--shards 6", sys.executable, "-c", "import time; time.sleep(600)")
    with subprocess.Popen(
        command, cwd=tmp_path, env=SUBPROCESS_ENV, start_new_session=True
    ) as process:
        while (
            sorted(list_job_states()) != 2 * ["PENDING"] + 4 * ["RUNNING"]
            and process.poll() is None
        ):
            time.sleep(0.2)
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(120) == 1
    assert list_job_states() == []


@pytest.mark.parametrize(
    ("placement", "code", "cause"),
    [
        ("--shards 2", "import sys; sys.exit('error: it broke')", "shard 1 of 2: it broke; see /"),
        ("", "import os; os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ("--cpu-options=--partition=gone", "", "invalid partition"),
        ("--gpus 1", "", "invalid generic resource"),
    ],
)
def test_a_failed_or_rejected_job_reports_its_cause(tmp_path, placement, code, cause):
    assert cause in get_error_line(
        run_command(build_step_command(placement, sys.executable, "-c", code), tmp_path, ok=False)
    )
