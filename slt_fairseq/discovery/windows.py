"""Reads short windows of frames from a feature store, as the input of the spotter."""

import math
import tempfile
from functools import cached_property

import numpy as np
from PIL import Image

from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.features.store import FeatureStore

WINDOW_LENGTH = 5  # steps
MIN_STEPS_PER_WORD, MAX_STEPS_PER_WORD = 3, 15
IMAGE_SIZE = 40  # pixels, of the down-scaled RGB frames


def choose_stride(row_count: int, word_count: int) -> int:
    """Return the store rows per step, for clips of `row_count` rows and `word_count` words."""
    rows_per_word = row_count / max(1, word_count)
    if rows_per_word < 2 * MIN_STEPS_PER_WORD:  # features that are already downsampled
        return 1
    return max(2, math.ceil(rows_per_word / MAX_STEPS_PER_WORD))


class WindowReader:
    """The clips of one split, as steps of `stride` rows. Steps are numbered across clips."""

    def __init__(self, store: FeatureStore, store_indices: np.ndarray, stride: int) -> None:
        self.store, self.store_indices, self.stride = store, store_indices, stride
        self.is_video = store.settings["kind"] == "rgb"
        self.frame_counts = store.n_frames[store_indices]
        self._first_rows = store.offsets[store_indices]
        self._row_counts = np.diff(store.offsets)[store_indices]
        self.step_counts = -(-self._row_counts // stride)
        self.step_offsets = compute_offsets(self.step_counts)

    def find_clips(self, steps: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.step_offsets, steps, side="right") - 1

    def convert_to_frame(self, clip: int, step: int) -> int:
        """Return the frame at which `step` of `clip` starts, or the clip's end."""
        return min(step * self.stride * self.store.stride, int(self.frame_counts[clip]))

    def read_windows(self, steps: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Return (steps, WINDOW_LENGTH, ...) rows. `rng` shifts each window within its step."""
        clips = self.find_clips(steps)
        offsets = (np.arange(WINDOW_LENGTH) - WINDOW_LENGTH // 2) * self.stride
        positions = (steps - self.step_offsets[clips])[:, None] * self.stride + offsets
        if self.is_video:
            clipped = np.minimum(
                (positions // self.stride).clip(0), self.step_counts[clips, None] - 1
            )
            return self._images.take(self.step_offsets[clips, None] + clipped, 0)
        positions += rng.integers(self.stride, size=(len(steps), 1)) if rng else self.stride // 2
        positions = positions.clip(0, self._row_counts[clips, None] - 1)
        return self.store.rows.take(self._first_rows[clips, None] + positions, 0)

    @cached_property
    def _images(self) -> np.ndarray:
        """(steps, IMAGE_SIZE, IMAGE_SIZE, 3) frames, decoded once into a temporary file."""
        shape = (int(self.step_offsets[-1]), IMAGE_SIZE, IMAGE_SIZE, 3)
        with tempfile.TemporaryFile(dir=self.store.path.parent) as file:
            for first_row, row_count in zip(self._first_rows, self._row_counts, strict=True):
                rows = np.arange(0, row_count, self.stride) + self.stride // 2
                for row in first_row + rows.clip(max=row_count - 1):
                    image = Image.fromarray(self.store.read_rows(row[None])[0])
                    file.write(image.resize(shape[1:3], Image.Resampling.BOX).tobytes())
            file.flush()
            return np.asarray(np.memmap(file, np.uint8, "r", shape=shape))
