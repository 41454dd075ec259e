"""Refuses dictionary entries that are footage of a dev or test clip."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.corpus.overlaps import find_shared_footage
from slt_fairseq.errors import SltError
from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.signs.boundary_distance import convert_frames_to_vectors
from slt_fairseq.signs.dictionary.table import SignDictionary

FINGERPRINT_DIM = 32
WINDOW_LENGTH = 8  # fingerprints that are compared
MIN_MOVING_COUNT = 3  # non-zero fingerprints that a comparison needs
MIN_LEAK_SIMILARITY = 0.97  # their mean cosine


def check_media_leaks(dictionary: SignDictionary, data: DataDirectory) -> None:
    """Raise SltError if an entry overlaps a dev or test clip in the same file, or a copy of it."""
    for split in SPLITS[1:]:
        for entry, clip in find_shared_footage(dictionary.entries, data.read_clips(split)):
            raise _build_leak_error(dictionary.locations[entry.id], split, clip.id)


def check_feature_leaks(entries: Iterable[tuple[str, np.ndarray]], data: DataDirectory) -> None:
    """Raise SltError if the middle of one of `entries`, (location, frames), is in dev or test.

    This finds a sign that was cut from such a clip and saved as a file of its own.
    """
    fingerprints = [(location, _compute_fingerprints(frames)) for location, frames in entries]
    for split in SPLITS[1:]:
        store = FeatureStore(data.get_store_path(split))
        parts = [
            _compute_fingerprints(store.read_spans(np.array([[index, 0, frame_count]])))
            for index, frame_count in enumerate(store.n_frames)
        ]
        held_out, offsets = np.concatenate(parts), compute_offsets(list(map(len, parts)))
        for location, entry_fingerprints in fingerprints:
            if (position := _find_window(entry_fingerprints, held_out)) is not None:
                clip_index = int(np.searchsorted(offsets, position, "right")) - 1
                raise _build_leak_error(location, split, store.ids[clip_index])


def _build_leak_error(location: str, split: str, clip_id: str) -> SltError:
    return SltError(
        f"{location}: this sign is footage of the {split} clip {clip_id}, which must not reach "
        "training; remove the row"
    )


def _find_window(fingerprints: np.ndarray, held_out: np.ndarray) -> int | None:
    """Return the index in `held_out` of a match of the middle window of `fingerprints`, or None."""
    start = max(0, (len(fingerprints) - WINDOW_LENGTH) // 2)
    window = fingerprints[start : start + WINDOW_LENGTH]
    moving_count, position_count = window.any(1).sum(), len(held_out) - len(window) + 1
    if moving_count < MIN_MOVING_COUNT or position_count < 1:
        return None
    cosines = window @ held_out.T  # (window, held-out frames)
    totals = np.sum([row[i : i + position_count] for i, row in enumerate(cosines)], 0)
    return int(totals.argmax()) if totals.max() >= MIN_LEAK_SIMILARITY * moving_count else None


def _compute_fingerprints(frames: np.ndarray) -> np.ndarray:
    """Return the (T - 2, FINGERPRINT_DIM) directions of the second differences of `frames`.

    They consist mostly of a recording's own noise, so two performances of a sign differ. They do
    not depend on the offset and scale that normalisation gives to a segment.
    """
    vectors = convert_frames_to_vectors(frames).astype(np.float32)
    projected = np.diff(vectors, 2, axis=0) @ _create_projection(vectors.shape[1])
    return projected / np.maximum(np.linalg.norm(projected, axis=1, keepdims=True), 1e-12)


@cache
def _create_projection(dim: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((dim, FINGERPRINT_DIM), np.float32)
