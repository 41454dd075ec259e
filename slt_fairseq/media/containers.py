"""Recordings that are one entry of an HDF5 file or of a pickle."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from slt_fairseq.corpus.pickle_records import PickleRecord, has_keypoints, load_records, to_record
from slt_fairseq.corpus.restricted_unpickler import load_pickle
from slt_fairseq.errors import SltError
from slt_fairseq.media.arrays import (
    ArrayRecording,
    add_name_to_errors,
    check_array_size,
    check_numeric_array,
)
from slt_fairseq.media.recording import check_frame_count
from slt_fairseq.pose import keypoints, layout
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.text.limits import MAX_CLIP_VALUES


class ContainerCache:
    """Keeps the most recent container open, so open the clips of one file consecutively."""

    def __init__(self) -> None:
        self._path: Path | None = None
        self._content: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if isinstance(self._content, h5py.File):
            self._content.close()
        self._path = self._content = None

    def load_file[T](self, path: Path, load: Callable[[Path], T]) -> T:
        if path != self._path:
            self.close()  # first, so that two large files are never in memory together
            self._content, self._path = load(path), path
        return self._content


class ContainerEntry(ArrayRecording):
    """An entry is loaded whole, so it stays readable after its container is closed."""

    def read_landmarks(
        self, tracker: Tracker | None = None, *, mirrored: bool = False
    ) -> Landmarks:
        # The meaning of the confidence column is inferred from all rows of the entry.
        persons = self._convert_to_persons(self._array)
        persons = [replace(person, points=person.points[self._rows]) for person in persons]
        return self._select_signer(persons)


class Hdf5Entry(ContainerEntry):
    """The dataset named `key`, or the keypoints in LSA-T's group of that name."""

    kind = "hdf5"

    def __init__(self, path: Path, name: str, fps: float, key: str, cache: ContainerCache) -> None:
        with add_name_to_errors(path, name):
            file = cache.load_file(path, lambda path: h5py.File(path, "r", locking=False))
        item = file.get(key) if key else None
        is_lsat = isinstance(item, h5py.Group)
        dataset = file.get(f"{key}/keypoints") if is_lsat else item
        if not isinstance(dataset, h5py.Dataset):
            raise SltError(f"{name} has no array or group of keypoints named {key!r}")
        if is_lsat and dataset.shape[1:] != (4 * layout.HOLISTIC_POINT_COUNT,):
            raise SltError(f"{name} has keypoints {dataset.shape}; LSA-T's are (frames, 2172)")
        check_numeric_array(name, dataset)
        check_array_size(name, dataset)
        if math.prod(dataset.chunks or ()) > MAX_CLIP_VALUES:  # a chunk is decompressed whole
            raise SltError(
                f"{name} has chunks of over {MAX_CLIP_VALUES:,} values; use smaller ones"
            )
        with add_name_to_errors(path, name):
            array = dataset[()]
        super().__init__(keypoints.reorder_lsat_points(array) if is_lsat else array, name, fps)


class PickleEntry(ContainerEntry):
    """The record named `key`, or with no `key` the pickle's only record."""

    kind = "pickle"

    def __init__(self, path: Path, name: str, fps: float, key: str, cache: ContainerCache) -> None:
        with add_name_to_errors(path, name):
            if key:
                record = cache.load_file(path, lambda path: dict(load_records(path))).get(key)
            else:
                record = to_record(load_pickle(path))
        if record is None:
            raise SltError(f"{name} has no clip named {key}; run stage 1 again")
        if "keypoints" in record and "scores" in record:
            array: object = _convert_uni_sign_record(name, record)
        else:
            array = record.get("keypoints", record.get("keypoint", record.get("sign")))
        if not isinstance(array, np.ndarray):
            raise SltError(f"{name} holds no array, alone or under sign, keypoint or keypoints")
        super().__init__(array, name, fps)
        check_array_size(name, array)
        self.has_keypoints |= has_keypoints(record)


def _convert_uni_sign_record(name: str, record: PickleRecord) -> np.ndarray:
    try:
        start, end = record.get("start") or 0, record.get("end")
        frames = slice(max(0, int(start)), None if end is None else max(0, int(end)))
        points, scores = record["keypoints"][frames], record["scores"][frames]
        if len(points) == 0:
            raise SltError(f"{name} has no frames between its start {start} and its end {end}")
        check_frame_count(name, len(points))
        return keypoints.stack_uni_sign_points(points, scores, record.get("w_h", (1, 1)))
    except (ValueError, TypeError, LookupError) as error:
        raise SltError(
            f"{name} needs keypoints (persons, 133, 2) and scores (persons, 133) for each frame: "
            f"{error}"
        ) from None
