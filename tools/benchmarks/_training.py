"""Updates through fairseq-train, with our plugin and with fairseq's own parts.

Width 512, 3 + 3 layers, 32 clips an update, every frame a step of the encoder. A GPU is used if
there is one.
"""

import json
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch

import slt_fairseq
from benchmarks._phoenix import BIN_DIRECTORY, prepare_corpus
from slt_fairseq.errors import SltError

BATCH_SIZE = 32
LOG_INTERVAL = 100 if torch.cuda.is_available() else 4  # updates between log lines
INTERVAL_COUNT = 5  # the first is not timed
COMMON_FLAGS = (
    f"--batch-size {BATCH_SIZE} --required-batch-size-multiple 1 --lr 1e-4 --clip-norm 1 "
    "--label-smoothing 0.1 --disable-validation --valid-subset dev --no-save --log-format json "
    f"--log-interval {LOG_INTERVAL} --max-update {LOG_INTERVAL * INTERVAL_COUNT} "
    "--distributed-world-size 1"
)
SLT_FLAGS = "--task slt_translation --arch slt_transformer --criterion slt_cross_entropy"
SLT_FLAGS += " --optimizer slt_adamw"
STOCK_FLAGS = "--task stock --arch stock --criterion label_smoothed_cross_entropy --optimizer adam"
USER_DIR = Path(slt_fairseq.__file__).parent


class TrainingSpeed(NamedTuple):
    rate: float  # sentences a second
    batches: list[tuple[str, str]]  # mean clips and target tokens, per interval


def compute_speed_ratio(scratch_directory: Path, *baseline_flags: str) -> float:
    """Return our speed divided by fairseq's best over `baseline_flags`."""
    data = prepare_corpus(scratch_directory)
    slt_speed = measure_speed(data, USER_DIR, SLT_FLAGS)
    baseline_speeds = [
        measure_speed(data, Path(__file__).with_name("_stock"), f"{STOCK_FLAGS} {entry}")
        for entry in baseline_flags
    ]
    if any(entry.batches != slt_speed.batches for entry in baseline_speeds):
        raise SltError("the two trainers saw different batches")
    names = ["slt_fairseq", *(f"fairseq {flags}" for flags in baseline_flags)]
    for name, entry in zip(names, [slt_speed, *baseline_speeds], strict=True):
        print(f"  {name.strip()}: {entry.rate:.1f} sentences/s")
    return slt_speed.rate / max(entry.rate for entry in baseline_speeds)


@cache
def measure_speed(data: Path, user_dir: Path, flags: str) -> TrainingSpeed:
    command = [
        BIN_DIRECTORY / "fairseq-train",
        data,
        "--user-dir",
        user_dir,
        *f"{COMMON_FLAGS} {flags}".split(),
    ]
    times, logs, line = [], [], ""
    with subprocess.Popen(
        command, cwd=data.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout:
            if "train_inner" in line:
                times.append(time.perf_counter())
                logs.append(json.loads(line[line.index("{") :]))
    if process.returncode:
        raise SltError(f"fairseq-train {flags} failed: {line}")
    rate = (len(times) - 1) * LOG_INTERVAL * BATCH_SIZE / (times[-1] - times[0])
    return TrainingSpeed(rate, [(log["bsz"], log["wpb"]) for log in logs])
