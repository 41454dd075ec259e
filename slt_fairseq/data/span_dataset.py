"""The one dataset: each sample is a list of spans and its targets, real or synthetic."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.data import FairseqDataset

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.features.spans import SpanLists
from slt_fairseq.features.store import Store
from slt_fairseq.sentences.pairs import GlossTextPair
from slt_fairseq.text.vocabulary import EOS, PAD, Vocabulary


class TargetSpec(NamedTuple):
    """The model's target: the label named `column`, encoded with `vocabulary`."""

    column: str
    vocabulary: Vocabulary


class DatasetSample(NamedTuple):
    id: int
    frames: np.ndarray  # (T, dim) features, (T, size, size, 3) pixels or (T,) symbols
    targets: list[list[int]]  # the reference, then any paraphrases
    gloss: list[int]
    reference: str
    no_signer: bool


class SpanDataset(FairseqDataset):
    """The unmodified clips of a manifest, in its order. Evaluation uses this class directly."""

    def __init__(
        self, clips: Sequence[Clip], store: Store, target: TargetSpec, glosses: Vocabulary
    ) -> None:
        self.clips, self.store, self.target, self.glosses = clips, store, target, glosses
        indices = store.get_clip_indices([clip.id for clip in clips], "the manifest")
        self.spans = SpanLists.from_whole_clips(indices, store.n_frames[indices])
        self.sizes = self.spans.compute_lengths(store.stride)
        self.batch_limit = np.iinfo(np.int64).max

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: int) -> DatasetSample:
        labels = self.get_labels(index)
        reference = getattr(labels, self.target.column)
        has_spans = len(self.spans[index]) > 0
        return DatasetSample(
            id=int(index),
            frames=self.read_frames(index),
            targets=[self.target.vocabulary.encode(reference), *self.get_paraphrases(index)],
            gloss=self.glosses.encode(labels.gloss) if has_spans else [],
            reference=reference,
            no_signer=isinstance(labels, Clip) and labels.id in self.store.no_signer,
        )

    def get_labels(self, index: int) -> Clip | GlossTextPair:
        return self.clips[index]

    def get_paraphrases(self, index: int) -> Sequence[list[int]]:
        return ()

    def read_frames(self, index: int) -> np.ndarray:
        return self.store.read_spans(self.spans[index])

    def set_batch_limit(self, max_tokens: int) -> None:
        """Cap each sample's size at `max_tokens`, so that a longer one forms its own batch."""
        self.batch_limit = max_tokens

    def num_tokens_vec(self, indices: np.ndarray) -> np.ndarray:
        return np.minimum(self.sizes[indices], self.batch_limit)

    def num_tokens(self, index: int) -> int:
        return int(min(self.sizes[index], self.batch_limit))

    size = num_tokens

    def ordered_indices(self) -> np.ndarray:
        return np.argsort(-self.sizes, kind="stable")

    def collater(self, samples: Sequence[DatasetSample]) -> dict[str, Any]:
        """Return a batch with `src_tokens` (B, T, ...), `target` (B * K, L) and `gloss` (B, U).

        A sample's targets are K consecutive rows. If it has fewer, the other rows are padding.
        """
        if not samples:
            return {}
        lengths = [len(sample.frames) for sample in samples]
        first_frames = torch.from_numpy(samples[0].frames)
        dtype = torch.float32 if first_frames.is_floating_point() else first_frames.dtype
        frames = torch.zeros(len(samples), max(lengths), *first_frames.shape[1:], dtype=dtype)
        for row, sample in zip(frames, samples, strict=True):
            row[: len(sample.frames)] = torch.from_numpy(sample.frames)
        target_count = max(len(sample.targets) for sample in samples)
        targets = [
            row
            for sample in samples
            for row in [[*target, EOS] for target in sample.targets]
            + [[]] * (target_count - len(sample.targets))
        ]
        return {
            "id": torch.tensor([sample.id for sample in samples]),
            "net_input": {
                "src_tokens": frames,
                "src_lengths": torch.tensor(lengths),
                "prev_output_tokens": _pad_sequences([row[-1:] + row[:-1] for row in targets]),
            },
            "target": _pad_sequences(targets),
            "gloss": _pad_sequences([sample.gloss for sample in samples]),
            "no_signer": [sample.no_signer for sample in samples],
            "references": [sample.reference for sample in samples],
            "ntokens": sum(map(len, targets)),
            "nsentences": len(samples),
        }


def _pad_sequences(sequences: Sequence[list[int]]) -> torch.Tensor:
    width = max(1, *map(len, sequences))
    padded = np.full((len(sequences), width), PAD)
    for row, sequence in zip(padded, sequences, strict=True):
        row[: len(sequence)] = sequence
    return torch.from_numpy(padded)
