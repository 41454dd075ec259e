import os
import tracemalloc
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from slt_fairseq.errors import SltError
from slt_fairseq.media import video as video_module
from slt_fairseq.media.opening import open_video
from tests.footage import write_frames, write_video

H264 = {"codec": "libx264", "options": {"g": "12", "x264-params": "bframes=2:b-adapt=0:scenecut=0"}}
ENCODINGS = {
    "a.mp4": H264,
    "a.mov": H264,
    "a.mkv": H264,
    "a.mts": H264,
    "a.flv": H264,
    "h264.avi": H264,
    "mpeg4.avi": {"codec": "mpeg4", "options": {"bf": "2"}},
    "a.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "a.wmv": {"codec": "wmv2"},
    "a.webm": {"codec": "libvpx", "options": {"g": "12"}},
    "live.webm": {"codec": "libvpx", "muxer": {"live": "1"}},
    "fragments.mp4": H264 | {"muxer": {"movflags": "frag_keyframe+empty_moov"}},
}
IMAGE = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)


def iterate_numbered_frames(count):
    """Yield frames that encode their index in ten bars, which survive lossy compression."""
    for n in range(count):
        bars = np.repeat(255 * (n >> np.arange(10) & 1), 16).astype(np.uint8)
        yield np.broadcast_to(bars[:, None], (32, 160, 3)).copy()


def read_frame_numbers(video, fps=None):
    return [
        int((frame[16, 8::16, 0] > 127) @ 2 ** np.arange(10)) for frame in video.iterate_frames(fps)
    ]


def get_read_error(path, start=None, end=None):
    with pytest.raises(SltError) as error:
        list(open_video(path).select_segment(start, end).iterate_frames())
    assert str(path) in str(error.value)
    return str(error.value)


def make_audio_writer(seconds, codec="aac"):
    def prepare(container, _):
        audio = container.add_stream(codec, 8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), "f4"), "fltp", "mono")
        frame.sample_rate, frame.pts = 8000, 0
        container.mux(audio.encode(frame) + audio.encode())

    return prepare


@pytest.mark.parametrize("name", ENCODINGS)
@pytest.mark.parametrize("fps", [25, 30000 / 1001])
def test_every_frame_is_decoded_once_and_segments_are_exact(tmp_path, name, fps):
    path = write_video(tmp_path / name, iterate_numbered_frames(200), fps, **ENCODINGS[name])
    video = open_video(path)
    assert (*video.size, video.y_scale) == (160, 32, 1)
    assert video.fps == pytest.approx(fps)
    assert video.duration == pytest.approx(200 / fps, abs=0.1)
    assert read_frame_numbers(video) == list(range(200))
    for first, length in np.random.default_rng(1).integers(1, 100, (6, 2)):
        shift = 0.5 * (first % 2)  # on a frame, or halfway between two
        segment = video.select_segment((first - shift) / fps, (first + length - shift) / fps)
        assert read_frame_numbers(segment) == list(range(first, first + length))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "directory"])
def test_other_rates_take_the_nearest_frame(tmp_path, name):
    write = write_frames if name == "directory" else write_video
    video = open_video(write(tmp_path / name, iterate_numbered_frames(25)))
    assert read_frame_numbers(video, 12) == [0, 2, 4, 6, 8, 10, 12, 15, 17, 19, 21, 23]
    assert read_frame_numbers(video, 50) == [n // 2 for n in range(50)]
    assert read_frame_numbers(video, 0.1) == [0]
    for fps in np.random.default_rng(0).uniform(3, 90, 10):
        indices = np.array(read_frame_numbers(video, fps))
        assert len(indices) == video.estimate_frame_count(fps)
        assert np.abs(indices - np.arange(len(indices)) * 25 / fps).max() < 1


def test_the_default_frame_rate_is_at_most_60(tmp_path):
    video = open_video(write_video(tmp_path / "a.mp4", iterate_numbered_frames(24), 120))
    assert video.fps == 60
    assert read_frame_numbers(video) == list(range(0, 24, 2))


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_variable_rate_holds_each_frame_until_the_next(tmp_path, name):
    times = [0, 0.1, 0.2, 0.7, 0.74, 0.8, 0.9]
    path = write_video(tmp_path / name, iterate_numbered_frames(7), 10, times=times)
    assert read_frame_numbers(open_video(path).select_segment(0, 1), 10) == [
        0,
        1,
        2,
        2,
        2,
        2,
        2,
        4,
        5,
        6,
    ]
    assert set(read_frame_numbers(open_video(path).select_segment(0.3, 0.6))) == {2}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mts"])
def test_time_counts_from_the_start_of_the_container(tmp_path, name):
    path = write_video(
        tmp_path / name, iterate_numbered_frames(50), times=7 + np.arange(50) / 25, **H264
    )
    assert open_video(path).duration == pytest.approx(2, abs=0.05)
    assert open_video(path).time_origin == pytest.approx(7, abs=0.1)
    assert read_frame_numbers(open_video(path)) == list(range(50))
    assert read_frame_numbers(open_video(path).select_segment(1, 1.2)) == [25, 26, 27, 28, 29]


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "aac"), ("a.mkv", "aac"), ("a.mkv", "libmp3lame"), ("a.asf", "aac")],
)
def test_audio_may_be_longer_than_video(tmp_path, name, codec):
    path = write_video(
        tmp_path / name, iterate_numbered_frames(25), prepare=make_audio_writer(3, codec)
    )
    assert read_frame_numbers(open_video(path)) == list(range(25))


