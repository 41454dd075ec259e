"""Training at our defaults, against the faster of fairseq under autocast and with --bf16."""

from pathlib import Path

from benchmarks._training import compute_speed_ratio


def run(scratch_directory: Path) -> float:
    return compute_speed_ratio(scratch_directory, "--autocast", "--bf16")
