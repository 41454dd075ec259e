"""The assembler: turns gloss sequences into lists of spans drawn from the bank."""

from array import array
from collections.abc import Iterable, Iterator

import numpy as np

from slt_fairseq.features.spans import SpanLists, compute_offsets
from slt_fairseq.signs.bank import SignBank
from slt_fairseq.signs.boundary_distance import CANDIDATE_COUNT, BoundaryFrames

# any_signer: each sign from anyone, end to end (SignBT).
# one_signer: all signs from one signer, with that signer's transitions between them (stitching).
# nearest: the same, but each span is the candidate nearest to the previous frame, as a control.
# blank: no signs at all, as a control.
DRAW_MODES = ("any_signer", "one_signer", "nearest", "blank")


class Assembler:
    """Assembles any of a fixed list of non-empty gloss sequences, many at a time."""

    def __init__(self, bank: SignBank, sequences: Iterable[str], draw: str) -> None:
        self.bank = bank
        self.one_signer = draw in ("one_signer", "nearest")
        glosses, lengths = array("i"), []
        for sequence in sequences:
            gloss_indices = [bank.glosses.get(gloss, -1) for gloss in sequence.split()]
            glosses.extend(gloss_indices)
            lengths.append(len(gloss_indices))
        self._glosses = np.array(glosses, dtype=np.int32)
        self._offsets = compute_offsets(lengths)

    def find_unassemblable_sequences(self) -> dict[int, str]:
        """Return the sequences that cannot be assembled, as reasons by index."""
        is_in_bank = np.logical_and.reduceat(self._glosses >= 0, self._offsets[:-1])
        reasons = dict.fromkeys(np.flatnonzero(~is_in_bank).tolist(), "not_in_bank")
        if self.one_signer:
            has_no_signer = is_in_bank.copy()
            for is_eligible in self._iterate_signer_coverage(self._glosses, self._offsets):
                has_no_signer &= ~is_eligible
            reasons |= dict.fromkeys(np.flatnonzero(has_no_signer).tolist(), "no_single_signer")
        return reasons

    def assemble_samples(
        self,
        sequence_indices: np.ndarray,
        rng: np.random.Generator,
        boundary_frames: BoundaryFrames | None = None,
    ) -> SpanLists:
        """Return one sample for each of `sequence_indices`, which must all be assemblable."""
        samples = self._assemble_signs(sequence_indices, rng, boundary_frames)
        has_rests = len(self.bank.rests_before.spans) or len(self.bank.rests_after.spans)
        return self._add_rests(samples, rng) if has_rests else samples

    def _add_rests(self, samples: SpanLists, rng: np.random.Generator) -> SpanLists:
        """Start and end each sample with a real rest by the signer of the adjacent sign."""
        starts, ends = samples.offsets[:-1], samples.offsets[1:]
        rests = np.zeros((len(samples), 2, 3), np.int32)
        sides = (self.bank.rests_before, starts), (self.bank.rests_after, ends - 1)
        for side, (groups, positions) in enumerate(sides):
            signers = self.bank.clip_signers[samples.spans[positions, 0]]
            has_rest = groups.counts[signers] > 0
            rests[has_rest, side] = groups.sample_spans(signers[has_rest], rng)
        spans = np.insert(
            samples.spans, np.stack([starts, ends], 1).ravel(), rests.reshape(-1, 3), 0
        )
        is_nonempty = spans[:, 2] > spans[:, 1]
        offsets = samples.offsets + 2 * np.arange(len(samples) + 1)
        return SpanLists(spans[is_nonempty], compute_offsets(is_nonempty)[offsets])

    def _assemble_signs(
        self,
        sequence_indices: np.ndarray,
        rng: np.random.Generator,
        boundary_frames: BoundaryFrames | None,
    ) -> SpanLists:
        lengths = np.diff(self._offsets)[sequence_indices]
        offsets = compute_offsets(lengths)
        shift = np.repeat(self._offsets[sequence_indices] - offsets[:-1], lengths)
        glosses = self._glosses[shift + np.arange(offsets[-1])]
        if not self.one_signer:
            return SpanLists(self.bank.by_gloss.sample_spans(glosses, rng), offsets)

        signers = np.repeat(self._sample_signers(glosses, offsets, rng), lengths)
        if boundary_frames:
            candidates = [
                self._sample_spans(glosses, signers, offsets, rng) for _ in range(CANDIDATE_COUNT)
            ]
            spans = boundary_frames.select_nearest_spans(np.stack(candidates), 2 * offsets)
        else:
            spans = self._sample_spans(glosses, signers, offsets, rng)
        is_nonempty = spans[:, 2] > spans[:, 1]
        return SpanLists(spans[is_nonempty], compute_offsets(is_nonempty)[2 * offsets])

    def _sample_spans(
        self,
        glosses: np.ndarray,
        signers: np.ndarray,
        offsets: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return (2 * glosses, 3) spans: each sign, then its transition, which may be empty."""
        spans = np.zeros((len(glosses), 2, 3), np.int32)
        spans[:, 0] = self.bank.by_signer.sample_spans(
            signers * len(self.bank.glosses) + glosses, rng
        )
        has_transition = self.bank.transitions.counts[signers] > 0
        has_transition[offsets[1:] - 1] = False
        spans[has_transition, 1] = self.bank.transitions.sample_spans(signers[has_transition], rng)
        return spans.reshape(-1, 3)

    def _iterate_signer_coverage(
        self, glosses: np.ndarray, offsets: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield a (sequences,) mask per signer: True where the signer has every gloss."""
        for has_gloss in self.bank.has_gloss:
            yield np.logical_and.reduceat(has_gloss[glosses], offsets[:-1])

    def _sample_signers(
        self, glosses: np.ndarray, offsets: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return (sequences,) signers, uniform among the eligible ones, by reservoir sampling."""
        signers, eligible_counts = np.zeros((2, len(offsets) - 1), np.int64)
        for signer, is_eligible in enumerate(self._iterate_signer_coverage(glosses, offsets)):
            eligible_counts += is_eligible
            signers[is_eligible & (rng.random(len(eligible_counts)) * eligible_counts < 1)] = signer
        return signers
