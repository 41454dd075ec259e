"""Late starts, variable rates, timestamp discontinuities, interlacing and HDR."""

from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.reformatter import ColorRange, Colorspace

from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.features.clip_cache import ClipCache
from slt_fairseq.files import compute_sha256, hash_lines
from slt_fairseq.media.opening import open_video
from tests.footage import write_video
from tests.media.test_video import (
    ENCODINGS,
    H264,
    iterate_numbered_frames,
    make_audio_writer,
    read_frame_numbers,
)

COLOR = np.array([200, 150, 120])
HLG, PQ = 18, 16  # transfer characteristics of ITU-T H.273


def write_numbered_video(path, times, first=0, **encoder):
    frames = list(iterate_numbered_frames(first + len(times)))[first:]
    return write_video(path, frames, times=times, **ENCODINGS[path.name] | encoder)


def write_late_video(path, delay):
    """Write 50 frames that start `delay` seconds after the audio."""
    codec = "libopus" if path.suffix == ".webm" else "libmp3lame"
    with av.open(str(path), "w", options=ENCODINGS[path.name].get("muxer", {})) as container:
        encoder = ENCODINGS[path.name]
        video = container.add_stream(encoder["codec"], 25, options=encoder.get("options", {}))
        video.cctx.width, video.cctx.height, video.cctx.pix_fmt = 160, 32, "yuv420p"
        audio = container.add_stream(codec, 48000, layout="mono")
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 96000), "f4"), "fltp", "mono")
        samples.sample_rate, samples.pts = 48000, round(48000 * max(0, -delay))
        container.mux(audio.encode(samples) + audio.encode())
        for index, pixels in enumerate(iterate_numbered_frames(50), round(25 * max(0, delay))):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


