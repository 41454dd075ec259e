"""The stitching paper's `nearest` control: selects spans by L2 distance at their boundary."""

import numpy as np

from slt_fairseq.features.spans import to_steps
from slt_fairseq.features.store import Store
from slt_fairseq.signs.bank import SignBank

CANDIDATE_COUNT = 8  # per span; the global minimum would give the same sample in every epoch
THUMBNAIL_SIZE = 16  # width and height at which RGB frames are compared
_CHUNK_SIZE = 1024  # frames read at once


class BoundaryFrames:
    """The first and last frame of every span in a bank, as vectors."""

    def __init__(self, bank: SignBank, store: Store, store_indices: np.ndarray) -> None:
        self._store, self._first_rows = store, store.offsets[store_indices]
        spans = np.concatenate([bank.spans, bank.transitions.spans])
        self._rows = np.unique(self._compute_boundary_rows(spans[spans[:, 2] > spans[:, 1]]))
        chunks = np.split(self._rows, range(_CHUNK_SIZE, len(self._rows), _CHUNK_SIZE))
        self._vectors = np.concatenate(
            [convert_frames_to_vectors(store.read_rows(rows)) for rows in chunks]
        )

    def select_nearest_spans(self, candidates: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Reduce (C, slots, 3) candidates to (slots, 3). Sample i has `offsets[i]:offsets[i + 1]`.

        Each slot takes the candidate whose first frame is nearest to the preceding frame. A slot
        whose first candidate is empty stays empty, which preserves the frequency of transitions.
        """
        selected = candidates[0].copy()
        starts, sizes = offsets[:-1], np.diff(offsets)
        previous_slots = starts.copy()  # each sample's last non-empty slot
        for position in range(1, sizes.max()):
            samples = np.flatnonzero(sizes > position)
            samples = samples[_is_nonempty(selected[starts[samples] + position])]
            slots = starts[samples] + position
            previous_vectors = self._get_frame_vectors(selected[previous_slots[samples]], last=True)
            distances = np.full((len(candidates), len(slots)), np.inf)
            for row, spans in zip(distances, candidates[:, slots], strict=True):
                is_nonempty = _is_nonempty(spans)
                row[is_nonempty] = np.square(
                    self._get_frame_vectors(spans[is_nonempty]) - previous_vectors[is_nonempty]
                ).sum(1)
            selected[slots], previous_slots[samples] = candidates[distances.argmin(0), slots], slots
        return selected

    def _compute_boundary_rows(self, spans: np.ndarray) -> np.ndarray:
        """Return the (2, n) store rows of each span's first and last frame."""
        start, stop = to_steps(spans[:, 1], spans[:, 2], self._store.stride)
        return self._first_rows[spans[:, 0]] + np.stack([start, stop - 1])

    def _get_frame_vectors(self, spans: np.ndarray, last: bool = False) -> np.ndarray:
        indices = np.searchsorted(self._rows, self._compute_boundary_rows(spans)[int(last)])
        return self._vectors[indices].astype(np.float32)


def _is_nonempty(spans: np.ndarray) -> np.ndarray:
    return spans[:, 2] > spans[:, 1]


def convert_frames_to_vectors(frames: np.ndarray) -> np.ndarray:
    """Return (n, dim) features unchanged, and (n, size, size, 3) pixels as flat thumbnails."""
    if frames.ndim == 2:
        return frames
    from PIL import Image

    thumbnails = (
        Image.fromarray(frame).resize((THUMBNAIL_SIZE,) * 2, Image.Resampling.BOX)
        for frame in frames
    )
    return np.stack([np.asarray(image).ravel() for image in thumbnails])
