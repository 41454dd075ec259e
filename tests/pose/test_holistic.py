import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from pose_format import Pose
from pose_format.numpy import NumPyPoseBody

from slt_fairseq.cli.main import main
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.errors import SltError
from slt_fairseq.features.process_pool import run_jobs
from slt_fairseq.features.tracking import track_clips
from slt_fairseq.media import overlay
from slt_fairseq.media.opening import open_video
from slt_fairseq.pose import layout
from slt_fairseq.pose.header import build_components
from slt_fairseq.pose.pose_file import PoseFile, write_pose
from slt_fairseq.pose.pose_track import PoseTrack
from slt_fairseq.pose.trackers.base import BODY, FACE, HANDS
from slt_fairseq.pose.trackers.registry import create_tracker
from tests.footage import draw_signer_frames, read_pose, write_frames, write_video
from tests.helpers import REPOSITORY_ROOT

FRAMES = draw_signer_frames(5)
BLANK = np.full_like(FRAMES[0], 120)


def run_python(script, *arguments, **options):
    command = [sys.executable, "-c", script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, **options)


def run_slt_process(*arguments, before="", **options):
    script = f"import sys\n{before}\nfrom slt_fairseq.cli.main import main; sys.exit(main())"
    return run_python(script, *arguments, **options)


def track_video(video, **options):
    return video.track_pose(create_tracker(), **options)


def read_frame_count_and_fps(path):
    file = PoseFile(path)
    return file.frame_count, file.fps


def save_track(path):
    np.save(path.with_suffix(".npy"), track_video(open_video(path)).data)


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clip") / "-a.mp4", FRAMES)


@pytest.fixture(scope="module")
def reference_track(clip):
    return track_video(open_video(clip))


@pytest.fixture
def random_track():
    data = np.random.default_rng(0).uniform(0.1, 1, (4, 543, 4)).astype(np.float32)
    data[1, 501:522] = 0
    return PoseTrack(data, 30000 / 1001, 210, 260)


def test_landmarks_are_those_of_mediapipe_0_10_14(tmp_path):
    """The sample is that release's output for a signer who appears, vanishes and returns."""
    frames = [BLANK, *FRAMES[:3], BLANK, BLANK, *FRAMES[3:]]
    data = track_video(open_video(write_frames(tmp_path, frames))).data
    expected = np.load(REPOSITORY_ROOT / "tests/samples/holistic.npz")["landmarks"]
    assert data.dtype == np.float32
    assert not data[0].any() and data[[1, -1], :, 3].all()
    np.testing.assert_array_equal(data[..., 3] > 0, expected[..., 3] > 0)
    np.testing.assert_allclose(data[..., 3], expected[..., 3], atol=0.02)
    distances = np.linalg.norm((data - expected)[data[:, 0, 3] > 0, :, :3], axis=-1)
    for part in (BODY, FACE, *HANDS):
        assert np.median(distances[:, part]) < 0.5


def test_landmarks_that_a_released_version_cached_are_reused(tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"not decoded")
    cached = tmp_path / "landmarks/d9eed12dcfeca3f3577d357b1138c3cb.npz"
    cached.parent.mkdir()
    cached.touch()
    clip = Clip("a", "", "", "text", str(tmp_path / "a.mp4"))
    result = track_clips([clip], VideoMetadata(25.0, 1.0, False), tmp_path, 1, create_tracker())
    assert result == ({clip: cached}, {})


def test_threads_do_not_share_an_interpreter(clip, reference_track):
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(lambda _: track_video(open_video(clip)), range(2)):
            np.testing.assert_array_equal(result.data, reference_track.data)


def test_left_is_the_signers_left(reference_track):
    points = reference_track.to_landmarks().points
    left, right = points[:, layout.LEFT_HAND], points[:, layout.RIGHT_HAND]
    assert (left[..., 0] > 105).all()
    assert (right[..., 0] < 105).all()
    assert np.abs(left[:, 0] - points[:, layout.LEFT_WRIST]).max() < 20
    assert np.abs(points[:, layout.FACE.start] - (105, 61)).max() < 5  # the tip of the nose


