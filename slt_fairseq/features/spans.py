"""Spans: (clip, start, end), half-open, in frames of the clip."""

from dataclasses import dataclass
from typing import Self

import numpy as np


def to_steps[Frames: (int, np.ndarray)](
    start: Frames, end: Frames, stride: int
) -> tuple[Frames, Frames]:
    """Map spans onto a stream that has one step per `stride` frames.

    A step belongs to the span that holds its first frame, so adjacent spans share none. A span
    that holds no step's first frame gets the step that contains it, so none is empty.
    """
    first, stop = -(-start // stride), -(-end // stride)
    return first - (first == stop), stop


def compute_offsets(lengths: np.ndarray | list[int]) -> np.ndarray:
    """Return the (n + 1,) boundaries of n concatenated sequences with these `lengths`."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


@dataclass(frozen=True)
class SpanLists:
    """The span lists of many samples. Sample i is `spans[offsets[i]:offsets[i + 1]]`."""

    spans: np.ndarray  # (total, 3): clip index, start, end
    offsets: np.ndarray  # (samples + 1,)

    @classmethod
    def from_whole_clips(cls, clips: np.ndarray, n_frames: np.ndarray) -> Self:
        return cls(np.stack([clips, np.zeros_like(clips), n_frames], 1), np.arange(len(clips) + 1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, sample: int) -> np.ndarray:
        return self.spans[self.offsets[sample] : self.offsets[sample + 1]]

    def __add__(self, other: SpanLists) -> SpanLists:
        offsets = np.concatenate([self.offsets, other.offsets[1:] + self.offsets[-1]])
        return SpanLists(np.concatenate([self.spans, other.spans]), offsets)

    def compute_lengths(self, stride: int) -> np.ndarray:
        """Return the (samples,) step count of each sample."""
        start, stop = to_steps(self.spans[:, 1], self.spans[:, 2], stride)
        return np.diff(compute_offsets(stop - start)[self.offsets])
