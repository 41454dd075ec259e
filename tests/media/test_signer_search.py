"""Who is tracked in a video with several people, or with a small signer."""

import logging

import numpy as np
import pytest

from slt_fairseq.corpus.box import Box, parse_box
from slt_fairseq.corpus.manifest import Clip, read_manifest, write_manifest
from slt_fairseq.corpus.reader_types import VideoMetadata
from slt_fairseq.errors import SltError
from slt_fairseq.features import clip_cache
from slt_fairseq.features.jpeg import encode_jpeg
from slt_fairseq.features.rgb import encode_signer_frames
from slt_fairseq.features.tracking import load_landmarks, track_clips
from slt_fairseq.media import signer_search
from slt_fairseq.media.cropping import WHOLE_FRAME
from slt_fairseq.media.opening import open_video
from slt_fairseq.media.video import FrameArray
from slt_fairseq.pose import people
from slt_fairseq.pose.people import Person
from slt_fairseq.pose.trackers.registry import create_tracker
from slt_fairseq.workdir.step_inputs import StepInput
from tests import composites
from tests.footage import read_pose, write_video
from tests.helpers import run_slt

FPS = 4  # eight frames then span two seconds of signing


@pytest.fixture(scope="module")
def signer(real_data):
    path = real_data / "phoenix14t/videos/01April_2010_Thursday_heute-6694.mp4"
    return list(open_video(path).iterate_frames(FPS))[:8]


@pytest.fixture(scope="module")
def presenter(real_data):
    image = next(open_video(real_data / "how2sign/-d5dN54tH2E_1-1-rgb_front.mp4").iterate_frames())
    return composites.animate_presenter(
        composites.resize_to_height(image, 480), 8, (0.535, 0.29), 0.1
    )


@pytest.fixture
def run_jobs_in_process(monkeypatch):
    """Run the cache's jobs without worker processes, and record their labels."""
    labels = []

    def run_jobs(function, jobs, job_count, label):
        failures = {}
        for index, job in enumerate(jobs):
            labels.append(label)
            try:
                function(job)
            except SltError as error:
                failures[index] = str(error)
        return failures

    monkeypatch.setattr(clip_cache, "run_jobs", run_jobs)
    return labels


@pytest.mark.parametrize("layout", ["left", "right", "inset", "slide"])
def test_the_signer_is_tracked_in_the_pixels_of_the_frame(signer, presenter, layout):
    if layout in ("left", "right"):
        frames, box = composites.join_side_by_side(signer, presenter, layout)
    else:
        background = presenter if layout == "inset" else np.full_like(presenter, 200)
        frames, box = composites.paste_inset(signer, background, 0.25, (0, 1))
    points = FrameArray(frames, layout, FPS).read_landmarks(create_tracker()).points
    assert composites.compute_on_signer_rate(points, box) == 1
    assert np.isfinite(points[:, 33:75]).any((1, 2)).mean() > 0.7


def test_one_person_is_not_cropped(real_data):
    for path in real_data.glob("*/**/*.mp4"):
        assert open_video(path).find_crops() == WHOLE_FRAME, path


def test_rgb_frames_have_the_crop_of_the_poses(signer, presenter):
    frames, inset = composites.paste_inset(signer, presenter, 0.3, (1, 0))
    [(_, box)] = FrameArray(frames, "a", FPS).find_crops()
    assert np.abs(np.subtract(box.edges, inset.edges)).max() < 0.2 * inset.height
    expected = [encode_jpeg(frame[box.to_slices()][:, ::-1], 32) for frame in frames]
    assert encode_signer_frames(FrameArray(frames, "a", FPS), True, FPS, 32) == expected


def test_the_crop_does_not_depend_on_the_rgb_frame_rate(signer, presenter):
    frames, _ = composites.paste_inset(signer, presenter, 0.3, (1, 0))
    video = FrameArray(frames, "a", FPS)
    encode_signer_frames(video, False, FPS / 3, 32)
    assert video.find_crops() == FrameArray(frames, "a", FPS).find_crops() != WHOLE_FRAME


def test_slt_pose_names_the_box_and_warns_of_a_person_at_rest(signer, presenter, tmp_path, caplog):
    frames, box = composites.join_side_by_side(signer[:4], presenter, "right", 240)
    video, output = write_video(tmp_path / "a.mp4", frames, FPS), tmp_path / "a.pose"
    with caplog.at_level(logging.INFO):
        run_slt("pose", video, "--output", output, "--mirrored")
        mirrored_box = box._replace(x=0)
        assert composites.compute_on_signer_rate(read_pose(output).points, mirrored_box) == 1
        assert "tracked the person in the box" in caplog.text and "not sign" not in caplog.text
        run_slt("pose", video, "--output", output, "--box", "0,0,400,240")
        assert "does not sign" in caplog.text


def test_two_signers_need_a_box(signer, tmp_path, run_jobs_in_process):
    frames, box = composites.join_side_by_side(signer[:4], signer[4:], "right", 260)
    media = str(write_video(tmp_path / "a.mp4", frames, FPS))
    clips = [Clip("both", media=media), Clip("boxed", media=media, box=box)]
    paths, failures = track_clips(clips, VideoMetadata(FPS), tmp_path, 1, create_tracker())
    assert list(failures) == clips[:1]
    assert "(clip both) shows 2 people who sign" in failures[clips[0]]
    assert "box column, or as --box" in failures[clips[0]]
    assert composites.compute_on_signer_rate(load_landmarks(paths[clips[1]]).points, box) == 1


