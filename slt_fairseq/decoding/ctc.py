"""CTC decoding, behind the interface of fairseq's generators."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from slt_fairseq.decoding.ctc_beam_search import run_prefix_beam_search
from slt_fairseq.decoding.ensemble import compute_ensemble_log_probs
from slt_fairseq.errors import SltError
from slt_fairseq.text.vocabulary import BLANK, EOS, PAD, UNK


def compute_ctc_log_probs(
    models: Sequence[torch.nn.Module], net_input: dict[str, torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the log of the ensemble's mean distribution, (B, T, V), and the (B,) lengths."""
    outputs = [model(**net_input) for model in models]
    if len({output.logits.shape for output in outputs}) > 1:
        raise SltError("recognisers in an ensemble must have the same --downsample")
    log_probs = compute_ensemble_log_probs([output.logits for output in outputs])
    if log_probs.isnan().any():
        raise SltError("the recogniser's output is NaN; its training has diverged")
    return log_probs, outputs[0].lengths


class CtcGenerator:
    """Prefix beam search, or with a beam of 1 the best class at each step."""

    eos = EOS

    def __init__(self, beam_size: int = 1) -> None:
        self.beam_size = beam_size

    @torch.no_grad()
    def generate(
        self, models: Sequence[torch.nn.Module], sample: dict[str, Any], **_: Any
    ) -> list[list[dict[str, Any]]]:
        log_probs, lengths = compute_ctc_log_probs(models, sample["net_input"])
        log_probs[..., [PAD, EOS, UNK]] = -math.inf
        clips = zip(log_probs.cpu().numpy(), lengths.tolist(), strict=True)
        return [self.decode(steps[:length]) for steps, length in clips]

    def decode(self, log_probs: np.ndarray) -> list[dict[str, Any]]:
        """Return the hypotheses for one clip's (T, V) `log_probs`, best first."""
        if self.beam_size == 1:
            path = log_probs.argmax(1)
            starts = _find_gloss_start_steps(path, BLANK)
            return [_build_hypothesis(path[starts], log_probs.max(1).sum(), log_probs[starts])]
        from slt_fairseq.signs.alignment import find_best_path  # loads Numba

        hypotheses = []
        for glosses, score in run_prefix_beam_search(log_probs, self.beam_size):
            starts = (
                _find_gloss_start_steps(find_best_path(log_probs, glosses, blanks=True), -1)
                if glosses
                else []
            )
            hypotheses.append(
                _build_hypothesis(np.array(glosses, np.int64), score, log_probs[starts])
            )
        return hypotheses


def _find_gloss_start_steps(path: np.ndarray, blank: int) -> list[int]:
    """Return the steps of a (T,) `path` at which a gloss begins."""
    return np.flatnonzero((path != blank) & (np.diff(path, prepend=blank) != 0)).tolist()


def _build_hypothesis(
    glosses: np.ndarray, score: float, start_log_probs: np.ndarray
) -> dict[str, Any]:
    """Return fairseq's format. `start_log_probs` is (U, V): at the start of each of U glosses."""
    return {
        "tokens": torch.tensor([*glosses.tolist(), EOS]),
        "score": torch.tensor(score),
        "positional_scores": torch.from_numpy(start_log_probs[np.arange(len(glosses)), glosses]),
        "alignment": None,
        "attention": None,
    }
