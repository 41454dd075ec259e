"""Recordings of keypoints or features, whose frames are the rows of an array."""

import logging
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from slt_fairseq.corpus.media_paths import SIMULATED_MARKER, MediaKind, parse_frame_range
from slt_fairseq.errors import SltError
from slt_fairseq.media.recording import (
    TIMESTAMP_TOLERANCE,
    Recording,
    check_frame_count,
    describe_segment_overrun,
)
from slt_fairseq.pose import anatomy, keypoints
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.person_tracks import select_signer
from slt_fairseq.pose.point_order import PointOrder, has_face_cluster, infer_point_order
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.text.limits import MAX_CLIP_VALUES, MAX_FRAME_VALUES

if TYPE_CHECKING:
    from h5py import Dataset

logger = logging.getLogger(__name__)

MAX_FEATURE_MAGNITUDE = 1e15  # its square still fits float32


class IndexedRecording(Recording):
    """A segment is a range of row indices, so no other rows are read."""

    def __init__(self, name: str, fps: float, row_count: int, part: str = "") -> None:
        """A `part` such as `10:50` limits it to those rows, and may end past the last row."""
        self.name, self.fps = name, fps
        self._all_rows = range(row_count)
        if part:
            bounds = parse_frame_range(part)
            self._all_rows = self._all_rows[slice(*bounds)] if bounds else range(0)
            if not self._all_rows:
                raise self.build_error(f"has {row_count:,} frames, and none in the range {part}")
        self.duration = len(self._all_rows) / fps
        self._set_segment(None, None)

    def has_normalized_coordinates(self) -> bool:
        # The simulator's frame is square.
        is_imported = self.has_keypoints and f"{SIMULATED_MARKER}." not in self.name
        return is_imported and anatomy.has_normalized_coordinates(self._read_sample_points())

    @abstractmethod
    def _read_sample_points(self) -> np.ndarray:
        """Return the (T, points, 2) landmarks of `_select_sample_rows`."""

    def _select_signer(self, persons: Sequence[Landmarks]) -> Landmarks:
        """Raise `SltError` if `box` is empty in the whole recording. A segment has no signer."""
        signer = select_signer(self.name, persons, self.fps, self.box)
        is_whole_recording = len(signer.points) == len(self._all_rows)
        if self.box and is_whole_recording and not anatomy.has_shoulders(signer.points).any():
            raise self.build_error(
                f"has no person in the box {self.box}, in the units of its keypoints"
            )
        return signer

    def _select_sample_rows(self) -> np.ndarray:
        """Return evenly spaced row indices of the whole recording."""
        return self._all_rows.start + anatomy.select_sample_indices(len(self._all_rows))

    def _set_segment(self, start: float | None, end: float | None) -> None:
        first, stop = (
            max(0, math.ceil((time - TIMESTAMP_TOLERANCE) * self.fps)) if time else None
            for time in (start, end)
        )
        rows = self._all_rows[first:stop]
        if (reason := describe_segment_overrun(self.duration, start, end)) or not rows:
            cause = f"has no frame between its start and its end ({start=}, {end=})"
            raise self.build_error(reason or cause)
        self._rows = slice(rows.start, rows.stop)


