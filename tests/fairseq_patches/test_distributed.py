"""fairseq-train under torchrun: two gloo processes on loopback against one process."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch

from slt_fairseq.pipeline.steps.launcher import FILE_RENDEZVOUS_OPTIONS, TORCHRUN_COMMAND
from tests.helpers import (
    RECOGNITION_FLAGS,
    SUBPROCESS_ENV,
    TRANSLATION_FLAGS,
    build_fairseq_command,
    build_task_and_model,
    load_checkpoint_state,
    read_update_count,
    write_workdir,
)

# 43 real and 43 synthetic samples make 17 batches of 5 and one of 1, which leaves a process idle.
# Plain SGD shows a wrongly scaled gradient, which Adam would hide.
TRAINING_FLAGS = (
    f"{TRANSLATION_FLAGS} --synthetic synthetic --bank bank --speed-jitter 0.2 --dropout 0 --cpu "
    "--batch-size 5 --update-freq 2 --optimizer sgd --lr 0.5 --ctc-weight 0.1 --max-update 40 "
    "--lr-scheduler slt_plateau --lr-patience 1 --best-checkpoint-metric wer --patience 20 "
    "--log-interval 1 --no-epoch-checkpoints --precision fp32"
)
LAST_CHECKPOINT_FILE = "checkpoint_last.pt"
# fairseq-train, logging each process's samples. ERROR_RANK or OOM_RANK makes a process fail.
RECORDING_SCRIPT = """
import os
from fairseq_cli.train import cli_main
import slt_fairseq.plugin
from slt_fairseq.errors import SltError
from slt_fairseq.tasks.base import SignTask

step, rank = SignTask.train_step, os.environ.get("RANK", "0")

def train_step(task, sample, *args, **options):
    if os.environ.get("ERROR_RANK") == rank and options["update_num"] == 2:
        raise SltError("clip7 is unreadable")
    if os.environ.get("OOM_RANK") == rank and options["update_num"] == 2:
        raise RuntimeError("out of memory")
    data = task.dataset("train")
    with open(f"{os.environ['SAMPLE_LOG']}.{rank}", "a") as log:
        for i in [] if options["ignore_grad"] else sample["id"].tolist():
            text, spans = data.get_labels(i).text, data.spans[i].tolist()
            print(options["update_num"], i, text, spans, file=log)
    return step(task, sample, *args, **options)

SignTask.train_step = train_step
cli_main()
"""


def run_training(workdir, name, process_count, flags=TRAINING_FLAGS, stop_update=None, **variables):
    """Return the exit status and all output."""
    command = [
        sys.executable,
        "-c",
        RECORDING_SCRIPT,
        *build_fairseq_command("train", flags)[1:],
        "--save-dir",
        name,
    ]
    if process_count > 1:
        launcher = [
            *TORCHRUN_COMMAND,
            *FILE_RENDEZVOUS_OPTIONS,
            f"--nproc-per-node={process_count}",
        ]
        command = [*launcher, *command]
    env = {
        **SUBPROCESS_ENV,
        "PYTHONUNBUFFERED": "1",
        "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    }
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    env |= {"SAMPLE_LOG": f"{name}-samples", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1", **variables}
    with subprocess.Popen(command, cwd=workdir, env=env, **pipes) as process:
        lines = []
        for line in process.stdout:
            lines.append(line)
            if f"num_updates={stop_update}," in line:
                process.send_signal(signal.SIGTERM)
    return process.returncode, "".join(lines)


def read_sample_logs(workdir, name):
    return [path.read_text().splitlines() for path in sorted(workdir.glob(f"{name}-samples.*"))]


def parse_validation_scores(output):
    rows = re.findall(r"update (\d+): validation loss ([\d.]+), wer ([\d.]+), bleu", output)
    return [float(number) for row in rows for number in row]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One process throughout; and two, which are stopped and resumed."""
    workdir = write_workdir(tmp_path_factory.mktemp("distributed"))
    status, single_process_output = run_training(workdir, "one", 1)
    assert status == 0, single_process_output
    status, stopped_output = run_training(workdir, "two", 2, stop_update=12)
    assert status != 0 and "stopped by SIGTERM" in stopped_output, stopped_output
    shutil.copytree(workdir / "two", workdir / "stopped")
    status, resumed_output = run_training(workdir, "two", 2)
    assert status == 0, resumed_output
    return workdir, single_process_output, stopped_output, resumed_output


def assert_checkpoints_close(first, second):
    first, second = load_checkpoint_state(first), load_checkpoint_state(second)
    torch.testing.assert_close(first["model"], second["model"], atol=1e-4, rtol=1e-3)
    assert first["optimizer_history"][-1] == second["optimizer_history"][-1]  # with the schedule
    assert first["extra_state"]["slt_fairseq"] == second["extra_state"]["slt_fairseq"]  # patience


