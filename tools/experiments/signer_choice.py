"""Measure how often the signer is tracked in composited broadcasts, and what the search costs.

usage: SLT_TEST_DATA=DIR python tools/experiments/signer_choice.py layouts|speed [--split test]

The signers are real: PHOENIX-2014T (RWTH Aachen) and How2Sign (Duarte et al. 2021). The presenter
is simulated: one frame of the other corpus, frozen or warped so that body, head and mouth move.
"""

import argparse
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import islice, product
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from slt_fairseq.corpus.box import Box
from slt_fairseq.errors import SltError
from slt_fairseq.features.rgb import encode_signer_frames
from slt_fairseq.media.opening import open_video
from slt_fairseq.media.video import FrameArray, Video
from slt_fairseq.pose.trackers.base import Tracker
from slt_fairseq.pose.trackers.registry import create_tracker
from tests import composites

# The thresholds were chosen on "dev". The second PHOENIX signer is only in "test".
SPLITS = {
    "dev": ["6694", "6696", "6698", "6701", "E_11-1"],
    "test": ["6695", "6697", "6700", "6704", "6705", "3058", "3060", "3061", "s_15-1"],
}
FRAME_COUNT, FPS = 28, 12.5  # every second frame, which is harder to track and covers more signing
REPEAT_COUNT = 3  # of the short timings, whose minimum is used
INSET_FRACTIONS, CORNERS = (0.2, 0.3, 0.4), list(product((0, 1), (1, 0)))


def find_video(key: str) -> Path:
    return next(Path(os.environ["SLT_TEST_DATA"]).glob(f"**/*{key}*.mp4"))


def read_frames(key: str) -> list[np.ndarray]:
    frames = islice(open_video(find_video(key)).iterate_frames(FPS), FRAME_COUNT)
    return [frame[:, 340:1020] if frame.shape[1] == 1280 else frame for frame in frames]


def build_presenters(key: str, count: int) -> dict[str, list[np.ndarray]]:
    """Return 1280x720 presenters from the corpus that the signer `key` is not from."""
    if key.isdigit():
        image = next(open_video(find_video("E_1-1")).iterate_frames())
        head = (0.535, 0.29), 0.1
    else:
        image = composites.resize_to_height(read_frames("6705")[0], 720)
        image, head = np.pad(image, ((0, 0), (349, 349), (0, 0)), "edge"), ((0.5, 0.2), 0.13)
    return {"frozen": [image] * count, "moving": composites.animate_presenter(image, count, *head)}


def iterate_layouts(index: int, key: str) -> Iterator[tuple[str, np.ndarray, Box]]:
    """Yield six of the layouts. The presenter and the corner rotate with `index`."""
    signer = read_frames(key)
    presenters = list(build_presenters(key, len(signer)).items())
    for number, side in enumerate(("left", "right"), index):
        kind, presenter = presenters[number % 2]
        narrow = [frame[:, 340:1020] for frame in presenter]
        yield f"{side}, {kind}", *composites.join_side_by_side(signer, narrow, side)
    for number, fraction in enumerate(INSET_FRACTIONS, index):
        kind, presenter = presenters[number % 2]
        corner = CORNERS[(number + index // 2) % 4]
        yield (
            f"inset {fraction}, {kind}",
            *composites.paste_inset(signer, presenter, fraction, corner),
        )
    texture = cv2.resize(
        np.random.default_rng(0).integers(0, 128, (18, 32, 3), np.uint8), (1280, 720)
    )
    scene = presenters[0][1][0] // 2 + texture
    pan = [np.roll(scene, 6 * step, 1) for step in range(len(signer))]
    yield "inset 0.3, panning", *composites.paste_inset(signer, pan, 0.3, CORNERS[index % 4])


def measure_layouts(keys: list[str]) -> None:
    tracker, counts = create_tracker(), defaultdict(lambda: np.zeros(3))
    for index, key in enumerate(keys):
        for layout, frames, box in iterate_layouts(index, key):
            video = FrameArray(frames, key, FPS)
            try:
                points = video.read_landmarks(tracker).points
                rate = composites.compute_on_signer_rate(points, box)
                hand_rate = np.isfinite(points[:, 33:75]).any((1, 2)).mean()
            except SltError as error:
                print(error)
                rate = hand_rate = 0
            print(f"{key} {layout}: {rate:.0%}", flush=True)
            counts[layout] += len(frames) * np.array([1, rate, hand_rate])
    for layout, (total, on_signer, hands) in [
        *sorted(counts.items()),
        ("all", sum(counts.values())),
    ]:
        print(
            f"{layout}: {on_signer / total:.1%} of {total:.0f} frames; a hand {hands / total:.1%}"
        )
    refusal_count = 0
    for first, second in zip(keys, [*keys[1:], keys[0]], strict=True):
        frames, _ = composites.join_side_by_side(read_frames(first), read_frames(second), "left")
        try:
            FrameArray(frames, first, FPS).find_crops()
        except SltError:
            refusal_count += 1
    print(f"two signers: {refusal_count} of {len(keys)} refused")


def measure_cpu_time(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def time_video(video: Video, tracker: Tracker) -> np.ndarray:
    """Return the seconds of the search, of tracking, and of RGB with and without the search."""
    video.find_crops()  # `video` keeps its result, and each new segment searches again
    functions = (
        lambda: video.select_segment(None, None).find_crops(),
        lambda: encode_signer_frames(video.select_segment(None, None), False, video.fps, 256),
        lambda: encode_signer_frames(video, False, video.fps, 256),
    )
    search, *rgb = np.min([list(map(measure_cpu_time, functions)) for _ in range(REPEAT_COUNT)], 0)
    return np.array([search, measure_cpu_time(lambda: video.track_pose(tracker)), *rgb])


def measure_speed(keys: list[str]) -> None:
    """Print the CPU time that the search adds to each video of one person."""
    tracker = create_tracker()
    tracker.prepare()
    times = {key: time_video(open_video(find_video(key)), tracker) for key in keys}
    for key, (search, poses, rgb, plain_rgb) in [*times.items(), ("all", sum(times.values()))]:
        print(f"{key}: poses {search / poses:+.1%}, RGB {rgb / plain_rgb - 1:+.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurement", choices=("layouts", "speed"))
    parser.add_argument("--split", choices=SPLITS, default="test")
    args = parser.parse_args()
    (measure_layouts if args.measurement == "layouts" else measure_speed)(SPLITS[args.split])
