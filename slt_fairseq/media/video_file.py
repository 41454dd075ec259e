"""A video file as a recording, decoded by PyAV."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter

from slt_fairseq.corpus.media_paths import DEMUXER_OPTIONS
from slt_fairseq.errors import SltError
from slt_fairseq.files import compute_stat_key
from slt_fairseq.media.recording import TIMESTAMP_TOLERANCE
from slt_fairseq.media.timestamps import Timestamps, has_discontinuous_clock, read_timestamps
from slt_fairseq.media.video import MAX_FPS, TimedFrameGenerator, Video, check_frame_size
from slt_fairseq.media.video_filters import TimedFrames, convert_to_rgb, deinterlace_frames, is_hdr

_MAX_MISSING_FRAMES = 2.5  # by which intact files may be shorter than their header's duration
_MAX_RATE_ERROR = 0.05  # the fraction by which the peak frame rate may exceed the stated one


class VideoFile(Video):
    kind = "video"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reformatter = VideoReformatter()
        with _open_container(path) as (container, stream):
            check_frame_size(path, stream.cctx.width, stream.cctx.height)
            first, lag = _decode_first_frame(container, stream)
            if first is None:
                raise _build_corruption_error(path, "it has no frames")
            # AVI has no presentation timestamps. Frames are decoded in order, after a fixed delay.
            is_avi, header_rate = container.format.name == "avi", _get_frame_rate(stream)
            self._delay, first_time = None, first.time or 0.0
            if is_avi:
                self._delay = min(first.dts or 0, lag)
                first_time = ((first.dts or 0) - self._delay) * _get_time_base(stream)
            start_time = _get_start_time(container, first_time)
            self._stored_size = first.width, first.height
            self._transposed, self._x_step, self._y_step = _get_orientation(first)
            aspect = float(stream.sample_aspect_ratio or 1)
            header_end_time = _get_header_end_time(container, stream)
            audio_frame_duration = _get_audio_frame_duration(container)
            has_stream_duration = stream.duration is not None
        self._is_interlaced = first.interlaced_frame
        self._timestamps = timestamps = (
            Timestamps(np.zeros(0), 0)
            if is_avi and header_rate and header_end_time
            else _read_cached_timestamps(path, compute_stat_key(path))
        )
        self._header_end_time = 0.0 if timestamps.offsets else header_end_time

        span = float(timestamps.times.max(initial=first_time)) - first_time
        rate = header_rate or ((timestamps.packet_count - 1) / span if span else 25.0)
        # An interlaced stream has a constant rate, but may have a packet for each field.
        peak_rate = 0 if self._is_interlaced else min(timestamps.measure_peak_rate(), MAX_FPS)
        has_variable_rate = peak_rate > rate * (1 + _MAX_RATE_ERROR)
        rate = peak_rate if has_variable_rate else rate

        # A lead of up to one video frame and one audio frame is the encoders' delay.
        max_delay = 1 / rate + audio_frame_duration + TIMESTAMP_TOLERANCE
        starts_late = first_time - start_time > max_delay
        self.time_origin = start_time if starts_late else first_time  # the timestamp of time 0
        self._first_frame_time = first_time - self.time_origin
        # Such a header's duration may or may not count the time before its first timestamp.
        is_ambiguous = not has_stream_duration and first_time > 0.1
        length = span + 1 / rate if span else timestamps.packet_count / rate
        duration = self._first_frame_time + length
        stated_duration = self._header_end_time - self.time_origin
        # At a variable rate, an MP4's header may end before its last frames are shown.
        is_too_short = stated_duration < duration - _MAX_MISSING_FRAMES / rate
        if header_rate and self._header_end_time and not (is_ambiguous or is_too_short):
            duration = stated_duration

        # Earlier releases gave other frames for these files, so their cache entries are invalid.
        self.needs_correction = bool(
            starts_late
            or has_variable_rate
            or timestamps.offsets
            or self._is_interlaced
            or is_hdr(first)
        )
        size = (first.height, first.width) if self._transposed else self._stored_size
        super().__init__(
            str(path), rate, duration, size, aspect if self._transposed else 1 / aspect
        )

    def _iterate_source_frames(self, start: float) -> TimedFrameGenerator:
        if self._is_interlaced:  # the deinterlacer also reads the preceding frame
            start -= 1 / self._source_fps
        # Some containers seek past the key frame, so try further back until it is found.
        for rewind in (0, 2, 16, np.inf):
            target = start - rewind if start - rewind > self._first_frame_time else 0
            with _open_container(self._path) as (container, stream):
                first_packet_index = 0
                # FFmpeg cannot seek across a discontinuity, and in MPEG-PS it may give the frames
                # after a seek wrong timestamps. So packets are skipped instead.
                if target and (self._timestamps.offsets or container.format.name == "mpeg"):
                    first_packet_index = self._timestamps.find_key_packet(self.time_origin + target)
                elif target:
                    container.seek(
                        int((self.time_origin + target) / _get_time_base(stream)), stream=stream
                    )
                frames = deinterlace_frames(
                    self._decode_frames(container, stream, first_packet_index)
                )
                time, frame = next(frames, (np.inf, None))
                if target and time > start + 0.5 / self._source_fps:
                    continue
                for next_time, next_frame in frames:
                    if frame is not None:
                        yield next_time, next_frame is None, partial(self._load_pixels, time, frame)
                    time, frame = next_time, next_frame
                return

    def _decode_frames(
        self, container: InputContainer, stream: av.VideoStream, first_packet_index: int
    ) -> TimedFrames:
        time = self._first_frame_time - 1 / self._source_fps
        end_time = video_end_time = -np.inf
        index, offset, offsets = -1, 0, self._timestamps.offsets
        for packet, follows_gap in _iterate_packets(container):
            is_video = packet.stream is stream
            if is_video and packet.size:
                index += 1
                offset = offsets.get(index, offset)
            if index < first_packet_index - (not is_video):
                continue
            # Where two MPEG-TS files are joined, the continuity counter jumps with no data lost.
            is_damaged = (
                is_video
                and packet.is_corrupt
                and not any(index + step in offsets for step in range(3))
            )
            if follows_gap or is_damaged:
                cause = f"data is missing after {max(time, 0):.2f} s"
                raise _build_corruption_error(self._path, cause)
            if is_video and packet.pts is not None:
                packet.pts += offset
            end_time = max(end_time, _get_packet_end_time(packet))
            if is_video:
                video_end_time = max(video_end_time, _get_packet_end_time(packet))
                for frame in stream.decode(packet):
                    if (frame.width, frame.height) != self._stored_size:
                        raise self.build_error(
                            "changes its frame size midway; re-encode it at one size"
                        )
                    timestamp = frame.pts if self._delay is None else frame.dts
                    if timestamp is None:
                        time += 1 / self._source_fps
                    else:
                        time = (timestamp - (self._delay or 0)) * _get_time_base(
                            stream
                        ) - self.time_origin
                    yield time, frame
        # If only the container states a duration, it may be that of the audio.
        has_own_duration = stream.duration and container.format.name != "asf"
        end_time = video_end_time if has_own_duration else end_time + _get_audio_delay(container)
        min_end_time = self._header_end_time - _MAX_MISSING_FRAMES / self._source_fps
        # MPEG-TS states no duration, and FFmpeg's estimate may be too long.
        is_stated = self._header_end_time and container.format.name != "mpegts"
        if is_stated and end_time < min_end_time:
            stated_duration = self._header_end_time - self.time_origin
            raise _build_corruption_error(
                self._path, f"it is truncated from {stated_duration:.2f} s"
            )
        yield max(time + 1 / self._source_fps, video_end_time - self.time_origin), None

    def _load_pixels(self, time: float, frame: av.VideoFrame) -> np.ndarray:
        if frame.is_corrupt:
            raise _build_corruption_error(self._path, f"the frame at {time:.2f} s is corrupt")
        pixels = convert_to_rgb(frame, self._reformatter)
        pixels = pixels.swapaxes(0, 1) if self._transposed else pixels
        return np.ascontiguousarray(pixels[:: self._y_step, :: self._x_step])


@contextmanager
def _open_container(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    if not path.is_file():
        raise SltError(f"{path} is not a file or a directory; check the path")
    try:
        with av.open(f"file:{path.absolute()}", options=DEMUXER_OPTIONS) as container:
            streams = [
                stream
                for stream in container.streams.video
                if not stream.disposition & Disposition.attached_pic
            ]
            if not streams:
                raise _build_corruption_error(path, "it has no video stream")
            if streams[0].cctx is None:
                raise _build_corruption_error(path, "its codec is unknown")
            streams[0].cctx.thread_count = 1  # clips run in parallel instead
            yield container, streams[0]
    except PermissionError as error:
        raise SltError(f"{path} cannot be read: {error.strerror}") from None
    except av.FFmpegError as error:
        raise _build_corruption_error(path, str(error.strerror).lower()) from None


def _build_corruption_error(path: Path, cause: str) -> SltError:
    return SltError(f"{path} is damaged or not a video ({cause}); replace it")


@lru_cache(8)  # a long recording is opened once for each of its clips
def _read_cached_timestamps(path: Path, stat_key: str) -> Timestamps:
    """`stat_key` invalidates the cache."""
    with _open_container(path) as (container, stream):
        return read_timestamps(container, stream)


def _decode_first_frame(
    container: InputContainer, stream: av.VideoStream
) -> tuple[av.VideoFrame | None, int]:
    """Return the first frame, if any, and the ticks of the packets that the decoder held back."""
    lag = 0
    for packet in container.demux(stream):
        for frame in stream.decode(packet):
            return frame, lag
        lag += round(1 / ((_get_frame_rate(stream) or 25) * (_get_time_base(stream) or 1)))
    return None, 0


def _get_audio_frame_duration(container: InputContainer) -> float:
    codecs = [stream.cctx for stream in container.streams.audio if stream.cctx]
    return max((c.frame_size / c.sample_rate for c in codecs if c.sample_rate), default=0)


def _get_start_time(container: InputContainer, first_frame_time: float) -> float:
    """Return the timestamp at which a player's clock shows 0: the earliest of any stream."""
    if container.format.name == "avi":
        return 0.0
    if container.start_time is None:
        return first_frame_time
    start_time = container.start_time / av.time_base
    # In other formats, a negative timestamp marks samples that are not played.
    return start_time if has_discontinuous_clock(container) else max(start_time, 0.0)


