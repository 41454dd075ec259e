"""`.pose` files, through the pose-format library."""

import math
import struct
from pathlib import Path

import numpy as np
from pose_format import Pose, PoseHeader
from pose_format.numpy import NumPyPoseBody
from pose_format.pose_header import VERSION, PoseHeaderDimensions
from pose_format.utils.reader import BufferReader

from slt_fairseq.errors import SltError, format_truncated_list
from slt_fairseq.files import write_atomically
from slt_fairseq.pose import layout
from slt_fairseq.pose.header import build_components
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.point_names import match_point_names
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.text.limits import MAX_POSE_FPS, MIN_POSE_FPS

# By version: the frame rate, the frame count (which may overflow in 0.1) and the person count.
_BODY_HEADER_STRUCTS = {0.1: struct.Struct("<HHH"), 0.2: struct.Struct("<fIH")}


def write_pose(path: Path, track: PoseTrack) -> None:
    header = PoseHeader(
        VERSION, PoseHeaderDimensions(track.width, track.height), build_components()
    )
    body = NumPyPoseBody(track.fps, track.data[:, None, :, :3], track.data[:, None, :, 3])
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        Pose(header, body).write(file)


class PoseFile:
    """The persons of a memory-mapped file. Points that it omits are absent.

    pose-format parses only the header, since it misreads the body of a truncated version 0.1 file.
    """

    def __init__(self, path: Path) -> None:
        corruption_error = SltError(f"{path} is damaged, truncated or not a .pose file; replace it")
        try:
            content = np.asarray(np.memmap(path, np.uint8, "r"))
            reader = BufferReader(content)
            version = round(struct.unpack_from("<f", content.data)[0], 3)
            if version not in _BODY_HEADER_STRUCTS:
                raise SltError(f"{path} is not a .pose file of version 0.1 or 0.2")
            header = PoseHeader.read(reader)
            fps, stated_frame_count, person_count = reader.unpack(_BODY_HEADER_STRUCTS[version])
            shape, axis_count = (person_count, header.total_points()), header.num_dims()
        except OSError as error:
            raise SltError(f"{path} cannot be read: {error.strerror}") from None
        except struct.error, TypeError, ValueError:
            raise corruption_error from None
        self.source_layout, indices = match_point_names(header)
        shoulders = layout.SOURCE_LAYOUTS[self.source_layout][1][layout.SHOULDERS]
        if (indices[shoulders] < 0).any() or axis_count < 2:
            components = format_truncated_list([part.name for part in header.components], 4)
            raise SltError(
                f"{path} holds {components}, with no x and y of points named LEFT_SHOULDER and "
                "RIGHT_SHOULDER (or LShoulder and RShoulder); give the video instead"
            )
        body = content[reader.read_offset :]
        if not body.size and not stated_frame_count * person_count:
            raise SltError(f"{path} holds no frames or no person")
        frame_count, remainder = divmod(body.size, 4 * math.prod(shape) * (axis_count + 1) or 1)
        storable_count = frame_count % 2**16 if version == 0.1 else frame_count
        if remainder or not person_count or stated_frame_count != storable_count:
            raise corruption_error
        if not MIN_POSE_FPS <= fps <= MAX_POSE_FPS:
            raise SltError(
                f"{path} gives its frame rate as {fps:g}, outside {MIN_POSE_FPS:g} to "
                f"{MAX_POSE_FPS:g}; write it again with the true one in body.fps"
            )
        points, confidence = np.split(
            body.view("<f4"), [frame_count * math.prod(shape) * axis_count]
        )
        self._points = points.reshape(frame_count, *shape, axis_count)  # (T, persons, P, axes)
        self._confidence = confidence.reshape(frame_count, *shape)  # (T, persons, P)
        self.person_count: int = person_count
        self._indices = indices
        self.frame_count, self.fps = frame_count, float(fps)
        self.size: tuple[int, int] = header.dimensions.width, header.dimensions.height

    def read_landmarks(
        self, frames: slice | np.ndarray = slice(None), person: int = 0
    ) -> Landmarks:
        confidence = np.where(
            self._indices >= 0, self._confidence[frames, person][:, self._indices], 0
        )
        xy = self._points[frames, person].take(self._indices, axis=1)[..., :2]
        return Landmarks.from_layout(self.source_layout, xy, confidence, self.fps)

    def read_track(self, frames: slice, person: int = 0) -> PoseTrack:
        """Return all points of the source layout. A missing z is 0."""
        points = self._points[frames, person][:, self._indices, :3]
        data = np.zeros((len(points), len(self._indices), 4), np.float32)
        data[..., : points.shape[-1]] = points
        data[..., 3] = self._confidence[frames, person][:, self._indices]
        data[~np.isfinite(data).all(-1) | ~data[..., :2].any(-1) | (self._indices < 0)] = 0
        return PoseTrack(data, self.fps, *self.size)
