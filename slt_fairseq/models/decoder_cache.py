"""The decoder's key-value cache for beam search."""

import torch
from torch import Tensor

from slt_fairseq.models.layers import KeysValues


class DecoderCache:
    """The keys and values of B sentences, which all beams of a sentence share.

    Each step appends those of every beam, and a mask selects each beam's ancestors. So reordering
    the beams copies rows of that mask, and no keys or values.
    """

    def __init__(self, sources: list[KeysValues], source_mask: Tensor) -> None:
        self.sources = [(keys.contiguous(), values.contiguous()) for keys, values in sources]
        self.source_mask = source_mask.clone()  # (B, 1, 1, T)
        self.past: list[KeysValues | None] = [None] * len(sources)
        self.step_count = 0
        self._ancestors: Tensor | None = None  # (B, 1, beams, past keys)

    @property
    def sentence_count(self) -> int:
        return len(self.source_mask)

    def begin_step(self, beam_count: int) -> Tensor:
        """Start a step, and return its (B, 1, beams, past keys + beams) self-attention mask."""
        identity = torch.eye(beam_count, dtype=torch.bool, device=self.source_mask.device)
        identity = identity.expand(self.sentence_count, 1, beam_count, beam_count)
        self._ancestors = (
            identity if self._ancestors is None else torch.cat([self._ancestors, identity], 3)
        )
        self.step_count += 1
        return self._ancestors

    def reorder_beams(self, parents: Tensor) -> None:
        """Reorder by `parents`, (N,) on the CPU: each new beam's index among the previous beams.

        A sentence's beams are consecutive. A sentence without beams has finished. Only sentences
        whose index changes are copied.
        """
        assert self._ancestors is not None
        device, (_, _, beam_count, key_count) = self.source_mask.device, self._ancestors.shape
        active_sentences = torch.unique_consecutive(parents // beam_count)
        rows = self._ancestors.reshape(-1, key_count).index_select(0, parents.to(device))
        self._ancestors = rows.view(len(active_sentences), 1, -1, key_count)
        if len(active_sentences) == self.sentence_count:
            return
        target_indices = (active_sentences != torch.arange(len(active_sentences))).nonzero()[:, 0]
        target_indices, source_indices = (
            target_indices.to(device),
            active_sentences[target_indices].to(device),
        )

        def compact_rows(tensor: Tensor) -> Tensor:
            return tensor.index_copy_(0, target_indices, tensor.index_select(0, source_indices))[
                : len(active_sentences)
            ]

        self.source_mask = compact_rows(self.source_mask)
        self.sources = [(compact_rows(keys), compact_rows(values)) for keys, values in self.sources]
        self.past = [past and (compact_rows(past[0]), compact_rows(past[1])) for past in self.past]
