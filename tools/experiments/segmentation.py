"""Measures the segmentation of recordings that are concatenated from a split's clips.

    python tools/experiments/segmentation.py WORKDIR/data MODEL_DIRECTORY --split test

The corpus's media must be .npy arrays or small videos. A recording has up to `--clips` clips of one
signer. A boundary is correct if the end of one sentence and the start of the next are both
within the tolerance. WER is computed over the text of whole recordings.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import batched, pairwise
from pathlib import Path

import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.signal import lfilter

from slt_fairseq import Translator
from slt_fairseq.corpus.data_directory import DataDirectory
from slt_fairseq.corpus.manifest import Clip
from slt_fairseq.media.opening import open_video

JOINS = ("cut", "smooth", "freeze", "rest")
TOLERANCES = (0.5, 0.25)  # seconds
REST_SECONDS_RANGE = (0.3, 3.0)
TRANSITION_SECONDS = 0.25

type Times = Sequence[tuple[float, float]]


def iterate_clip_groups(clips: list[Clip], size: int, seed: int) -> Iterator[tuple[Clip, ...]]:
    clips_by_signer = defaultdict(list)
    for index in np.random.default_rng(seed).permutation(len(clips)):
        clips_by_signer[clips[index].signer].append(clips[index])
    for signer_clips in clips_by_signer.values():
        yield from batched(signer_clips, size, strict=False)


def create_rest(
    arrays: list[np.ndarray], index: int, frame_count: int, fps: float, rng: np.random.Generator
) -> np.ndarray:
    """Return a movement from clip `index - 1` to the signer's rest posture, and on to `index`.

    The posture is the median first frame. It drifts, at the speed of the slowest tenth of frames.
    """
    posture = np.median([array[0] for array in arrays], 0)
    changes = np.concatenate([np.diff(array.astype(np.float32), axis=0) for array in arrays])
    speed = np.abs(changes).reshape(len(changes), -1).mean(1)
    slow_changes = changes[speed <= np.quantile(speed, 0.1)]
    rest = posture + lfilter([1], [1, -0.8], rng.choice(slow_changes, frame_count), axis=0)
    count = min(round(TRANSITION_SECONDS * fps), frame_count // 2)
    rest[:count] = np.linspace(arrays[index - 1][-1], rest[count], count + 1)[1:]
    rest[-count:] = np.linspace(rest[-count - 1], arrays[index][0], count + 1)[:-1]
    return rest.clip(0, 255).astype(np.uint8) if arrays[0].dtype == np.uint8 else rest


def join_arrays(
    arrays: list[np.ndarray], join: str, fps: float, rng: np.random.Generator
) -> tuple[np.ndarray, Times]:
    """Return the recording, and each clip's start and end in seconds."""
    parts: list[np.ndarray] = []
    spans = []
    for index, array in enumerate(arrays):
        frame_count = round(rng.uniform(*REST_SECONDS_RANGE) * fps)
        if index and join == "freeze":
            parts.append(np.repeat(parts[-1][-1:], frame_count, 0))
        elif index and join == "rest":
            parts.append(create_rest(arrays, index, frame_count, fps, rng))
        start = sum(map(len, parts))
        parts.append(array)
        spans.append((start, start + len(array)))
    recording, radius = np.concatenate(parts), round(TRANSITION_SECONDS * fps)
    for start, _ in spans[1:] if join == "smooth" else ():
        first, last = start - radius, start + radius
        recording[first:last] = np.linspace(recording[first], recording[last - 1], 2 * radius)
    return recording, [(start / fps, end / fps) for start, end in spans]


def count_correct_boundaries(expected: Times, actual: Times, tolerance: float) -> int:
    remaining = [(first[1], second[0]) for first, second in pairwise(actual)]
    count = 0
    for (_, end), (start, _) in pairwise(expected):
        for boundary in remaining:
            if max(abs(boundary[0] - end), abs(boundary[1] - start)) <= tolerance + 1e-6:
                remaining.remove(boundary)
                count += 1
                break
    return count


def compute_wer(hypotheses: list[str], references: list[str]) -> float:
    pairs = zip(hypotheses, references, strict=True)
    edit_count = sum(Levenshtein.distance(first.split(), second.split()) for first, second in pairs)
    return 100 * edit_count / sum(len(reference.split()) for reference in references)


def load_array(clip: Clip) -> np.ndarray:
    if clip.media.endswith(".npy"):
        return np.load(clip.media).astype(np.float32)
    return np.stack(list(open_video(Path(clip.media)).iterate_frames()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--split", default="dev")
    parser.add_argument("--clips", type=int, default=12, help="per recording")
    parser.add_argument("--limit", type=int, help="the maximum number of recordings")
    parser.add_argument("--joins", nargs="+", choices=JOINS, default=JOINS)
    args = parser.parse_args()
    data, translator = DataDirectory(args.data), Translator(args.model, cpu=True)
    groups = list(iterate_clip_groups(data.read_clips(args.split), args.clips, seed=0))
    groups = groups[:: max(1, len(groups) // (args.limit or len(groups)))][: args.limit]
    references = [" ".join(clip.text for clip in group) for group in groups]

    results = [[translator.translate(load_array(clip)) for clip in group] for group in groups]
    hypotheses = [" ".join(result.text for result in group) for group in results]
    counts = [len(result.sentences) for group in results for result in group]
    print(
        f"clip by clip: WER {compute_wer(hypotheses, references):.1f}; "
        f"{counts.count(1)} of {len(counts)} clips were translated whole"
    )
    for join in args.joins:
        rng, started = np.random.default_rng(0), time.process_time()
        hypotheses, correct_counts = [], np.zeros(len(TOLERANCES))
        expected_count = actual_count = duration = 0.0
        for group in groups:
            arrays = list(map(load_array, group))
            recording, expected = join_arrays(arrays, join, data.footage.fps, rng)
            translation = translator.translate(recording)
            actual = [(sentence.start, sentence.end) for sentence in translation.sentences]
            hypotheses.append(translation.text)
            correct_counts += [count_correct_boundaries(expected, actual, t) for t in TOLERANCES]
            expected_count += len(expected) - 1
            actual_count += max(0, len(actual) - 1)
            duration += expected[-1][1]
        rates = "; ".join(
            f"within {tolerance} s precision {100 * count / max(1, actual_count):.1f} "
            f"recall {100 * count / expected_count:.1f}"
            for tolerance, count in zip(TOLERANCES, correct_counts, strict=True)
        )
        print(
            f"{join}: WER {compute_wer(hypotheses, references):.1f}; {actual_count:g} boundaries "
            f"for {expected_count:g}; {rates}; "
            f"{60 * (time.process_time() - started) / duration:.1f} CPU-s per minute",
            flush=True,
        )


if __name__ == "__main__":
    main()