def test_entries_cached_without_a_search_are_reused_only_if_they_need_no_crop(
    signer, presenter, tmp_path, monkeypatch, run_jobs_in_process
):
    frames, box = composites.paste_inset(signer[:4], presenter, 0.3, (1, 1))
    videos = {"alone": signer[:4], "inset": frames}
    clips = [
        Clip(k, media=str(write_video(tmp_path / f"{k}.mp4", v, FPS))) for k, v in videos.items()
    ]

    def compute_inset_rate():
        run_jobs_in_process.clear()
        paths, _ = track_clips(clips, VideoMetadata(FPS), tmp_path, 1, create_tracker())
        return composites.compute_on_signer_rate(load_landmarks(paths[clips[1]]).points, box)

    with monkeypatch.context() as patch:
        patch.setattr(clip_cache, "load_person_detector", lambda: False)
        assert compute_inset_rate() == 0
    assert compute_inset_rate() == 1 and run_jobs_in_process.count("tracking") == 1
    assert compute_inset_rate() == 1 and not run_jobs_in_process


@pytest.mark.parametrize("side", [32, 128])
def test_rgb_frames_need_no_networks(side, tmp_path, monkeypatch, caplog):
    def raise_offline_error():
        raise SltError("no networks")

    monkeypatch.setattr(people, "get_networks", raise_offline_error)
    monkeypatch.setattr(people, "load_person_detector", people.load_person_detector.__wrapped__)
    frames = np.random.default_rng(0).integers(0, 256, (4, side, 2 * side, 3), np.uint8)
    jpegs = encode_signer_frames(FrameArray(frames, "a", 25), False, 25, 32)
    assert jpegs == [encode_jpeg(frame, 32) for frame in frames]
    assert ("whole frames are used" in caplog.text) == (side == 128)


def build_person(x, score):
    return Person(np.array([x, 50.0]), 20.0, Box(x - 30, 20, 60, 70), score)


@pytest.mark.parametrize(
    ("windows", "expected"),
    [
        # The signer rests, is undetected, and meanwhile the presenter gestures.
        ([[(50, 0.9), (150, 0)], [(50, 0), (150, 0.5)], [], [(50, 0.9), (150, 0)]], [(0, 20)]),
        # The layout changes.
        ([[(50, 0.9), (100, 0)], [(150, 0.9), (100, 0)]], [(0, 20), (7.5, 120)]),
        ([None, [(150, 0.9), (50, 0)]], [(0, None), (7.5, 120)]),
        # People who do not sign never cause a crop of a video with one signer.
        ([None, [(150, 0.1), (50, 0)], None], [(0, None)]),
    ],
)
def test_crops_stay_on_the_signer(windows, expected, monkeypatch):
    results = (window and [build_person(*each) for each in window] for window in windows)
    monkeypatch.setattr(signer_search, "find_people", lambda *_: next(results))
    frames = np.zeros((8 * len(windows), 100, 200, 3), np.uint8)
    crops = signer_search.find_signer_crops("a", frames, 1, 1, (200, 100))
    assert [(start, box and box.x) for start, box in crops] == expected


@pytest.mark.parametrize("text", ["", "1,2,3", "a,b,c,d", "0,0,0,5", "-1,0,5,5", "0,0,inf,5"])
def test_an_invalid_box_is_refused(text):
    with pytest.raises(SltError, match="box must be x,y,width,height"):
        parse_box(text)


@pytest.mark.parametrize("box", ["60,0,50,50", "0.1,0.1,0.5,0.5"])
def test_a_box_must_fit_the_frame(box):
    with pytest.raises(SltError, match="a is 100x80 pixels; the box"):
        FrameArray(np.zeros((1, 80, 100, 3), np.uint8), "a", 25).select_box(parse_box(box))


def test_a_box_column_reaches_the_manifest_and_its_media_digest(tmp_path):
    for index in range(3):
        np.save(tmp_path / f"{index}.npy", np.full((4, 133, 3), index + 1.0))
    rows = "0.npy\ttrain\ta\t1 2 30.5 40\n1.npy\tdev\tb\t\n2.npy\ttest\tc\t\n"
    (tmp_path / "corpus.tsv").write_text(f"media\tsplit\ttext\tbox\n{rows}")
    run_slt(
        "prepare",
        "--corpus",
        tmp_path / "corpus.tsv",
        "--lang",
        "en",
        "--output",
        tmp_path / "data",
    )
    [clip] = read_manifest(tmp_path / "data/train.tsv")
    assert clip.box == (1, 2, 30.5, 40) and "box" not in repr(clip).replace(str(tmp_path), "")
    assert "\tbox" not in (tmp_path / "data/dev.tsv").read_text()
    digests = set()
    for box in (None, clip.box, Box(1, 2, 3, 4)):
        write_manifest(tmp_path / "a.tsv", [Clip("a", media=clip.media, box=box)])
        digests.add(StepInput.from_path("media", "a.tsv", tmp_path).digest)
    assert len(digests) == 3
