"""The feature store: one HDF5 file per split, with all clips concatenated in one array.

The array is contiguous, so it is read through a memory map. No HDF5 handle stays open, which makes
a store safe in forked and spawned loader workers. Each RGB frame is stored as one JPEG.
"""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.features.spans import to_steps
from slt_fairseq.files import FileFormat

STORE_FORMAT = FileFormat("store", 1)


class Store:
    """Clips concatenated in `rows`, each of which represents `stride` frames."""

    rows: np.ndarray

    def __init__(
        self, path: Path, ids: list[str], offsets: np.ndarray, settings: Mapping[str, Any]
    ) -> None:
        self.path, self.ids, self.offsets, self.settings = path, ids, offsets, dict(settings)
        self.stride: int = settings["stride"]
        self.n_frames: np.ndarray = np.diff(offsets) * self.stride
        self.no_signer: frozenset[str] = frozenset()  # ids of the clips without a signer

    @property
    def blank_row(self) -> np.ndarray:
        """One row that carries no information."""
        raise NotImplementedError

    def get_clip_indices(self, ids: Sequence[str], source: Path | str) -> np.ndarray:
        """Return the store's index of each id. `source` names their origin in errors."""
        index_by_id = {clip: i for i, clip in enumerate(self.ids)}
        if missing := [clip for clip in ids if clip not in index_by_id]:
            raise SltError(
                f"{source} names clips that are not in {self.path}: "
                + format_truncated_list(missing)
            )
        return np.array([index_by_id[clip] for clip in ids], dtype=np.int64)

    def read_spans(self, spans: np.ndarray, steps: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Join (n, 3) spans into one (steps, ...) array, or only some of its `steps`."""
        shifts, lengths, total = [], [], 0
        for clip, start, end in spans.tolist():  # too few to gain from vectorising
            first, stop = to_steps(start, end, self.stride)
            shifts.append(self.offsets.item(clip) + first - total)
            lengths.append(stop - first)
            total += stop - first
        return self.read_rows(
            (np.array(shifts, np.int64).repeat(lengths) + np.arange(total))[steps]
        )

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.rows.take(rows, 0)


class FeatureStore(Store):
    """A store on disk. Its rows are (dim,) features or (size, size, 3) RGB frames."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise SltError(f"{path} does not exist; slt features (stage 2) writes it")
        try:
            file = h5py.File(path, "r", locking=False)
        except OSError as error:
            raise SltError(f"{path} is not a readable HDF5 file: {error}") from None
        with file:
            STORE_FORMAT.check_header(dict(file.attrs), path)
            ids, settings = file["ids"].asstr()[:].tolist(), json.loads(file.attrs["settings"])
            super().__init__(path.resolve(), ids, file["offsets"][:], settings)
            self.no_signer = frozenset(ids[clip] for clip in file.get("no_signer", ()))
            self.checksums: list[int] = file["checksums"][:].tolist() if "checksums" in file else []
            self._jpeg_offsets = file["jpeg_offsets"][:] if "jpeg_offsets" in file else None
            if self._jpeg_offsets is None:
                self.mean: np.ndarray = file["mean"][:]  # (dim,) over this store's frames
                self.std: np.ndarray = file["std"][:]
            frames = file["frames"]
            self._layout = (frames.dtype, frames.id.get_offset(), frames.shape)
        if self._layout[1] is None:
            raise SltError(f"{path} was repacked into chunks; write it again with slt features")

    def find_clips_by_checksum(self, checksums: set[int]) -> list[str]:
        """Return the ids of the clips that have a signer and one of these `checksums`."""
        pairs = zip(self.ids, self.checksums, strict=False)
        return [clip for clip, value in pairs if value in checksums and clip not in self.no_signer]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "rows"}

    @cached_property
    def rows(self) -> np.ndarray:  # type: ignore[override]
        dtype, offset, shape = self._layout
        return np.asarray(np.memmap(self.path, dtype, "r", offset, shape))

    @property
    def blank_row(self) -> np.ndarray:
        if self._jpeg_offsets is None:
            return self.mean[None].astype(np.float32)
        return np.full((1, self.settings["size"], self.settings["size"], 3), 128, np.uint8)

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        if self._jpeg_offsets is None:
            return super().read_rows(rows)
        from slt_fairseq.features.jpeg import decode_jpeg

        return np.stack([decode_jpeg(jpeg) for jpeg in self.read_jpegs(rows)])

    def read_jpegs(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the bytes of each of the `rows` of an RGB store, as views of its memory map."""
        assert self._jpeg_offsets is not None
        ranges = zip(self._jpeg_offsets[rows], self._jpeg_offsets[rows + 1], strict=True)
        return [self.rows[first:last] for first, last in ranges]


class ConcatenatedStore(FeatureStore):
    """The clips of `first`, then those of `second`. Its path and statistics are `first`'s."""

    def __init__(self, first: FeatureStore, second: FeatureStore) -> None:
        vars(self).update(vars(first))
        self._second, self._first_row_count = second, first.offsets[-1]
        _ = second.rows  # map the file now, since a later run of the recipe may replace it
        self.ids = first.ids + second.ids
        self.offsets = np.append(first.offsets, self._first_row_count + second.offsets[1:])
        self.n_frames = np.append(first.n_frames, second.n_frames)

    def read_rows(self, rows: np.ndarray) -> np.ndarray:
        in_second = rows >= self._first_row_count
        if not in_second.any():
            return super().read_rows(rows)
        second_frames = self._second.read_rows(rows[in_second] - self._first_row_count)
        frames = np.empty((len(rows), *second_frames.shape[1:]), second_frames.dtype)
        frames[in_second] = second_frames
        if not in_second.all():
            frames[~in_second] = super().read_rows(rows[~in_second])
        return frames