def test_results_are_independent_of_order_and_job_count(tmp_path, capfd):
    paths = [
        write_video(tmp_path / f"{seed}.mp4", draw_signer_frames(3, seed)) for seed in range(3)
    ]
    expected_tracks = [track_video(open_video(path)).data for path in paths]
    assert not np.array_equal(expected_tracks[0], expected_tracks[1])
    for order, jobs in [(paths[::-1], 1), (paths, 2)]:
        assert run_jobs(save_track, order, jobs, "tracking") == {}
        for path, expected in zip(paths, expected_tracks, strict=True):
            np.testing.assert_array_equal(np.load(path.with_suffix(".npy")), expected)
            path.with_suffix(".npy").unlink()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_a_rotated_video_matches_the_upright_one(tmp_path, reference_track, rotation):
    rotated = track_video(open_video(write_video(tmp_path / "a.mp4", FRAMES, rotation=rotation)))
    assert (rotated.width, rotated.height) == (210, 260)
    np.testing.assert_array_equal(rotated.data, reference_track.data)


def test_a_mirrored_video_matches_the_original(tmp_path, reference_track):
    path = write_video(tmp_path / "a.mp4", [frame[:, ::-1] for frame in FRAMES])
    np.testing.assert_array_equal(
        track_video(open_video(path), mirrored=True).data, reference_track.data
    )


