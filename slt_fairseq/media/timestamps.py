"""Reads a video stream's timestamps without decoding, for its frame rate and discontinuities."""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import av
import numpy as np
from av.container import InputContainer
from av.format import Flags

_MAX_BACKWARD_SECONDS = 0.05  # of a key frame's timestamp; more is a discontinuity
_MAX_FORWARD_SECONDS = 10  # FFmpeg's dts_delta_threshold, for MPEG-TS and MPEG-PS
_RATE_WINDOW_LENGTH = 4  # frame intervals; averages out jitter and millisecond rounding


@dataclass
class Timestamps:
    """Times are seconds on the container's clock, with discontinuities removed."""

    times: np.ndarray  # sorted, of the frames that state one
    packet_count: int
    # By the index of the packet after each discontinuity: the ticks to add from there on.
    offsets: dict[int, int] = field(default_factory=dict)
    key_frames: list[tuple[float, int]] = field(default_factory=list)  # time and packet index

    def measure_peak_rate(self) -> float:
        """Return the frame rate of the stream's fastest passages, or 0 for a single frame."""
        times = np.unique(self.times)
        length = min(_RATE_WINDOW_LENGTH, len(times) - 1)
        if length < 1:
            return 0.0
        rates = length / (times[length:] - times[:-length])
        return round(float(np.median(rates[rates >= 0.75 * rates.max()])), 3)

    def find_key_packet(self, time: float) -> int:
        """Return the packet index of the last key frame at or before `time`."""
        return max((index for key_time, index in self.key_frames if key_time <= time), default=0)


def has_discontinuous_clock(container: InputContainer) -> bool:
    """Return whether the format's timestamps may start anywhere, wrap and jump, as in MPEG-TS."""
    return bool(container.format.flags & Flags.ts_discont.value)


def read_timestamps(container: InputContainer, stream: av.VideoStream) -> Timestamps:
    """Read the index of a constant-rate MP4, or else all packets of the new `container`."""
    time_base = float(stream.time_base or 0)
    if "mp4" in container.format.name and len(stream.index_entries) >= stream.frames > 0:
        ticks = [entry.timestamp for entry in stream.index_entries if not entry.is_discard]
        # It holds decoding times, which at a variable rate lie far from the presentation times.
        steps = np.diff(ticks)
        if steps.size and stream.duration and steps.max() < 1.5 * steps.min():
            start = (stream.start_time or 0) - ticks[0]
            return Timestamps((np.array(ticks) + start) * time_base, len(ticks))

    parts = _split_at_discontinuities(container, stream)
    timestamps = Timestamps(np.zeros(0), sum(map(len, parts)))
    times, first_index, end = [], 0, None
    for part in parts:
        timed = [
            (index, pts, is_key)
            for index, (pts, is_key) in enumerate(part, first_index)
            if pts is not None
        ]
        ticks = sorted(pts for _, pts, _ in timed)
        offset = 0 if end is None or not ticks else end - ticks[0]
        if first_index:
            timestamps.offsets[first_index] = offset
        if ticks:
            # In MPEG-PS, the last packets may state no timestamp.
            interval = int(np.diff(ticks).min()) if len(ticks) > 1 else 1
            untimed_count = first_index + len(part) - 1 - timed[-1][0]
            end = ticks[-1] + offset + interval * (1 + untimed_count)
        times += [(pts + offset) * time_base for pts in ticks]
        timestamps.key_frames += [
            ((pts + offset) * time_base, index) for index, pts, is_key in timed if is_key
        ]
        first_index += len(part)
    timestamps.times = np.array(times)
    return timestamps


def _split_at_discontinuities(
    container: InputContainer, stream: av.VideoStream
) -> list[list[tuple[int | None, bool]]]:
    """Return the continuous parts: each packet's presentation timestamp and key frame flag."""
    time_base, may_jump = float(stream.time_base or 0), has_discontinuous_clock(container)
    parts: list[list[tuple[int | None, bool]]] = [[]]
    latest, previous_dts, audio_seconds = -math.inf, None, 0.0
    with suppress(av.FFmpegError):  # damage is reported when its frames are read
        for packet in container.demux([stream, *container.streams.audio[:1]]):
            if packet.stream is not stream:
                audio_seconds += (packet.duration or 0) * float(packet.time_base or 0)
                continue
            if not packet.size:
                continue
            pts, dts = None if packet.is_discard else packet.pts, packet.dts
            is_restart = (
                pts is not None
                and packet.is_keyframe
                and (latest - pts) * time_base > _MAX_BACKWARD_SECONDS
            )
            if may_jump and dts is not None and previous_dts is not None:
                step = (dts - previous_dts) * time_base
                # A gap during which the audio continues is a still picture.
                is_restart |= step < -0.5 or step > max(_MAX_FORWARD_SECONDS, 2 * audio_seconds)
            if is_restart:
                parts.append([])
                latest, previous_dts = -math.inf, None
            parts[-1].append((pts, packet.is_keyframe))
            latest = latest if pts is None else max(latest, pts)
            previous_dts, audio_seconds = previous_dts if dts is None else dts, 0.0
    return parts
