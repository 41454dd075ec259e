"""Lexical rescoring: penalises a hypothesis for the glosses that its words do not predict.

A decoder trained on little data prefers fluent, frequent sentences, and omits signs. The glosses
are the model's input, or the posteriors of its CTC output.
"""

from collections.abc import Sequence
from typing import Any

import torch

from slt_fairseq.decoding.word_translation_model import WordTranslationModel
from slt_fairseq.models.encoder import EncoderOutput
from slt_fairseq.models.transformer import SignTransformer


class LexicalRescorer:
    def __init__(
        self, word_model: WordTranslationModel, weight: float, reads_glosses: bool
    ) -> None:
        self._word_model, self._weight, self._reads_glosses = word_model, weight, reads_glosses

    def __call__(
        self,
        outputs: list[list[dict[str, Any]]],
        src_tokens: torch.Tensor,
        models: Sequence[SignTransformer],
        encoded: Sequence[EncoderOutput],
    ) -> None:
        """Lower each hypothesis's EOS score by its weighted gap to the best gloss likelihood.

        `src_tokens` is the (B, T) input if that is glosses, and `encoded` each model's encoder
        output. The caller then recomputes each `score`, and sorts.
        """
        for row, nbest in enumerate(outputs):
            sentences = [hypothesis["tokens"].cpu().numpy() for hypothesis in nbest]
            # (glosses, hypotheses)
            lifts = torch.from_numpy(self._word_model.compute_lifts(sentences)).T
            if self._reads_glosses:
                log_likelihoods = lifts[src_tokens[row].cpu()].log().sum(0)
            else:
                posteriors = (
                    _compute_gloss_posteriors(model, output, row)
                    for model, output in zip(models, encoded, strict=True)
                )
                log_likelihoods = torch.stack(
                    [(steps @ lifts).log().sum(0) for steps in posteriors]
                ).mean(0)
            for hypothesis, penalty in zip(
                nbest, self._weight * (log_likelihoods.max() - log_likelihoods), strict=True
            ):
                hypothesis["positional_scores"][-1] -= penalty.item()


def _compute_gloss_posteriors(
    model: SignTransformer, encoded: EncoderOutput, row: int
) -> torch.Tensor:
    """Return the (steps, glosses) CTC posteriors of the clip at `row`."""
    logits = model.gloss_output(encoded.states[row, : encoded.lengths[row]])
    return logits.softmax(-1, dtype=torch.float32).cpu()