def test_a_segment_is_reached_by_seeking(tmp_path):
    path = write_video(tmp_path / "a.mp4", iterate_numbered_frames(300), **H264)
    with av.open(str(path)) as container:
        middle = [(packet.pos, packet.size) for packet in container.demux()][100]
    with path.open("r+b") as file:
        file.seek(middle[0])
        file.write(b"\xff" * middle[1])
    assert "damaged" in get_read_error(path)
    assert read_frame_numbers(open_video(path).select_segment(10, 10.1)) == [250, 251, 252]


@pytest.mark.parametrize("name", ["a.mp4", "directory"])
def test_segments_outside_the_video_are_rejected(tmp_path, name):
    path = (write_frames if name == "directory" else write_video)(
        tmp_path / name, iterate_numbered_frames(25)
    )
    assert read_frame_numbers(open_video(path).select_segment(0.9, 1.4)) == [23, 24]
    assert "lasts 1.00 s, but the segment ends at 900 s" in get_read_error(path, end=900)
    for start, end in [(1, 1.5), (0.5, 0.5), (0.5, 0.2), (0.41, 0.42), (-1, 1), (np.nan, 1)]:
        assert "has no frames" in get_read_error(path, start=start, end=end)


@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_rotation_is_applied_once(tmp_path, rotation):
    video = open_video(write_video(tmp_path / "a.mp4", [IMAGE] * 2, rotation=rotation))
    assert video.size == (32, 24)
    for frame in video.iterate_frames():
        assert frame.flags.c_contiguous
        np.testing.assert_array_equal(frame, IMAGE)


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ((0, 1, -1, 0), np.rot90(IMAGE, -1)),  # an upright phone's: a quarter turn clockwise
        ((-1, 0, 0, 1), IMAGE[:, ::-1]),
        ((1, 0, 0, -1), IMAGE[::-1]),
        ((0, 1, 1, 0), IMAGE.swapaxes(0, 1)),
    ],
)
def test_display_matrices(tmp_path, matrix, expected):
    a, b, c, d = (value << 16 for value in matrix)

    def prepare(_, stream):
        stream.set_display_matrix([a, b, 0, c, d, 0, 0, 0, 1 << 30])

    path = write_video(tmp_path / "a.mov", [IMAGE], prepare=prepare)
    np.testing.assert_array_equal(list(open_video(path).iterate_frames()), [expected])


@pytest.mark.parametrize(("rotation", "y_scale"), [(0, 0.75), (90, 4 / 3)])
def test_pixels_that_are_not_square(tmp_path, rotation, y_scale):
    def prepare(_, stream):
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    path = write_video(tmp_path / "a.mp4", [IMAGE], rotation=rotation, prepare=prepare)
    assert open_video(path).y_scale == pytest.approx(y_scale)


@pytest.mark.parametrize("name", ["a.mp4", "fast.mp4", "a.mkv", "a.webm", "mpeg4.avi"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6, "whole packets"])
def test_a_truncated_file_is_rejected(tmp_path, name, kept):
    encoding = ENCODINGS.get(name, H264 | {"muxer": {"movflags": "faststart"}})
    path = write_video(tmp_path / name, iterate_numbered_frames(100), **encoding)
    with av.open(str(path)) as container:
        packet_offset = [packet.pos for packet in container.demux()][60]
    os.truncate(path, packet_offset if kept == "whole packets" else int(kept * path.stat().st_size))
    assert "damaged" in get_read_error(path)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "live.webm"])
def test_a_file_with_zeroed_bytes_is_rejected(tmp_path, name):
    path = write_video(tmp_path / name, iterate_numbered_frames(600), **ENCODINGS[name])
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 3)
        file.write(bytes(3000))
    assert "damaged" in get_read_error(path)


def test_non_video_input_is_rejected(tmp_path):
    (tmp_path / "text.mp4").write_text("<html>404</html>")
    with av.open(str(tmp_path / "audio.mp4"), "w") as container:
        make_audio_writer(1)(container, None)
    assert "not a video" in get_read_error(tmp_path / "text.mp4")
    assert "no video stream" in get_read_error(tmp_path / "audio.mp4")
    assert "not a file" in get_read_error(tmp_path / "missing.mp4")
    assert "holds no frames" in get_read_error(tmp_path)


