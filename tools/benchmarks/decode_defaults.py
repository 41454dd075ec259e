"""Beam search at our default precision, against fairseq's in float32."""

from pathlib import Path

from benchmarks._decoding import compare_decoding
from slt_fairseq.errors import SltError


def run(scratch_directory: Path) -> float:
    ratio, _, bleu_difference = compare_decoding(scratch_directory, "auto")
    if abs(bleu_difference) > 0.1:
        raise SltError(f"the default precision changed BLEU-4 by {bleu_difference:.2f}")
    return ratio