class ArrayRecording(IndexedRecording):
    """A (T, ...) array of keypoints or features in memory."""

    kind: ClassVar[MediaKind] = "array"

    def __init__(self, array: np.ndarray, name: str, fps: float, part: str = "") -> None:
        check_numeric_array(name, array)
        super().__init__(name, fps, len(array), part)
        self._array, self.frame_shape = array, array.shape[1:]
        # Whatever --feats says, since the zeros of absent points are not coordinates.
        self.has_keypoints = keypoints.is_tracker_output_shape(array.shape)
        self.landmark_layout = keypoints.detect_layout(array.shape)

    def read_landmarks(
        self, tracker: Tracker | None = None, *, mirrored: bool = False
    ) -> Landmarks:
        persons = self._convert_to_persons(self._read_rows())
        return self._select_signer(persons)

    def read_features(self) -> np.ndarray:
        rows = self._read_rows()
        rows = rows.reshape(len(rows), -1)
        is_valid = (np.abs(rows) <= np.float64(MAX_FEATURE_MAGNITUDE)).all(1)
        if not is_valid.all():
            index = int(is_valid.argmin())
            if np.isnan(rows[index]).any():
                raise self.build_error(
                    f"holds NaN in frame {index}; if these are keypoints, give --feats pose"
                )
            raise self.build_error(f"holds an infinite or huge value in frame {index}")
        return rows.astype(np.float16 if rows.dtype.str[1:] == "f2" else np.float32)

    def has_normalized_coordinates(self) -> bool:
        return bool(self.landmark_layout) and super().has_normalized_coordinates()

    def build_aspect_ratio_error(self, option: str) -> SltError:
        error = super().build_aspect_ratio_error(option)
        order = infer_point_order(self._read_sample())
        if isinstance(order.indices, slice):
            return error
        return SltError(f"{error} (its point order is read as {', '.join(order.parts)})")

    def _read_sample_points(self) -> np.ndarray:
        sample = self._read_sample()
        indices = infer_point_order(sample).indices
        return keypoints.convert_to_landmarks(sample[..., indices, :]).points

    def _read_sample(self) -> np.ndarray:
        return _select_most_detected_person(self._array[self._select_sample_rows()])

    def _read_rows(self) -> np.ndarray:
        rows = np.asarray(self._array[self._rows])
        check_array_size(self.name, rows)
        return rows

    def _convert_to_persons(self, rows: np.ndarray) -> list[Landmarks]:
        if not self.landmark_layout:
            hint = "" if self.has_keypoints else "; use --feats imported for other features"
            raise self.build_error(
                f"has the shape {rows.shape}; keypoints are {keypoints.SUPPORTED_SHAPES_TEXT}{hint}"
            )
        rows = rows[..., self._check_point_order(rows).indices, :]
        return [keypoints.convert_to_landmarks(person) for person in _split_persons(rows)]

    def _check_point_order(self, rows: np.ndarray) -> PointOrder:
        """Return the order of the points, or raise `SltError` if a person's are in no known one."""
        sample = _select_most_detected_person(rows[anatomy.select_sample_indices(len(rows))])
        order = infer_point_order(sample)
        if violation := order.proportions and order.proportions.describe_violation():
            cause = (
                f"holds no plausible skeleton in the point order {', '.join(order.parts)}: "
                f"{violation}"
            )
            if has_face_cluster(sample):
                raise self.build_error(
                    f"{cause}; reorder its points, store absent ones as NaN or zeros, or give a "
                    ".pose file"
                )
            logger.warning(f"{self.name} {cause}")
        return order


def _split_persons(rows: np.ndarray) -> np.ndarray:
    """Return (persons, T, points, values), from keypoints with or without a person axis."""
    return rows.reshape(len(rows), -1, *rows.shape[-2:]).swapaxes(0, 1)


def _select_most_detected_person(rows: np.ndarray) -> np.ndarray:
    return max(_split_persons(rows), key=lambda person: np.count_nonzero(np.nan_to_num(person)))


class NpyFile(ArrayRecording):
    """A memory-mapped .npy file."""

    def __init__(self, path: Path, name: str, fps: float, part: str = "") -> None:
        try:
            with add_name_to_errors(path, name):
                array = np.lib.format.open_memmap(path, mode="r")
        except (ValueError, EOFError) as error:
            raise SltError(f"{name} is not a readable array of numbers: {error}") from None
        super().__init__(array, name, fps, part)


@contextmanager
def add_name_to_errors(path: Path, name: str) -> Iterator[None]:
    """Make `name` the subject of the errors that reading `path` raises."""
    try:
        yield
    except SltError as error:
        raise SltError(f"{name} {str(error).removeprefix(str(path)).lstrip(':, ')}") from None
    except OSError as error:
        raise SltError(f"{name} cannot be read: {error.strerror or error}") from None


def check_numeric_array(name: str, array: np.ndarray | Dataset) -> None:
    if array.dtype.kind not in "fiub" or array.ndim < 2 or array.size == 0:
        raise SltError(f"{name} holds {array.dtype} {array.shape}; it needs numbers (frames, ...)")


def check_array_size(name: str, array: np.ndarray | Dataset) -> None:
    """Enforce the limits for one clip, without reading any value."""
    check_frame_count(name, len(array))
    if array.size > min(MAX_CLIP_VALUES, MAX_FRAME_VALUES * len(array)):
        raise SltError(
            f"{name} has the shape {array.shape}; the limit is {MAX_FRAME_VALUES:,} values a frame "
            f"and {MAX_CLIP_VALUES:,} a clip, so pool its features"
        )