def test_a_change_of_frame_size_is_rejected(tmp_path):
    first = write_video(tmp_path / "a.mts", [IMAGE] * 9, **H264)
    second = write_video(
        tmp_path / "b.mts", iterate_numbered_frames(9), times=np.arange(9, 18) / 25, **H264
    )
    first.write_bytes(first.read_bytes() + second.read_bytes())
    assert "changes its frame size" in get_read_error(first)
    directory = write_frames(tmp_path / "frames", [IMAGE, IMAGE[1:]])
    assert "images0002.png is 32x23 pixels" in get_read_error(directory)


@pytest.mark.parametrize(
    "name", ["-a.mp4", "pipe:0", "concat:a|b", "%03d.mp4", "a.m3u8", "ü ?#.mp4"]
)
def test_any_name_is_a_plain_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    path = write_video(tmp_path / "plain.mp4", iterate_numbered_frames(3)).rename(name)
    assert read_frame_numbers(open_video(path)) == [0, 1, 2]


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "a.mp4", iterate_numbered_frames(3))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile a.mp4\n")
    assert "not a video" in get_read_error(tmp_path / "list.mp4")


def test_non_utf8_tags_are_ignored(tmp_path):
    path = write_video(tmp_path / "a.avi", iterate_numbered_frames(3), codec="mpeg4")
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert read_frame_numbers(open_video(path)) == [0, 1, 2]


def test_size_and_frame_count_limits(tmp_path, monkeypatch):
    wide = [np.zeros((16, 8200, 3), np.uint8)]
    assert "limit is 8K" in get_read_error(write_video(tmp_path / "wide.mp4", wide))
    assert "limit is 8K" in get_read_error(write_frames(tmp_path / "wide", wide))
    hour = write_video(tmp_path / "a.mkv", iterate_numbered_frames(3), times=[0, 0.04, 3600])
    with pytest.raises(SltError, match="over 50,000 frames"):
        open_video(hour).iterate_frames(25)
    assert read_frame_numbers(open_video(hour).select_segment(0, 0.1), 25) == [0, 1, 1]
    monkeypatch.setattr(video_module, "MAX_FRAMES", 5)
    assert (
        len(
            read_frame_numbers(
                open_video(write_video(tmp_path / "five.mp4", iterate_numbered_frames(5)))
            )
        )
        == 5
    )
    assert "over 5 frames" in get_read_error(
        write_video(tmp_path / "six.mp4", iterate_numbered_frames(6))
    )


def test_a_directory_uses_the_given_frame_rate(tmp_path):
    directory = write_frames(tmp_path / "frames", iterate_numbered_frames(12), "{}.jpg")
    (directory / "profile.py.lprof").write_text("not a frame")
    video = open_video(directory, 10).select_segment(0.8, 1.1)
    assert (video.fps, video.duration, video.y_scale) == (10, 1.2, 1)
    assert read_frame_numbers(video) == [8, 9, 10]


def test_image_modes_and_orientations(tmp_path):
    grey = IMAGE[..., 0]
    exif = Image.Exif()
    exif[0x0112] = 6  # to be expected a quarter turn clockwise
    Image.fromarray(np.dstack([IMAGE, np.full_like(grey, 255)])).save(tmp_path / "1.png")
    Image.fromarray(np.rot90(IMAGE)).save(tmp_path / "2.png", exif=exif)
    Image.fromarray(np.rot90(IMAGE)).save(tmp_path / "3.tif", exif=exif)
    Image.fromarray(grey).save(tmp_path / "4.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "5.png")
    expected = [IMAGE] * 3 + [np.dstack([grey] * 3)] * 2
    np.testing.assert_array_equal(list(open_video(tmp_path).iterate_frames()), expected)


@pytest.mark.parametrize("suffix", ["png", "jpg"])
@pytest.mark.parametrize("kept", [0, 30, 900])
def test_an_unreadable_image_is_reported(tmp_path, suffix, kept):
    write_frames(tmp_path, [IMAGE] * 3, "{}." + suffix)
    os.truncate(tmp_path / f"2.{suffix}", kept)
    assert f"2.{suffix} cannot be read" in get_read_error(tmp_path)


def test_frames_are_streamed(tmp_path):
    frame = np.zeros((240, 320, 3), np.uint8)
    video = open_video(write_video(tmp_path / "a.mp4", [frame] * 200, rotation=90))
    tracemalloc.start()
    count = sum(1 for _ in video.iterate_frames())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 200
    assert peak < 5 * frame.nbytes


def test_real_videos_have_their_published_lengths(real_data):
    rows = (real_data / "phoenix14t/frame_counts.tsv").read_text().splitlines()
    lengths = {cells[0]: cells[-1] for cells in (row.split("\t") for row in rows)}
    paths = sorted((real_data / "phoenix14t/videos").glob("*.mp4"))
    counts = [sum(1 for _ in open_video(path).iterate_frames()) for path in paths]
    assert len(paths) == 12
    assert counts == [int(lengths[path.stem]) for path in paths]