def test_two_processes_stop_resume_and_agree_with_one(runs):
    workdir, single_process_output, stopped_output, resumed_output = runs
    saved_update = read_update_count(workdir / "stopped" / LAST_CHECKPOINT_FILE)
    assert (
        12 <= saved_update < 40
        and stopped_output.count(f"stopped by SIGTERM at update {saved_update}\n") == 1
    )
    for name in (LAST_CHECKPOINT_FILE, "checkpoint_best.pt"):
        assert_checkpoints_close(workdir / "one" / name, workdir / "two" / name)
    assert (
        len(parse_validation_scores(single_process_output)) == 5 * 3
        and "validation has stalled" in single_process_output
    )
    assert parse_validation_scores(stopped_output + resumed_output) == pytest.approx(
        parse_validation_scores(single_process_output), abs=2e-3
    )


def test_the_shards_partition_the_samples_of_each_epoch(runs):
    (all_samples,), (rank0_samples, rank1_samples) = (
        read_sample_logs(runs[0], "one"),
        read_sample_logs(runs[0], "two"),
    )
    assert sorted(rank0_samples + rank1_samples) == sorted(all_samples)
    assert len(all_samples) > 4 * 86 and len(rank1_samples) > 4 * 34
    synthetic_samples = {
        line.split(maxsplit=1)[1] for line in rank1_samples if int(line.split()[1]) >= 43
    }
    assert len(synthetic_samples) > 43  # so they were redrawn in each epoch


def test_a_run_resumes_on_another_number_of_processes(runs):
    workdir = runs[0]
    shutil.copytree(workdir / "stopped", workdir / "fewer")
    assert run_training(workdir, "fewer", 1)[0] == 0
    assert_checkpoints_close(
        workdir / "one" / LAST_CHECKPOINT_FILE, workdir / "fewer" / LAST_CHECKPOINT_FILE
    )


def test_one_process_s_error_ends_all_with_one_line(runs):
    status, output = run_training(runs[0], "broken", 2, ERROR_RANK="1")
    assert status != 0
    assert re.findall("^error: .*", output, re.M) == ["error: clip7 is unreadable"]
    assert "Connection" not in output


def test_one_process_that_runs_out_of_memory_ends_all(workdir):
    status, output = run_training(workdir, "full", 2, OOM_RANK="1")
    assert status != 0
    assert re.findall("^error: .*", output, re.M) == [
        "error: training process 1 failed: RuntimeError('out of memory')"
    ]


def list_listening_addresses(root_pid):
    """Return the addresses on which a process and its descendants listen, from Linux's /proc."""
    pids, sockets = [str(root_pid)], set()
    for pid in pids:
        with suppress(OSError):  # a loader's worker may have ended
            for children in Path("/proc", pid).glob("task/*/children"):
                pids += children.read_text().split()
        for descriptor in Path("/proc", pid).glob("fd/*"):
            with suppress(OSError):
                sockets.add(str(descriptor.readlink()))
    tables = (path.read_text().splitlines()[1:] for path in Path("/proc/net").glob("tcp*"))
    rows = [line.split() for lines in tables for line in lines]
    return {
        row[1].split(":")[0] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets
    }


def test_a_step_in_two_processes_stays_on_loopback_and_saves_on_ctrl_c(workdir):
    step = "slt step --stage 3 --folder out --processes 2 --"
    flags = f"{RECOGNITION_FLAGS} --cpu --max-update 100000 --save-dir out --save-interval 100000"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [*step.split(), *build_fairseq_command("train", flags)],
        cwd=workdir,
        env={**SUBPROCESS_ENV, "PYTHONUNBUFFERED": "1"},
        start_new_session=True,
        **pipes,
    ) as process:
        next(line for line in process.stdout if "update 6: validation" in line)
        addresses = list_listening_addresses(process.pid)
        os.killpg(process.pid, signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert addresses and addresses <= {"0100007F", "0" * 24 + "01000000"}  # 127.0.0.1 and ::1
    assert errors == "error: fairseq-train was interrupted; run the recipe again to resume\n"
    assert read_update_count(workdir / "out" / LAST_CHECKPOINT_FILE) >= 6


def test_bf16_means_our_precision_and_no_tpu(workdir):
    cfg = build_task_and_model(workdir, f"{TRANSLATION_FLAGS} --bf16")[2]
    assert (cfg.task.precision, cfg.common.bf16, cfg.common.tpu) == ("bf16", False, False)
