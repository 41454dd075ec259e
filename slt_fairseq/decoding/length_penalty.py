"""The length penalty of GNMT (Wu et al. 2016), which SignJoey and SignBT use."""

from typing import Any


def rank_by_gnmt_penalty(nbest: list[dict[str, Any]], alpha: float) -> list[dict[str, Any]]:
    """Rescore one sentence's finished hypotheses, and return them best first.

    fairseq's beam search uses its own penalty only to sort finished hypotheses, so this equals a
    search with the GNMT penalty. The length includes EOS.
    """
    for hypothesis in nbest:
        log_probs = hypothesis["positional_scores"]
        hypothesis["score"] = log_probs.sum() / ((5 + len(log_probs)) / 6) ** alpha
    return sorted(nbest, key=lambda hypothesis: -float(hypothesis["score"]))