def test_pixels_are_made_square(tmp_path, reference_track):
    def prepare(_, stream):
        stream.cctx.sample_aspect_ratio = Fraction(1, 2)

    tall = track_video(open_video(write_video(tmp_path / "a.mp4", FRAMES, prepare=prepare)))
    assert (tall.width, tall.height) == (210, 520)
    np.testing.assert_array_equal(tall.data, reference_track.data * (1, 2, 1, 1))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_grows_with_neither_clips_nor_length(tmp_path):
    frame = draw_signer_frames(1, size=(1280, 720))[0]  # 2.8 MB
    script = (
        "import pathlib, re, sys\n"
        "from slt_fairseq.media.opening import open_video\n"
        "from slt_fairseq.pose.trackers.registry import create_tracker\n"
        "for ends in [0.04] * 4, [0.04] * 10, [None]:\n"
        "    for end in ends:\n"
        "        video = open_video(pathlib.Path(sys.argv[1])).select_segment(0, end)\n"
        "        video.track_pose(create_tracker())\n"
        "    print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    path = write_video(tmp_path / "a.mp4", [frame] * 50)
    few_clips, many_clips, long_clip = (
        int(kb) / 1024 for kb in run_python(script, path, check=True).stdout.split()
    )
    assert many_clips - few_clips < 40  # a tracker takes over 100 MB
    assert long_clip - many_clips < 40  # the frames take 138 MB


def test_the_default_tracker_does_not_load_the_mediapipe_package(tmp_path, clip):
    (tmp_path / "mediapipe.py").write_text("raise SystemExit('imported')")
    process = run_slt_process(
        "pose", clip, "--output", "a.pose", "--overlay", "a.mp4", cwd=tmp_path
    )
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("module", ["ai_edge_litert", "cv2"])
def test_a_broken_installation_gives_one_line(tmp_path, clip, module):
    (tmp_path / f"{module}.py").write_text("raise ImportError('libfoo.so.1: cannot open')")
    process = run_slt_process("pose", clip, "--output", "a.pose", cwd=tmp_path)
    assert process.returncode == 1
    [line] = process.stderr.splitlines()
    assert "libfoo.so.1" in line and "slt doctor" in line


def rewrite_pose_file(path, change):
    pose = change(Pose.read(path.read_bytes()))
    with path.open("wb") as file:
        pose.write(file)
    return path


def convert_to_version_01(path, frames):
    content, size = path.read_bytes(), frames * 543 * 16
    counts = struct.pack("<HHH", 30, frames, 1)
    path.write_bytes(struct.pack("<f", 0.1) + content[4 : -size - 10] + counts + content[-size:])


def test_a_pose_file_round_trips(tmp_path, random_track):
    path = tmp_path / "a.pose"
    write_pose(path, random_track)
    actual, expected = read_pose(path), random_track.to_landmarks()
    np.testing.assert_array_equal(actual.points, expected.points)
    assert np.isnan(actual.points[1, layout.LEFT_HAND]).all()
    assert (actual.fps, actual.source_layout) == (expected.fps, "holistic")
    assert read_frame_count_and_fps(path) == (4, expected.fps)
    pose = Pose.read(path.read_bytes())
    assert (pose.header.dimensions.width, pose.header.dimensions.height) == (210, 260)
    wrist = pose.header.get_point_index("RIGHT_HAND_LANDMARKS", "WRIST")
    np.testing.assert_array_equal(pose.body.data[:, 0, wrist], random_track.data[:, 522, :3])
    convert_to_version_01(path, 4)
    np.testing.assert_array_equal(read_pose(path).points, expected.points)
    assert read_frame_count_and_fps(path) == (4, 30)


def test_points_are_found_by_name_in_the_first_person(tmp_path, random_track):
    def extend_pose(pose):  # irises and world points, the components reversed, a second person
        pose.header.components = [*build_components(), build_components()[0]]
        pose.header.components[1].points = [str(index) for index in range(478)]
        pose.header.components[-1].name = "POSE_WORLD_LANDMARKS"
        data = np.insert(random_track.data, [501] * 10 + [543] * 33, 7, axis=1)
        people = np.stack([data, data + 1], axis=1)
        pose = Pose(pose.header, NumPyPoseBody(25, people[..., :3], people[..., 3]))
        assert pose.header.total_points() == 586
        return pose.get_components([part.name for part in pose.header.components][::-1])

    write_pose(tmp_path / "a.pose", random_track)
    actual = read_pose(rewrite_pose_file(tmp_path / "a.pose", extend_pose))
    np.testing.assert_array_equal(actual.points, random_track.to_landmarks().points)


def test_omitted_points_are_absent(tmp_path, random_track):
    from pose_format.utils.generic import reduce_holistic

    write_pose(tmp_path / "a.pose", random_track)
    expected = random_track.to_landmarks().points
    expected[:, [*range(11), *range(17, 23), *range(25, 33), layout.FACE.start]] = np.nan
    actual = read_pose(rewrite_pose_file(tmp_path / "a.pose", reduce_holistic))
    np.testing.assert_array_equal(actual.points, expected)


def test_a_file_without_shoulders_is_rejected(tmp_path, random_track):
    def rename_body(pose):
        pose.header.components = build_components()
        pose.header.components[0].name = "POSE_WORLD_LANDMARKS"
        return pose

    write_pose(tmp_path / "a.pose", random_track)
    with pytest.raises(SltError, match=r"a\.pose holds POSE_WORLD_LANDMARKS, .* LEFT_SHOULDER"):
        read_pose(rewrite_pose_file(tmp_path / "a.pose", rename_body))


@pytest.mark.parametrize("version", [0.1, 0.2])
def test_a_corrupt_pose_file_is_rejected(tmp_path, random_track, version):
    path = tmp_path / "a.pose"
    write_pose(path, random_track)
    if version == 0.1:
        convert_to_version_01(path, 4)
    content, rng = path.read_bytes(), np.random.default_rng(0)
    cuts = [0, 3, 20, -543 * 16, -4 * 543 * 16, *rng.integers(len(content), size=20)]
    invalid_contents = [b"<html>404</html>", *(content[:n] + rng.bytes(9000) for n in (4, 12, 40))]
    for damaged in [content[:cut] for cut in cuts] + invalid_contents:
        path.write_bytes(damaged)
        for read in (read_pose, read_frame_count_and_fps):
            with pytest.raises(SltError, match=r"a\.pose"):
                read(path)


def test_a_real_pose_file(real_data):
    path = next((real_data / "phoenix14t").glob("*.pose"))
    points, body = read_pose(path).points, Pose.read(path.read_bytes()).body
    assert read_frame_count_and_fps(path) == (86, 25)
    np.testing.assert_array_equal(points[:, 11:13], body.data[:, 0, 11:13, :2])
    right = body.data[:, 0, 522:, :2].filled(np.nan)
    np.testing.assert_array_equal(points[:, layout.RIGHT_HAND], right)


@pytest.mark.parametrize("arguments", [["-a.mp4"], ["--", "-a.mp4"]])
def test_slt_pose(tmp_path, clip, reference_track, arguments, monkeypatch, capfd):
    monkeypatch.chdir(clip.parent)
    output = tmp_path / "new" / "a.pose"
    assert main(["pose", "--output", str(output), *arguments]) == 0
    rates = "body 100%, left hand 100%, right hand 100%, face 100%"
    assert capfd.readouterr() == (f"{output}: 5 frames at 25 frames/s; found {rates}\n", "")
    np.testing.assert_array_equal(read_pose(output).points, reference_track.to_landmarks().points)


def test_the_overlay_of_an_odd_sized_mirrored_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_frames(tmp_path / "-f", [f[:, ::-1] for f in draw_signer_frames(6, size=(421, 521))])
    options = "--output -a.pose --overlay -a.mp4 --mirrored --source-fps 10 --start 0.2 --end 0.5"
    assert main(["pose", "-f", *options.split()]) == 0
    assert read_frame_count_and_fps(Path("-a.pose")) == (3, 10)
    with av.open("file:-a.mp4") as container:
        stream = container.streams.video[0]
        assert (stream.cctx.name, stream.cctx.pix_fmt) == ("h264", "yuv420p")
        assert (stream.cctx.width, stream.cctx.height, stream.frames, stream.average_rate) == (
            420,
            520,
            3,
            10,
        )
        frame = next(container.decode(stream)).to_ndarray(format="rgb24").astype(int)
    left, right = (
        np.argwhere(np.abs(frame - color).max(-1) < 50)[:, 1]
        for color in (overlay.LEFT_COLOR, overlay.RIGHT_COLOR)
    )
    assert right.max() < 215
    assert left.min() > 205


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("blank.mp4 --output a.pose --overlay b.mp4", "no signer was found in blank.mp4"),
        ("blank.mp4 --output ./blank.mp4", "would overwrite"),
        ("blank.mp4 --output a.pose --overlay link.mp4", "would overwrite"),
        ("blank.mp4 --output a.npy", "ends in .pose"),
        ("blank.mp4 --output a.pose --source-fps 30", "for frame directories"),
        ("blank.mp4 --output a.pose --start 9", "has no frames from 9 s"),
        ("missing.mp4 --output a.pose", "missing.mp4 is not a file"),
    ],
)
def test_slt_pose_rejects_invalid_arguments(tmp_path, monkeypatch, capfd, arguments, message):
    monkeypatch.chdir(tmp_path)
    content = write_video(tmp_path / "blank.mp4", [BLANK] * 2).read_bytes()
    os.link("blank.mp4", "link.mp4")
    assert main(["pose", *arguments.split()]) == 1
    [line] = capfd.readouterr().err.splitlines()
    assert message in line
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [content] * 2


def test_slt_pose_keeps_an_input_that_slt_wrote(tmp_path, clip, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    arguments = ["--output", "a.pose", "--overlay", "a.mp4"]
    assert main(["pose", str(clip), *arguments]) == 0
    assert main(["pose", "a.mp4", *arguments]) == 1
    assert "would overwrite a.mp4" in capfd.readouterr().err
