"""Synthetic samples for each epoch: which pairs are used, and their spans."""

from collections.abc import Callable, Sequence

import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.features.spans import SpanLists
from slt_fairseq.features.store import Store
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.signs.assembler import Assembler
from slt_fairseq.signs.bank import SignBank
from slt_fairseq.signs.boundary_distance import BoundaryFrames

_ORDER_STREAM_ID, _SPAN_STREAM_ID = 1, 2  # independent random streams

# Maps pair indices to their spans in the training store.
SpanSampler = Callable[[np.ndarray, np.random.Generator], SpanLists]


class SyntheticSource:
    """Samples depend only on (seed, epoch), so workers, ranks and resumed runs all agree."""

    def __init__(self, pairs: Sequence[GlossTextPair], span_sampler: SpanSampler) -> None:
        self.pairs, self._sample_spans = pairs, span_sampler

    def sample_epoch(self, count: int, seed: int, epoch: int) -> tuple[np.ndarray, SpanLists]:
        """Return the indices in `pairs` and the spans of `count` > 0 samples.

        Epochs iterate over a shuffled pool, so each pair is used once before any is used again.
        """
        pair_count = len(self.pairs)
        start = (epoch - 1) * count
        passes = range(start // pair_count, (start + count - 1) // pair_count + 1)
        permutations = [
            np.random.default_rng([seed, _ORDER_STREAM_ID, pass_index]).permutation(pair_count)
            for pass_index in passes
        ]
        pair_indices = np.concatenate(permutations)[start % pair_count :][:count]
        return pair_indices, self._sample_spans(
            pair_indices, np.random.default_rng([seed, _SPAN_STREAM_ID, epoch])
        )


class BankSpanSampler:
    """Samples each pair's spans from the sign bank."""

    def __init__(
        self, pairs: Sequence[GlossTextPair], bank: SignBank, draw: str, store: Store
    ) -> None:
        self._assembler = Assembler(bank, (pair.gloss for pair in pairs), draw)
        self._store_indices = store.get_clip_indices(list(bank.clips), "the bank").astype(np.int32)
        frame_counts = store.n_frames[self._store_indices[bank.spans[:, 0]]]
        for index in np.flatnonzero(bank.spans[:, 2] > frame_counts):
            clip_index, _, end = bank.spans[index]
            raise SltError(
                f"bank span end={end} exceeds frame_count={frame_counts[index]} of clip "
                f"{list(bank.clips)[clip_index]} in {store.path}; rerun slt align"
            )
        if unassemblable := self._assembler.find_unassemblable_sequences():
            raise SltError(
                f"{len(unassemblable)} pairs cannot be assembled from this bank; "
                "run slt pairs with it"
            )
        self._boundary_frames = (
            BoundaryFrames(bank, store, self._store_indices) if draw == "nearest" else None
        )

    def __call__(self, pair_indices: np.ndarray, rng: np.random.Generator) -> SpanLists:
        samples = self._assembler.assemble_samples(pair_indices, rng, self._boundary_frames)
        samples.spans[:, 0] = self._store_indices[samples.spans[:, 0]]
        return samples


class GlossSpanSampler:
    """Maps each pair to its gloss sequence, which a symbol store holds after the real clips."""

    def __init__(self, store: Store) -> None:
        self._first_index, self._lengths = len(store.ids), store.n_frames

    def __call__(self, pair_indices: np.ndarray, rng: np.random.Generator) -> SpanLists:
        return SpanLists.from_whole_clips(
            self._first_index + pair_indices, self._lengths[self._first_index + pair_indices]
        )


def create_empty_spans(pair_indices: np.ndarray, rng: np.random.Generator) -> SpanLists:
    """Return no spans for any pair: the control that trains on the sentences alone."""
    return SpanLists(np.zeros((0, 3), np.int32), np.zeros(len(pair_indices) + 1, np.int64))
