"""What a recipe's training and decoding show while they run: progress, and TensorBoard's events."""

import os
import pty
import re
import struct
import sys

import pytest
from tensorboardX.proto.event_pb2 import Event

from slt_fairseq.progress import TERMINAL_FD_VARIABLE
from tests.helpers import (
    SUBPROCESS_ENV,
    TRANSLATION_FLAGS,
    build_fairseq_command,
    run_command,
    write_workdir,
)

TRAINING_FLAGS = (
    f"{TRANSLATION_FLAGS} --tensorboard-logdir events --log-interval 2 "
    "--validate-interval-updates 3 --num-workers 0"
)


def run_as_step(directory, command, flags):
    """Run a command as a recipe step that prints progress after every item. Return its stdout."""
    program = (
        f"from fairseq_cli.{command} import cli_main; from slt_fairseq import plugin, progress; "
        "progress.LOG_INTERVAL_SECONDS = 0; cli_main()"
    )
    arguments = [sys.executable, "-c", program, *build_fairseq_command(command, flags)[1:]]
    return run_command(
        ["slt", "step", "--stage", 9, "--folder", command, "--", *arguments], directory
    ).stdout


@pytest.fixture(scope="module")
def training_outputs(tmp_path_factory):
    """The workdir, and the output of three updates as a step and of three more on a terminal."""
    directory = write_workdir(tmp_path_factory.mktemp("progress"))
    lines = run_as_step(directory, "train", f"{TRAINING_FLAGS} --max-update 3")
    controller_fd, terminal_fd = pty.openpty()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SUBPROCESS_ENV, TERMINAL_FD_VARIABLE, str(terminal_fd))
        run_command(
            build_fairseq_command("train", f"{TRAINING_FLAGS} --max-update 6"),
            directory,
            pass_fds=[terminal_fd],
        )
    os.set_blocking(controller_fd, False)
    bars = os.read(controller_fd, 10_000).decode()
    os.close(controller_fd), os.close(terminal_fd)
    return directory, lines, bars


def read_scalars(directory, tag):
    """Return `tag`'s values by update. A record is a length, checksum, event and checksum."""
    values = {}
    for path in sorted(directory.iterdir()):
        content = path.read_bytes()
        while content:
            (length,) = struct.unpack_from("<Q", content)
            event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
            values.update(
                (event.step, value.simple_value)
                for value in event.summary.value
                if value.tag == tag
            )
    return values


def test_tensorboard_gets_losses_and_scores_across_a_resume(training_outputs):
    events = training_outputs[0] / "events"
    assert list(read_scalars(events / "train_inner", "loss")) == [2, 4, 6]
    assert (
        list(read_scalars(events / "dev", "bleu"))
        == list(read_scalars(events / "dev", "wer"))
        == [3, 6]
    )
    logged = re.search(
        r"\| dev \|.* loss ([\d.]+)", (training_outputs[0] / "train/log.txt").read_text()
    )
    assert read_scalars(events / "dev", "loss")[3] == pytest.approx(float(logged[1]))


def test_training_shows_lines_or_a_bar(training_outputs):
    _, lines, bars = training_outputs
    assert re.findall(r"^    training: (\d) of 3 updates, \S+ left$", lines, re.M) == ["1", "2"]
    assert re.search(r"resumed training: .* 0/3 ", bars) and bars.endswith(" \r")


def test_decoding_shows_lines(training_outputs):
    flags = "--task slt_translation --path checkpoints/checkpoint_last.pt --batch-size 8 --beam 1"
    assert "    decoding: 1 of 2 steps, " in run_as_step(training_outputs[0], "generate", flags)
