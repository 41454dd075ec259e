"""Combines the outputs of an ensemble's models."""

import math
from collections.abc import Sequence

import torch


def compute_ensemble_log_probs(logits: Sequence[torch.Tensor]) -> torch.Tensor:
    """Return the log of the mean probabilities of each model's (..., symbols) logits."""
    first, *others = (each.log_softmax(-1, dtype=torch.float32) for each in logits)
    return torch.stack([first, *others]).logsumexp(0) - math.log(len(logits)) if others else first
