"""Writes feature stores, one clip in memory at a time."""

import hashlib
import json
import os
import tempfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from slt_fairseq.errors import SltError
from slt_fairseq.features.spans import compute_offsets
from slt_fairseq.features.store import STORE_FORMAT
from slt_fairseq.files import add_path_to_errors, write_atomically

_HDF5_OVERHEAD_BYTES = 2**17  # for HDF5's metadata


class StoreWriter:
    """Buffers (length, dim) arrays, in any order, in a temporary file beside the store."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.parent.mkdir(parents=True, exist_ok=True)
        self._spool = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self._entries: dict[str, tuple[int, int, np.dtype]] = {}  # offset, length, dtype

    def add_clip(self, clip: str, array: np.ndarray) -> None:
        if not np.isfinite(array).all():
            raise SltError(f"the features of clip {clip} hold NaN or infinite values")
        self._entries[clip] = self._spool.tell(), len(array), array.dtype
        with add_path_to_errors(self.path):
            try:
                self._spool.write(np.ascontiguousarray(array).data)
                self._spool.flush()
            except OSError:
                self._spool.close()  # or its finalizer would flush again and print a traceback
                raise

    def write(
        self, ids: Sequence[str], settings: Mapping[str, Any], no_signer: Container[str] = ()
    ) -> None:
        """Write the clips in the order of `ids`. `settings` needs `kind`, `dim` and `stride`."""
        entries, dim = [self._entries[clip] for clip in ids], settings["dim"]
        is_half = all(dtype == np.float16 for _, _, dtype in entries)
        moments, checksums = _RunningMoments(dim), []
        lengths = [length for _, length, _ in entries]
        size = dim * (sum(lengths) * (2 if is_half else 4) + 16)  # with the mean and the deviation
        with self._spool, _create_store_file(self.path, ids, lengths, settings, size) as file:
            offsets = file["offsets"][:]
            frames = file.create_dataset("frames", (offsets[-1], dim), "f2" if is_half else "f4")
            for index, (position, length, dtype) in enumerate(entries):
                self._spool.seek(position)
                values = np.frombuffer(self._spool.read(length * dim * dtype.itemsize), dtype)
                frames[offsets[index] : offsets[index + 1]] = array = values.reshape(length, dim)
                mask = np.ones(array.shape, bool)
                if settings["kind"] == "pose":  # the zeros of an absent point are not coordinates
                    mask[:, 0::3] = mask[:, 1::3] = array[:, 2::3] > 0
                moments.update(array, mask)
                checksums.append(_compute_checksum(array))
            file["checksums"] = checksums
            file["mean"], file["std"] = moments.mean, moments.std
            file["no_signer"] = np.flatnonzero([clip in no_signer for clip in ids])


def write_frame_store(
    path: Path,
    ids: Sequence[str],
    sizes: Sequence[np.ndarray],
    jpegs: Iterable[np.ndarray],
    settings: Mapping[str, Any],
) -> None:
    """Write an RGB store, from each clip's concatenated `jpegs` and their byte `sizes`."""
    offsets, lengths = compute_offsets(np.concatenate(sizes)), [len(frames) for frames in sizes]
    with _create_store_file(
        path, ids, lengths, settings, int(offsets[-1]) + offsets.nbytes
    ) as file:
        file["jpeg_offsets"] = offsets
        frames, position = file.create_dataset("frames", (offsets[-1],), np.uint8), 0
        checksums = []
        for clip in jpegs:
            frames[position : position + len(clip)] = clip
            position += len(clip)
            checksums.append(_compute_checksum(clip))
        file["checksums"] = checksums


@contextmanager
def _create_store_file(
    path: Path, ids: Sequence[str], lengths: list[int], settings: Mapping[str, Any], size: int
) -> Iterator[h5py.File]:
    """Preallocate `size` bytes and the metadata, since HDF5 crashes after a failed write."""
    size += _HDF5_OVERHEAD_BYTES + sum(2 * len(clip.encode()) + 128 for clip in ids)
    with (
        write_atomically(path) as temporary_path,
        h5py.File(temporary_path, "w", locking=False) as file,
    ):
        os.posix_fallocate(file.id.get_vfd_handle(), 0, size)
        file.attrs.update(
            STORE_FORMAT.version_header, settings=json.dumps(settings, sort_keys=True)
        )
        file.create_dataset("ids", data=list(ids), dtype=h5py.string_dtype())
        file["offsets"] = compute_offsets(lengths)
        yield file
        file.flush()
        os.truncate(temporary_path, file.id.get_filesize())


def _compute_checksum(array: np.ndarray) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.sha256(array.data).digest()[:8]))


class _RunningMoments:
    """Running mean and deviation by Chan's update: accurate however large the mean is."""

    def __init__(self, dim: int) -> None:
        self.count, self.mean, self._squared_deviations = np.zeros((3, dim))

    def update(self, array: np.ndarray, mask: np.ndarray) -> None:
        """Add the values of the (T, dim) `array` for which `mask` is true."""
        values, count = array.astype(np.float64), mask.sum(0)
        mean = (values * mask).sum(0) / np.maximum(count, 1)
        delta, weight = mean - self.mean, count / np.maximum(self.count + count, 1)
        self._squared_deviations += ((values - mean) ** 2 * mask).sum(
            0
        ) + delta**2 * self.count * weight
        self.mean += delta * weight
        self.count += count

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self._squared_deviations / np.maximum(self.count, 1))
