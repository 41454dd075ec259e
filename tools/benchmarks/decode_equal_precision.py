"""Beam search in float32, against fairseq's."""

from pathlib import Path

from benchmarks._decoding import compare_decoding
from slt_fairseq.errors import SltError


def run(scratch_directory: Path) -> float:
    ratio, mismatch_count, _ = compare_decoding(scratch_directory, "fp32")
    if mismatch_count:
        raise SltError("the two searches found different sentences")
    return ratio
