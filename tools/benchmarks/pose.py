"""Videos to pose features, against MediaPipe 0.10.14's Holistic. Start-up counts.

Each side has one process for each core. uv installs the baseline, in an environment of its own.
"""

import os
import struct
import subprocess
import sys
from pathlib import Path

import av
import numpy as np

from benchmarks._measure import CommandCost, measure_command
from benchmarks._phoenix import get_shared_directory
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import SPLITS
from slt_fairseq.errors import SltError
from slt_fairseq.features.tracking import load_landmarks, track_clips
from slt_fairseq.pose import layout
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.trackers.registry import create_tracker
from slt_fairseq.text.table import write_table

JOB_COUNT = os.process_cpu_count() or 1
LOOP_COUNT = 4  # of the longest, to make the long video
MAX_MEDIAN_PIXELS, MIN_HAND_AGREEMENT = 0.5, 0.98
PREPARE_ARGUMENTS = (
    "prepare --corpus table.tsv --lang de --output data --features ../dump/pose --feats pose"
)


def run(scratch_directory: Path) -> float:
    phoenix, how2sign = _list_videos("phoenix14t/videos"), _list_videos("how2sign")
    # One copy of every video for each process, so that the baseline's processes have equal loads.
    sources = how2sign + phoenix
    videos = [
        _copy_video(video, scratch_directory, index)
        for index, video in enumerate(sources * JOB_COUNT)
    ]
    python = get_shared_directory(scratch_directory, "mediapipe", _install_baseline) / "bin/python"
    loop = Path(__file__).with_name("_plain_holistic.py")
    parallel = f'printf "%s\\0" "${{@:2}}" | xargs -0 -P {JOB_COUNT} -n {len(sources)} "$0" "$1"'
    create_tracker().prepare()
    baseline = measure_command("bash", "-c", parallel, python, loop, *videos, cwd=scratch_directory)
    slt_cost = _extract_features(videos, scratch_directory / "all")
    frames = _compare_landmarks(scratch_directory, scratch_directory / "all")
    print(f"{len(videos)} clips, {frames:,} frames, {JOB_COUNT} processes")
    for name, cost in [("MediaPipe 0.10.14", baseline), ("slt", slt_cost)]:
        rate = frames / cost.seconds
        print(f"  {name}: {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} CPU s, {rate:.1f} frames/s")

    short, *_, longest = sorted(how2sign, key=lambda path: path.stat().st_size)
    short_cost = _extract_features([short, *phoenix[:2]], scratch_directory / "short")
    long, length = _write_looped_video(longest, scratch_directory / "long.mp4")
    long_cost = _extract_features([long, *phoenix[:2]], scratch_directory / "long")
    print("peak memory of the largest process")
    print(
        f"  3 short clips: {short_cost.peak_mb:.0f} MB; "
        f"{len(videos)} clips: {slt_cost.peak_mb:.0f} MB"
    )
    print(f"  a video of {length} frames: {long_cost.peak_mb:.0f} MB")
    return baseline.seconds / slt_cost.seconds


def _install_baseline(directory: Path) -> None:
    for arguments in (
        ["venv", "--python", ">=3.9,<3.13", directory],
        ["pip", "install", "--compile-bytecode", "--python", directory, "mediapipe==0.10.14"],
    ):
        subprocess.run(
            [sys.executable, "-m", "uv", "--quiet", "--no-config", *arguments], check=True
        )


def _list_videos(directory: str) -> list[Path]:
    videos = sorted(Path(os.environ.get("SLT_TEST_DATA", ""), directory).absolute().glob("*.mp4"))
    if len(videos) < 2:
        raise SltError(f"set SLT_TEST_DATA to a directory with videos in {directory}/")
    return videos


def _copy_video(video: Path, directory: Path, number: int) -> Path:
    """Append a numbered padding box, since equal files would be tracked only once."""
    path = directory / f"{number}.mp4"
    path.write_bytes(video.read_bytes() + struct.pack(">I4sI", 12, b"free", number))
    return path


def _write_looped_video(video: Path, path: Path) -> tuple[Path, int]:
    """Write `video` LOOP_COUNT times in a row, and return the path and frame count."""
    with av.open(video) as source, av.open(path, "w") as output:
        stream = source.streams.video[0]
        copy = output.add_stream_from_template(stream)
        for loop in range(LOOP_COUNT):
            source.seek(0)
            for packet in source.demux(stream):
                if packet.size:
                    packet.pts += loop * stream.duration
                    packet.dts += loop * stream.duration
                    packet.stream = copy
                    output.mux(packet)
        return path, LOOP_COUNT * stream.frames


def _extract_features(videos: list[Path], workdir: Path) -> CommandCost:
    """Run stages 1 and 2 of a recipe."""
    rows = [[str(n), "train", str(video), f"satz {n}"] for n, video in enumerate(videos)]
    workdir.mkdir()
    for number, split in enumerate(SPLITS[1:], 1000):  # a corpus needs these, but none is tracked
        rows.append([split, split, str(_copy_video(videos[0], workdir, number)), "satz"])
    write_table(workdir / "table.tsv", ["id", "split", "media", "text"], rows)
    script = f"slt {PREPARE_ARGUMENTS} && slt features data --splits train --nj {JOB_COUNT}"
    return measure_command("bash", "-c", script, cwd=workdir)


def _compare_landmarks(baseline: Path, workdir: Path) -> int:
    """Check that both found nearly the same landmarks, and return the frame count."""
    data = DataDirectory(workdir / "data")
    clips = data.read_clips("train")
    paths, _ = track_clips(clips, data.footage, workdir / "dump/pose", JOB_COUNT, create_tracker())
    slt_points = np.concatenate([load_landmarks(paths[clip]).points for clip in clips])
    raw = np.concatenate([np.load(baseline / f"{clip.id}.npy") for clip in clips])
    baseline_points = Landmarks.from_holistic(raw[..., :2], raw[..., 3], None).points
    distances = np.linalg.norm(slt_points - baseline_points, axis=-1)
    medians = {name: np.nanmedian(distances[:, part]) for name, part in layout.PARTS.items()}
    wrists = [layout.LEFT_HAND.start, layout.RIGHT_HAND.start]
    agreement = (np.isnan(slt_points) == np.isnan(baseline_points))[:, wrists].all((1, 2)).mean()
    print("median pixels apart:", ", ".join(f"{name} {px:.2f}" for name, px in medians.items()))
    print(f"frames with the same hands detected: {agreement:.1%}")
    if max(medians.values()) >= MAX_MEDIAN_PIXELS or agreement < MIN_HAND_AGREEMENT:
        raise SltError("the landmarks differ from those of MediaPipe 0.10.14")
    return len(slt_points)
