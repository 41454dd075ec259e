"""Training at our defaults, against fairseq at its own."""

from pathlib import Path

from benchmarks._phoenix import prepare_corpus
from benchmarks._training import SLT_FLAGS, USER_DIR, compute_speed_ratio, measure_speed


def run(scratch_directory: Path) -> float:
    fp32_speed = measure_speed(
        prepare_corpus(scratch_directory), USER_DIR, f"{SLT_FLAGS} --precision fp32"
    )
    print(f"  slt_fairseq --precision fp32: {fp32_speed.rate:.1f} sentences/s")
    return compute_speed_ratio(scratch_directory, "")