def encode_frames(path, frames, codec="libx264", options=None, **properties):
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, options=options or {})
        stream.cctx.width, stream.cctx.height = frames[0].width, frames[0].height
        stream.cctx.pix_fmt = frames[0].format.name
        for name, value in properties.items():
            setattr(stream.cctx, name, value)
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base = index, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def write_interlaced_video(path, field_order="tff"):
    """Write 20 frames of a bar that moves by 4 pixels from each field to the next."""
    frames, first_row = [], field_order == "bff"
    for index in range(20):
        pixels = np.zeros((64, 192, 3), np.uint8)
        pixels[first_row::2, 8 * index : 8 * index + 16] = 255
        pixels[1 - first_row :: 2, 8 * index + 4 : 8 * index + 20] = 255
        frames.append(av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p"))
    graph = av.filter.Graph()
    nodes = (
        graph.add_buffer(frames[0], time_base=Fraction(1, 25)),
        graph.add("setfield", field_order),
    )
    graph.link_nodes(*nodes, graph.add("buffersink")).configure()
    frames = [graph.vpush(frame) or graph.vpull() for frame in frames]
    return encode_frames(path, frames, options={"flags": "+ildct+ilme", "qp": "4", "g": "5"})


def write_hdr_video(path, transfer):
    """Write `COLOR` by the equations of ITU-R BT.2100, with white at 203 cd/m² (BT.2408)."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    luma_weights = np.array([0.2627, 0.678, 0.0593])
    nits = 203 * (to_bt2020 @ (COLOR / 255) ** 2.4)
    if transfer == PQ:
        power = (nits / 10000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        scene = nits / 1000 * (luma_weights @ nits / 1000) ** (-0.2 / 1.2)
        logarithmic = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)
    luma = luma_weights @ signal
    chroma = 512 + 896 * (signal[[2, 0]] - luma) / (1.8814, 1.4746)
    frame = av.VideoFrame(64, 64, "yuv420p10le")
    for plane, value in zip(frame.planes, [64 + 876 * luma, *chroma], strict=True):
        plane.update(np.full(plane.buffer_size // 2, round(value), "<u2").tobytes())
    properties = {"color_trc": transfer, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    return encode_frames(path, [frame], options={"qp": "1"}, **properties)


@pytest.mark.parametrize(
    "name", ["a.mp4", "a.mkv", "a.webm", "live.webm", "a.mts", "a.mpg", "a.flv", "mpeg4.avi"]
)
def test_video_that_starts_after_the_audio(tmp_path, name):
    video = open_video(write_late_video(tmp_path / name, 1.6))
    assert (video.fps, video.duration) == pytest.approx((25, 3.6), abs=0.1)
    numbers = read_frame_numbers(video)
    lead = len(numbers) - 50  # the encoders' delays add up to a frame
    assert 40 <= lead <= 41 and numbers == [0] * lead + list(range(50))
    for first in (0, 35, 45, 80):
        segment = video.select_segment(first / 25, (first + 10) / 25)
        assert read_frame_numbers(segment) == numbers[first : first + 10]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.mts", "a.mpg", "h264.avi"])
@pytest.mark.parametrize("delay", [0, -1])
def test_audio_that_starts_with_or_after_the_video(tmp_path, name, delay):
    video = open_video(write_late_video(tmp_path / name, delay))
    assert read_frame_numbers(video) == list(range(50)) and not video.needs_correction


@pytest.mark.parametrize("name", ["a.mp4", "fragments.mp4", "a.mkv", "live.webm", "a.mts"])
@pytest.mark.parametrize("still_count", [0, 45])
def test_a_variable_rate_loses_no_frame(tmp_path, name, still_count):
    times = np.cumsum([0] + [0.6] * still_count + [0.04] * 30 + [3] * 4)
    video = open_video(write_numbered_video(tmp_path / name, times))
    numbers = read_frame_numbers(video)
    assert video.fps == pytest.approx(25) and sorted(set(numbers)) == list(range(len(times)))
    assert [numbers.index(n) for n in range(len(times))] == np.round(25 * times).tolist()
    segment = video.select_segment(times[-3] + 1, times[-3] + 2)
    assert read_frame_numbers(segment) == [len(times) - 3] * 25


@pytest.mark.parametrize("seed", range(3))
def test_timestamp_jitter_keeps_the_stated_rate(tmp_path, seed):
    times = np.arange(100) / 25 + np.random.default_rng(seed).uniform(0, 0.008, 100)
    video = open_video(write_numbered_video(tmp_path / "a.mkv", times))
    assert video.fps == 25 and read_frame_numbers(video)[:100] == list(range(100))


@pytest.mark.parametrize("name", ["a.mpg", "a.mts"])
@pytest.mark.parametrize("starts", [(0, 0, 0), (500, 3, 4), (0, 3600, 1)])
def test_joined_streams_play_in_sequence(tmp_path, name, starts):
    path, parts = tmp_path / name, []
    for index, start in enumerate(starts):
        parts.append(
            write_numbered_video(path, start + np.arange(40) / 25, 40 * index).read_bytes()
        )
    path.write_bytes(b"".join(parts))
    video = open_video(path)
    assert video.duration == pytest.approx(4.8, abs=0.1) and video.needs_correction
    assert read_frame_numbers(video) == list(range(120))
    for first in (5, 35, 40, 53, 78, 110):
        segment = video.select_segment(first / 25, (first + 10) / 25)
        assert read_frame_numbers(segment) == list(range(first, first + 10))


def test_a_gap_with_audio_is_a_still_picture(tmp_path):
    times = np.r_[np.arange(10), 300 + np.arange(10)] / 25
    options = {"muxer": {"max_interleave_delta": "0"}, "prepare": make_audio_writer(13)}
    path = write_video(
        tmp_path / "a.mts", iterate_numbered_frames(20), times=times, codec="mpeg2video", **options
    )
    assert read_frame_numbers(open_video(path).select_segment(6, 6.2)) == [9] * 5


@pytest.mark.parametrize(("name", "seconds"), [("a.mpg", 2), ("a.mts", 2), ("a.mts", 61)])
def test_timestamps_that_wrap(tmp_path, name, seconds):
    count = 25 * (seconds + 4)
    times = int(2**33 / 90000) - seconds + np.arange(count) / 25
    video = open_video(write_numbered_video(tmp_path / name, times))
    assert video.duration == pytest.approx(count / 25, abs=0.1)
    segment = video.select_segment(seconds - 1, seconds + 2)
    assert read_frame_numbers(segment) == [n % 1024 for n in range(count - 125, count - 50)]
    segment = video.select_segment(seconds + 3, None)
    assert read_frame_numbers(segment) == [n % 1024 for n in range(count - 25, count)]


@pytest.mark.parametrize("name", ["a.mp4", "a.mts"])
@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_interlaced_video_shows_its_first_field(tmp_path, name, field_order):
    video = open_video(write_interlaced_video(tmp_path / name, field_order))
    frames = np.array(list(video.iterate_frames()))
    assert len(frames) == 20
    for index, frame in enumerate(frames[1:-1, 4:-4, :, 0], 1):
        expected = np.isin(np.arange(192), range(8 * index, 8 * index + 16))
        assert ((frame > 127) == expected).all()
    np.testing.assert_array_equal(
        list(video.select_segment(0.4, 0.6).iterate_frames()), frames[10:15]
    )


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_is_converted_to_sdr(tmp_path, transfer):
    (frame,) = open_video(write_hdr_video(tmp_path / "a.mp4", transfer)).iterate_frames()
    np.testing.assert_allclose(frame[32, 32], COLOR, atol=8)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv420p10le"])
@pytest.mark.parametrize("color_range", [ColorRange.MPEG, ColorRange.JPEG])
@pytest.mark.parametrize("is_interlaced", [False, True])
def test_color_range_matrix_and_depth(tmp_path, pixel_format, color_range, is_interlaced):
    frame = av.VideoFrame.from_ndarray(np.full((64, 64, 3), (230, 40, 20), np.uint8), "rgb24")
    frame = frame.reformat(
        format=pixel_format, dst_colorspace=Colorspace.ITU709, dst_color_range=color_range
    )
    options = {"qp": "1", "flags": "+ildct" if is_interlaced else "-ildct"}
    path = encode_frames(
        tmp_path / "a.mp4", [frame], options=options, colorspace=1, color_range=color_range
    )
    (actual,) = open_video(path).iterate_frames()
    np.testing.assert_allclose(actual[32, 32], (230, 40, 20), atol=4)


def write_empty_entry(job):
    job.output.touch()


def test_only_videos_that_were_misread_get_new_cache_keys(tmp_path):
    paths = [
        write_video(tmp_path / "plain.mp4", iterate_numbered_frames(9), **H264),
        write_late_video(tmp_path / "a.mkv", 1),
        write_numbered_video(tmp_path / "a.mp4", np.r_[np.arange(20) / 25, 3:9]),
        write_interlaced_video(tmp_path / "interlaced.mp4"),
        write_hdr_video(tmp_path / "hdr.mp4", HLG),
    ]
    clips = [Clip(path.name, "", "", "", str(path)) for path in paths]
    cache = ClipCache(tmp_path / "cache", VideoMetadata(), "settings")
    entries, _ = cache.populate(write_empty_entry, clips, 1, "tracking")
    released_keys = [
        repr((hash_lines([compute_sha256(path)]), None, None, False, False, "settings"))
        for path in paths
    ]
    is_reused = [
        entries[clip].stem == hash_lines([key])[:32]
        for clip, key in zip(clips, released_keys, strict=True)
    ]
    assert is_reused == [True, False, False, False, False]