def _iterate_packets(container: InputContainer) -> Iterator[tuple[av.Packet, bool]]:
    """Yield each packet, and whether both bytes and time are missing before it.

    The Matroska demuxer skips corrupt data without an error, which leaves such a gap.
    """
    skips_corruption = "matroska" in container.format.name
    expected_offset, end_time = np.inf, 0.0
    for packet in container.demux():
        offset = packet.pos or 0
        yield (
            packet,
            skips_corruption
            and offset > expected_offset + 1024
            and (packet.pts or 0) * _get_time_base(packet.stream) > end_time + 0.25,
        )
        expected_offset, end_time = (
            offset + packet.size,
            max(end_time, _get_packet_end_time(packet)),
        )


def _get_audio_delay(container: InputContainer) -> float:
    """Return the seconds of encoder delay, which Matroska's duration counts and timestamps omit."""
    codecs = [stream.cctx for stream in container.streams.audio if stream.cctx]
    return max((c.initial_padding / c.sample_rate for c in codecs if c.sample_rate), default=0)


def _get_time_base(stream: av.stream.Stream | None) -> float:
    return float(stream.time_base or 0) if stream else 0


def _get_packet_end_time(packet: av.Packet) -> float:
    is_avi = packet.stream and packet.stream.container.format.name == "avi"
    timestamp = packet.dts if is_avi else packet.pts
    if timestamp is None:
        return -np.inf
    return (timestamp + (packet.duration or 0)) * _get_time_base(packet.stream)


def _get_header_end_time(container: InputContainer, stream: av.VideoStream) -> float:
    """Return the end timestamp that the header states, or 0 if it states none."""
    if container.format.name in ("mpeg", "mpegvideo"):  # FFmpeg only estimates their duration
        return 0.0
    if container.format.name == "avi" and stream.frames:  # FFmpeg shortens it if truncated
        return stream.frames * _get_time_base(stream)
    if stream.duration:
        return ((stream.start_time or 0) + stream.duration) * _get_time_base(stream)
    return (container.duration or 0) / av.time_base


def _get_frame_rate(stream: av.VideoStream) -> float | None:
    """Return the nominal frame rate, or the average if the two differ by over 10 %."""
    nominal, average = float(stream.guessed_rate or 0), float(stream.average_rate or 0)
    rate = average if abs(nominal - average) > 0.1 * average > 0 else nominal
    return rate if 0 < rate < 1000 else None  # 1000 is the time base, not a frame rate


def _get_orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Return, from the display matrix, whether to swap the axes, and the x and y steps."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return False, 1, 1
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    transposed = abs(b) > abs(a)
    x, y = (c, b) if transposed else (a, d)
    return transposed, -1 if x < 0 else 1, -1 if y < 0 else 1
