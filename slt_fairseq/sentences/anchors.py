"""Selects the training pairs for a prompt: a fixed context, and anchors that cover the rest."""

import heapq
import random
from collections.abc import Sequence

from slt_fairseq.sentences.pairs import GlossTextPair


class AnchorSampler:
    """Samples the least used of `pairs`. A pair in the context starts with one use."""

    def __init__(self, pairs: Sequence[GlossTextPair], context_size: int, seed: int) -> None:
        self._draw_tiebreaker = random.Random(seed).random  # stable across Python versions
        shuffled = sorted(pairs, key=lambda _: self._draw_tiebreaker())
        self.context = shuffled[:context_size]
        self._heap = [
            (int(index < context_size), self._draw_tiebreaker(), pair)
            for index, pair in enumerate(shuffled)
        ]
        heapq.heapify(self._heap)

    def sample_pairs(self, count: int) -> list[GlossTextPair]:
        entries = [heapq.heappop(self._heap) for _ in range(count)]
        for use_count, _, pair in entries:
            heapq.heappush(self._heap, (use_count + 1, self._draw_tiebreaker(), pair))
        return [pair for *_, pair in entries]
