"""Decides, from sampled frames, which box of a video shows the signer at each time."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.media.cropping import WHOLE_FRAME, Crop
from slt_fairseq.pose.people import Person, find_people
from slt_fairseq.pose.signer_choice import MIN_SAMPLE_COUNT, MIN_SIGNING_SCORE, choose_signer

WINDOW_SIZE = MIN_SAMPLE_COUNT  # consecutive samples that are searched together
MIN_FRAME_SIDE = 96  # pixels; a smaller frame cannot show two people whose hands are trackable
MAX_SAMPLE_SIDE = 1920  # pixels; larger frames are reduced, which bounds a window's memory


def is_searchable(size: tuple[int, int]) -> bool:
    return min(size) >= MIN_FRAME_SIDE


def find_signer_crops(
    name: str, frames: Iterable[np.ndarray], fps: float, interval: float, size: tuple[int, int]
) -> tuple[Crop, ...]:
    """Return the crops of a segment's (H, W, 3) `frames`, sampled every `interval` seconds.

    Raises `SltError`, naming `name`, if several people sign.
    """
    step = -(-max(size) // MAX_SAMPLE_SIDE)
    samples = _iterate_samples(frames, interval * fps, step)
    windows: list[list[Person] | None] = []
    known: list[Person] = []
    for window in batched(samples, WINDOW_SIZE, strict=False):
        if len(window) >= WINDOW_SIZE // 2 or not windows:
            people = find_people(window, interval, known)
            known = people or known
            windows.append(people and [_scale_person(person, step, size) for person in people])
    boxes = _choose_boxes(name, windows)
    crops: list[Crop] = []
    for index, box in sorted(boxes.items()):
        if not crops or box != crops[-1].box:
            crops.append(Crop((index * WINDOW_SIZE - 0.5) * interval if crops else 0.0, box))
    return tuple(crops) or WHOLE_FRAME


def _iterate_samples(
    frames: Iterable[np.ndarray], stride: float, step: int
) -> Iterator[np.ndarray]:
    """Yield the frame nearest to each multiple of `stride`, with every `step`-th pixel."""
    sample_count = 0
    for index, frame in enumerate(frames):
        while round(sample_count * stride) <= index:
            yield np.ascontiguousarray(frame[::step, ::step])
            sample_count += 1


def _scale_person(person: Person, factor: int, size: tuple[int, int]) -> Person:
    box = Box(*(factor * value for value in person.box)).clamp_to_pixels(*size)
    return Person(factor * person.neck, factor * person.shoulder_width, box, person.score)


def _choose_boxes(name: str, windows: Sequence[list[Person] | None]) -> dict[int, Box | None]:
    """Return the signer's box by window index. A window without a signer has no entry.

    The person who signs most is kept wherever they are in view, even at rest. The other windows,
    such as those after a change of layout, are then decided in the same way.
    """
    boxes: dict[int, Box | None] = {i: None for i, people in enumerate(windows) if people is None}
    tracks = _link_people(windows)
    has_signer = False
    while tracks:
        totals = [sum(person.score for person in track.values()) for track in tracks]
        best = tracks[int(np.argmax(totals))]
        rivals = [track for track in tracks if track.keys() & best.keys()]
        scores = [
            sum(track[index].score for index in best if index in track) / len(best)
            for track in rivals
        ]
        rival_boxes = [Box.from_union(person.box for person in track.values()) for track in rivals]
        chosen = choose_signer(name, scores, rival_boxes)
        if max(scores) >= MIN_SIGNING_SCORE or not (has_signer or boxes):
            boxes |= dict.fromkeys(best, rival_boxes[chosen])
            has_signer = True
        tracks = [track for track in tracks if not track.keys() & best.keys()]
    return boxes


def _link_people(windows: Sequence[list[Person] | None]) -> list[dict[int, Person]]:
    """Return each person's observations by window index."""
    tracks: list[dict[int, Person]] = []
    for index, people in enumerate(windows):
        for person in people or ():
            for track in tracks:
                if index not in track and track[max(track)].is_same_person(person):
                    track[index] = person
                    break
            else:
                tracks.append({index: person})
    return tracks
