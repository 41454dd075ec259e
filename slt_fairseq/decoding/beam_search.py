"""A vectorised beam search that returns the same hypotheses as fairseq's."""

import logging
import math
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from fairseq import search
from fairseq.data import Dictionary
from fairseq.dataclass.configs import GenerationConfig
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor

from slt_fairseq.decoding.ensemble import compute_ensemble_log_probs
from slt_fairseq.decoding.rescoring import LexicalRescorer
from slt_fairseq.errors import SltError
from slt_fairseq.models.base import SignModel
from slt_fairseq.models.encoder import EncoderOutput
from slt_fairseq.models.settings import DecodingSettings

logger = logging.getLogger(__name__)

type TokenHypothesis = dict[str, Any]  # fairseq's format: tokens, score and positional_scores


class BeamState(NamedTuple):
    """K beams of each of B sentences, after L steps."""

    tokens: np.ndarray  # (B, K, L + 1), from the start symbol on
    totals: np.ndarray  # (B, K, L + 1): the cumulative log-probability at each token


class BeamSearch(SequenceGenerator):
    """Falls back to fairseq's search for sampling, diverse beams, constraints and so on."""

    rescorer: LexicalRescorer | None = None
    # fairseq stops once `beam_size` hypotheses have ended. That drops a likelier one with a word
    # of many pieces, as a sign dictionary's are. If false, the search waits for such a beam.
    stops_early = True

    @classmethod
    def from_settings(
        cls, models: Sequence[SignModel], dictionary: Dictionary, settings: DecodingSettings
    ) -> Self:
        """Return the search that fairseq-generate builds from the same options."""
        strategy = search.BeamSearch(dictionary)
        if (group_count := settings.diverse_beam_groups) > 0:
            strength = settings.diverse_beam_strength
            strategy = search.DiverseBeamSearch(dictionary, group_count, strength)
        elif settings.diversity_rate > -1:
            strategy = search.DiverseSiblingsSearch(dictionary, settings.diversity_rate)
        return cls(
            models,
            dictionary,
            beam_size=settings.beam,
            max_len_a=settings.max_len_a,
            max_len_b=settings.max_len_b,
            min_len=settings.min_len,
            normalize_scores=not settings.unnormalized,
            len_penalty=settings.lenpen,
            unk_penalty=settings.unkpen,
            temperature=settings.temperature,
            no_repeat_ngram_size=settings.no_repeat_ngram_size,
            search_strategy=strategy,
        )

    @torch.no_grad()
    def generate(self, models: Any, sample: dict[str, Any], **options: Any) -> Any:
        unsupported_features = self.match_source_len, self.repeat_ngram_blocker, self.lm_model
        has_options = any(value is not None for value in options.values())
        is_vectorized = (
            not (has_options or any(unsupported_features))
            and type(self.search) is search.BeamSearch
        )
        if not (is_vectorized or self.rescorer):
            return super().generate(models, sample, **options)
        net_input = sample["net_input"]
        encoded = sample.get("encoded") or self.model.forward_encoder(net_input)
        if is_vectorized:
            outputs = self._search_batch(encoded, net_input["src_lengths"])
        else:
            outputs = super().generate(models, sample, **options)
        if self.rescorer:
            self.rescorer(outputs, net_input["src_tokens"], self.model.models, encoded)
            for hypothesis in chain.from_iterable(outputs):
                penalty = self._compute_length_penalty(len(hypothesis["tokens"]))
                hypothesis["score"] = hypothesis["positional_scores"].sum() / penalty
        return [
            sorted(nbest, key=lambda hypothesis: -float(hypothesis["score"]))[: self.beam_size]
            for nbest in outputs
        ]

    def compute_max_lengths(self, lengths: Tensor) -> np.ndarray:
        """Return the (B,) maximum token counts before EOS, for inputs of these `lengths`."""
        return (self.max_len_a * lengths.cpu().numpy() + self.max_len_b).astype(np.int64)

    def log_truncated_outputs(self, outputs: list[list[TokenHypothesis]], lengths: Tensor) -> None:
        """Warn if best hypotheses reached the length limit, for inputs of the (B,) `lengths`."""
        token_counts = [len(nbest[0]["tokens"]) for nbest in outputs]
        if count := (self.compute_max_lengths(lengths) < token_counts).sum():
            logger.warning(
                f"{count} of {len(outputs)} outputs in a batch were cut off at the length limit"
            )

    def _compute_length_penalty(self, token_count: int) -> float:
        return token_count**self.len_penalty if self.normalize_scores else 1

    def _search_batch(
        self, encoded: list[EncoderOutput], lengths: Tensor
    ) -> list[list[TokenHypothesis]]:
        decoders = [model.decoder for model in self.model.models]
        caches = [
            decoder.create_cache(encoder_output)
            for decoder, encoder_output in zip(decoders, encoded, strict=True)
        ]
        max_lengths = self.compute_max_lengths(lengths)
        if self.min_len > max_lengths.min():
            raise SltError(
                f"--min-len {self.min_len} is above the length limit, {max_lengths.min()}"
            )

        outputs: list[list[TokenHypothesis]] = [[] for _ in max_lengths]
        active = np.arange(len(max_lengths))  # the sentences that are still searched
        is_finished = np.zeros(len(active), bool)
        beams = BeamState(
            np.full((len(active), 1, 1), self.eos), np.zeros((len(active), 1, 1), "f")
        )
        for step in range(max_lengths.max() + 1):
            last_tokens = torch.from_numpy(beams.tokens[..., -1].ravel()).to(lengths.device)
            logits = [
                decoder.decode_step(last_tokens, cache)
                for decoder, cache in zip(decoders, caches, strict=True)
            ]
            totals, parents, tokens = self._select_candidates(
                logits, beams, max_lengths[active] == step
            )

            is_eos = tokens == self.eos
            for row, rank in np.argwhere((is_eos & (totals > -math.inf))[:, : self.beam_size]):
                nbest = outputs[active[row]]
                is_full = self.stops_early and len(nbest) == self.beam_size
                if not (is_full or is_finished[active[row]]):
                    nbest.append(
                        self._finalize_hypothesis(beams, row, parents[row, rank], totals[row, rank])
                    )
            best_totals = np.where(is_eos, -math.inf, totals).max(1)
            is_finished[active] |= [
                self._is_complete(outputs[sentence], total)
                for sentence, total in zip(active, best_totals, strict=True)
            ]
            rows = _select_active_rows(~is_finished[active] & (max_lengths[active] > step))[:, None]
            if not len(rows):
                break

            # At most one candidate per beam is EOS, so this many unfinished ones remain.
            previous_width = beams.tokens.shape[1]
            width = min(self.beam_size, is_eos.shape[1] - previous_width)
            best = rows, np.argsort(is_eos[rows[:, 0]], kind="stable")[:, :width]
            active, parents = active[rows[:, 0]], parents[best]
            beams = BeamState(
                np.dstack([beams.tokens[rows, parents], tokens[best]]),
                np.dstack([beams.totals[rows, parents], totals[best]]),
            )
            for cache in caches:
                cache.reorder_beams(torch.from_numpy((rows * previous_width + parents).ravel()))
        return outputs

    def _is_complete(self, nbest: list[TokenHypothesis], best_unfinished_total: float) -> bool:
        if self.stops_early or len(nbest) < self.beam_size:
            return len(nbest) >= self.beam_size
        totals = sorted(float(hypothesis["positional_scores"].sum()) for hypothesis in nbest)
        return totals[-self.beam_size] >= best_unfinished_total

    def _select_candidates(
        self, logits: list[Tensor], beams: BeamState, at_limit: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the totals, parent beams and tokens of the best candidates: each (B, 2 * beam).

        `logits` holds each model's (B * K, symbols).
        """
        sentence_count, width, step_count = beams.tokens.shape
        scaled = logits if self.temperature == 1 else [each / self.temperature for each in logits]
        scores = compute_ensemble_log_probs(scaled).view(sentence_count, width, -1)
        scores[..., self.pad] = -math.inf
        scores[..., self.unk] -= self.unk_penalty
        if step_count <= self.min_len:
            scores[..., self.eos] = -math.inf
        if at_limit.any():
            rows = np.flatnonzero(at_limit)
            scores[rows, :, : self.eos] = scores[rows, :, self.eos + 1 :] = -math.inf
        scores += torch.from_numpy(beams.totals[..., -1:]).to(scores.device)
        totals, flat_indices = scores.flatten(1).topk(min(2 * self.beam_size, scores[0].numel()))
        best_totals = totals.cpu().numpy()
        if np.isnan(best_totals).any():
            raise SltError("the model's output is NaN; its training has diverged")
        return best_totals, *np.divmod(flat_indices.cpu().numpy(), scores.size(2))

    def _finalize_hypothesis(
        self, beams: BeamState, row: int, beam: int, total: float
    ) -> TokenHypothesis:
        tokens = np.array([*beams.tokens[row, beam, 1:].tolist(), self.eos])
        totals = np.array([*beams.totals[row, beam].tolist(), total], np.float32)
        return {
            "tokens": torch.from_numpy(tokens),
            "score": torch.tensor(total / self._compute_length_penalty(len(tokens))),
            "positional_scores": torch.from_numpy(totals[1:] - totals[:-1]),
            "alignment": torch.empty(0),
            "attention": torch.empty(0),
        }


def set_default_max_length(generator: SequenceGenerator, max_output_tokens: int) -> None:
    """Replace fairseq's default length limit, unless --max-len-a or --max-len-b was changed."""
    limit = getattr(generator, "max_len_a", None), getattr(generator, "max_len_b", None)
    if limit == (GenerationConfig.max_len_a, GenerationConfig.max_len_b):
        generator.max_len_b = max_output_tokens


def _select_active_rows(unfinished: np.ndarray) -> np.ndarray:
    """Return the rows to keep, ordered so that as few as possible change their index.

    Some finished rows stay to round up the count, since CPU kernels are compiled per shape.
    """
    active_count, is_kept = int(unfinished.sum()), unfinished.copy()
    is_kept[
        np.flatnonzero(~is_kept)[: -active_count % 2 ** max(active_count.bit_length() - 3, 0)]
    ] = True
    order = np.arange(is_kept.sum())
    order[~is_kept[: len(order)]] = len(order) + np.flatnonzero(is_kept[len(order) :])
    return order
