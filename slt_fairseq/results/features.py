"""Reads spans of one split's feature store, and renders them for a notebook."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.features.store import FeatureStore
from slt_fairseq.report.animation import render_animation
from slt_fairseq.report.preview import build_preview
from slt_fairseq.report.samples import TimelineSegment


class SplitFeatures:
    """Spans are given as (clip id, start, end). Without a `store`, it is opened on first use."""

    def __init__(self, data: DataDirectory, split: str, store: FeatureStore | None = None) -> None:
        self._data, self._split, self._given_store = data, split, store

    @cached_property
    def _store(self) -> FeatureStore:
        store = self._given_store or FeatureStore(self._data.get_store_path(self._split))
        _ = store.rows  # map the file now, since a later run of the recipe may replace it
        return store

    def get_frame_count(self, clip_id: str) -> int:
        return int(self._store.n_frames[self._indices_by_id[clip_id]])

    def read_spans(self, spans: Sequence[tuple[str, int, int]]) -> np.ndarray:
        """Return (T, dim) float32 features, or (T, size, size, 3) uint8 RGB frames."""
        frames = self._store.read_spans(self._index_spans(spans))
        return frames if frames.dtype == np.uint8 else frames.astype(np.float32)

    def render_spans(
        self, spans: Sequence[tuple[str, int, int]], segments: Sequence[TimelineSegment]
    ) -> str:
        """Return the data URI of an animation of `spans`, with `segments` as its timeline."""
        preview = build_preview(self._store, self._data, self._index_spans(spans))
        return render_animation(preview, segments)

    @cached_property
    def _indices_by_id(self) -> dict[str, int]:
        ids = [clip.id for clip in self._data.read_clips(self._split)]
        self._store.get_clip_indices(ids, self._data.get_manifest_path(self._split))  # validates
        return {clip_id: index for index, clip_id in enumerate(self._store.ids)}

    def _index_spans(self, spans: Sequence[tuple[str, int, int]]) -> np.ndarray:
        return np.array([(self._indices_by_id[clip_id], *frames) for clip_id, *frames in spans])
