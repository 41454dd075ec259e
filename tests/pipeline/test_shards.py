"""Sharded commands match unsharded ones; `slt step` runs, reuses and terminates shards."""

import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from slt_fairseq.cli.main import main
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.inference import backtranslation, embedding, loading
from slt_fairseq.text.table import read_table, write_table
from tests.footage import write_frames
from tests.helpers import (
    RECOGNITION_FLAGS,
    REPOSITORY_ROOT,
    SUBPROCESS_ENV,
    TRANSLATION_FLAGS,
    build_fairseq_command,
    build_task_and_model,
    get_error_line,
    run_command,
    run_slt,
    write_workdir,
)


def run_slt_in_shards(shard_count, *arguments):
    for index in range(shard_count):
        run_slt(*arguments, "--num-shards", shard_count, "--shard-id", index)


def read_directory_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def save_untrained_checkpoint(directory, flags, name):
    from fairseq.trainer import Trainer

    task, model, cfg = build_task_and_model(directory, flags)
    trainer = Trainer(cfg, task, model, task.build_criterion(cfg.criterion))
    trainer.consolidate_optimizer()
    iterator_state = {"epoch": 1, "iterations_in_epoch": 0}
    trainer.save_checkpoint(str(directory / name), {"train_iterator": iterator_state})


@pytest.fixture(scope="module")
def checkpoint_workdir(tmp_path_factory):
    directory = write_workdir(tmp_path_factory.mktemp("shards"))
    save_untrained_checkpoint(directory, RECOGNITION_FLAGS, "recognizer.pt")
    save_untrained_checkpoint(directory, f"{RECOGNITION_FLAGS} --embed-dim 16", "other.pt")
    save_untrained_checkpoint(directory, f"{TRANSLATION_FLAGS} --task slt_glossing", "glosser.pt")
    return directory


@pytest.fixture
def copied_workdir(checkpoint_workdir, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(checkpoint_workdir, tmp_path / "copy"))


def test_sharded_extraction_equals_unsharded_extraction(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), []
    for index, split in enumerate(["train", "train", "train", "dev", "test"]):
        write_frames(Path(f"clip{index}"), rng.integers(0, 255, (3, 32, 32, 3), np.uint8))
        rows.append([split, f"sentence {index}", f"clip{index}"])
    write_table(Path("corpus.tsv"), ["split", "text", "media"], rows)
    run_slt(
        "prepare", "--corpus", "corpus.tsv", "--lang", "en", "--feats", "rgb", "--output", "data"
    )
    arguments = ["features", "data", "--frame-size", 32]
    run_slt(*arguments)
    unsharded_files = read_directory_files("dump/rgb")
    shutil.rmtree("dump")
    run_slt_in_shards(2, *arguments)
    assert not list(Path("dump/rgb").glob("*.h5"))
    run_slt(*arguments)
    assert "5 of 5 clips are done already" in capsys.readouterr().out
    assert read_directory_files("dump/rgb") == unsharded_files


def test_sharded_embedding_equals_unsharded_embedding(copied_workdir, monkeypatch):
    monkeypatch.setattr(loading, "DEFAULT_BATCH_ROWS", 300)  # 5 batches of train, and 2 of dev
    arguments = ["embed", "data", "--path", "recognizer.pt", "--cpu", "--output"]
    run_slt(*arguments, "whole")
    run_slt_in_shards(3, *arguments, "joined")
    assert sum(len(FeatureStore(path).ids) for path in Path("joined").rglob("*.h5")) == 67
    shutil.copytree("joined", "stale")
    shutil.copytree("joined", "incomplete")
    with monkeypatch.context() as patch:
        patch.delattr(embedding, "_write_split_embeddings")
        run_slt(*arguments, "joined")
    assert read_directory_files("joined") == read_directory_files("whole")

    next(Path("incomplete").rglob("0of3.h5")).unlink()
    run_slt(*arguments, "incomplete")
    assert read_directory_files("incomplete") == read_directory_files("whole")
    run_slt(*arguments, "stale", "--path", "other.pt")
    assert FeatureStore(Path("stale/train.h5")).rows.shape[1] == 16


def test_sharded_back_translation_equals_unsharded_back_translation(
    copied_workdir, monkeypatch, capsys
):
    monkeypatch.setattr(backtranslation, "SENTENCES_PER_SHARD", 20)
    texts = [row["text"] for row in read_table(Path("pairs.tsv"), ["text"])]
    Path("text.txt").write_text("\n".join(texts))
    run_slt("select", "data", "--monolingual", "text.txt", "--output", "selected")
    arguments = [
        "backtranslate",
        "data",
        "--path",
        "glosser.pt",
        "--sentences",
        "selected",
        "--output",
    ]
    run_slt(*arguments, "whole/glossed.tsv")
    capsys.readouterr()
    run_slt_in_shards(2, *arguments, "joined/glossed.tsv")
    assert capsys.readouterr().out == "glossed 33 sentences\nglossed 20 sentences\n"
    monkeypatch.delattr(backtranslation, "generate_glosses")
    run_slt(*arguments, "joined/glossed.tsv")
    assert read_directory_files("joined") == read_directory_files("whole")


