"""Selects the dtype of a model's matrix products."""

from functools import cache

import torch

PRECISIONS = ("auto", "fp32", "bf16")
# The widths from which `auto` is bfloat16. In narrower models, the conversions cost about as
# much time as the faster products save.
MIN_BF16_TRAINING_WIDTH, MIN_BF16_DECODING_WIDTH = 256, 512


def select_matmul_dtype(precision: str, weight: torch.Tensor, is_wide: bool) -> torch.dtype:
    """Return the dtype for a model with this `weight`. Under --fp16 it is the weight's own."""
    is_bf16_faster = _has_bfloat16(weight.device.type) and is_wide
    if weight.dtype == torch.float32 and (
        precision == "bf16" or (precision == "auto" and is_bf16_faster)
    ):
        return torch.bfloat16
    return weight.dtype


@cache
def _has_bfloat16(device_type: str) -> bool:
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()