def test_decoding_with_more_shards_than_batches(copied_workdir, monkeypatch):
    from fairseq_cli import generate

    flags = "--task slt_recognition --path recognizer.pt --batch-size 8 --cpu --results-path"
    monkeypatch.setattr("sys.argv", build_fairseq_command("generate", f"{flags} whole"))
    generate.cli_main()
    step_prefix = "slt step --stage 11 --folder joined --outputs generate-test.txt --shards 3 --"
    run_command([*step_prefix.split(), *build_fairseq_command("generate", f"{flags} joined")])

    def read_hypothesis_lines(directory):
        lines = Path(directory, "generate-test.txt").read_text().splitlines()
        return sorted(line for line in lines if line.startswith(("H-", "D-")))

    assert (
        read_hypothesis_lines("joined") == read_hypothesis_lines("whole")
        and len(read_hypothesis_lines("whole")) == 2 * 13
    )
    assert sorted(read_directory_files("joined")) == ["generate-test.txt", "log.txt", "step.json"]


@pytest.mark.parametrize("flags", ["--shard-id 0", "--num-shards 2", "--num-shards 2 --shard-id 2"])
def test_invalid_shard_flags_are_rejected(copied_workdir, capsys, flags):
    assert main(["features", "data", *flags.split()]) == 1
    assert "a --shard-id from 0 to N - 1" in capsys.readouterr().err


# Logs each run to ./runs. Shard N fails if ./failN exists, and hangs if ./hangN exists. Only the
# unsharded command writes the output.
SHARD_SCRIPT = """
import os, sys, time
shard = sys.argv[-1].removeprefix("--shard-id=")
print(shard, file=open("runs", "a"), flush=True)
if os.path.exists(f"fail{shard}"):
    sys.exit("error: it broke")
time.sleep(600 * os.path.exists(f"hang{shard}"))
if shard == "whole":
    open("out/result", "w")
"""


def build_step_command(shard_count):
    arguments = (
        f"slt step --stage 2 --folder out --file in --outputs result --shards {shard_count} --"
    )
    return [*arguments.split(), sys.executable, "-c", SHARD_SCRIPT, "whole"]


def pop_executed_shards():
    shard_ids = sorted(Path("runs").read_text().split())
    Path("runs").write_text("")
    return shard_ids


@pytest.fixture
def minimal_workdir(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").write_text("1")
    Path("runs").touch()


def test_a_failed_shard_fails_the_step_and_only_it_runs_again(minimal_workdir):
    Path("fail1").touch()
    message, _, log_path = get_error_line(run_command(build_step_command(3), ok=False)).partition(
        "; see "
    )
    assert message == "error: shard 2 of 3: it broke" and "it broke\n" in Path(log_path).read_text()
    assert pop_executed_shards() == ["0", "1", "2"]
    Path("fail1").unlink()
    assert "2 of 3 shards are done already" in run_command(build_step_command(3)).stdout
    assert pop_executed_shards() == ["1", "whole"]
    assert (
        "up to date" in run_command(build_step_command(2)).stdout
        and not Path("out/shards").exists()
    )


@pytest.mark.parametrize(("content", "shard_count"), [("2", 3), ("1", 2)])
def test_shards_are_not_reused_after_the_input_or_shard_count_changes(
    minimal_workdir, content, shard_count
):
    Path("fail2").touch()
    run_command(build_step_command(3), ok=False)
    Path("fail2").unlink()
    Path("in").write_text(content)
    pop_executed_shards()
    run_command(build_step_command(shard_count))
    assert pop_executed_shards() == [*map(str, range(shard_count)), "whole"]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_terminates_every_shard(minimal_workdir, signal_number):
    Path("hang0").touch()
    Path("hang1").touch()
    with subprocess.Popen(
        build_step_command(2), env=SUBPROCESS_ENV, stderr=subprocess.PIPE, text=True
    ) as process:
        while len(Path("runs").read_text().split()) < 2 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal_number)
        assert "was interrupted" in process.communicate(timeout=60)[1]
    assert pop_executed_shards() == ["0", "1"] and not list(Path("out").rglob("done"))


@pytest.mark.parametrize(
    ("cmd_content", "options", "cause"),
    [
        ("\ufeffcmd_backend=sge\r\n", "", "cmd_backend in cmd.sh is 'sge'; choose from: local"),
        ("gpu_partiton=a", "", "sets gpu_partiton, which is no setting"),
        ("", "--num_nodes 2", "--num_nodes needs cmd_backend=slurm"),
        ("", "--cpu_procs 2", "add --ngpu 0"),
        ("", "--inference_nj 0", "--inference_nj is '0'"),
    ],
)
def test_invalid_cluster_settings_are_rejected(minimal_workdir, cmd_content, options, cause):
    Path("cmd.sh").write_text(cmd_content)
    script = f'recipe=$PWD; source "$0" --corpus in --lang en --feats imported {options}'
    assert cause in get_error_line(
        run_command(["bash", "-c", script, REPOSITORY_ROOT / "recipes/run.sh"], ok=False)
    )
