"""Finds the people in a few frames of a video, with the default tracker's body networks."""

import logging
import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.errors import SltError
from slt_fairseq.pose.motion_map import MotionBlob, find_motion_blobs
from slt_fairseq.pose.processing import compute_neck_and_shoulder_width
from slt_fairseq.pose.signer_choice import (
    ARM_INDICES,
    MIN_SIZE_RATIO,
    compute_signing_score,
    compute_signing_space,
)
from slt_fairseq.pose.trackers.holistic import compute_body_region, estimate_body
from slt_fairseq.pose.trackers.networks import get_networks
from slt_fairseq.pose.trackers.regions import Region

logger = logging.getLogger(__name__)

MIN_VISIBILITY = 0.5
# These are fractions of the frame's shorter side.
MIN_TORSO_LENGTH = 0.24  # the only person is cropped to if the torso is shorter
TILE_SIDE, CORNER_TILE_SIDE, MIN_REGION_SIDE = 0.6, 0.38, 0.25
MAX_BLOB_COUNT = 6
MAX_TILT = 0.7  # the tangent of the torso's angle; most false detections are tilted more
MIN_ACCURATE_TORSO = 0.14  # a fraction of the side of the detector's region


class Person(NamedTuple):
    """One person in the frames that were searched. Coordinates are in their pixels."""

    neck: np.ndarray  # (2,)
    shoulder_width: float
    box: Box  # the signing space, within the frame and without the other people
    score: float  # of `compute_signing_score`

    def is_same_person(self, other: Person) -> bool:
        narrow, wide = sorted((self.shoulder_width, other.shoulder_width))
        return narrow > MIN_SIZE_RATIO * wide and math.dist(self.neck, other.neck) < narrow


class _Detection(NamedTuple):
    keypoints: np.ndarray  # (4, 2): the hips' center, a point on the body's circle, the neck, ...
    frame_index: int

    @property
    def neck(self) -> np.ndarray:
        return self.keypoints[2]

    @property
    def torso_length(self) -> float:
        return math.dist(self.keypoints[0], self.neck)

    @property
    def is_upright(self) -> bool:
        x, y = self.keypoints[0] - self.neck
        return bool(abs(x) < MAX_TILT * y)


@cache
def load_person_detector() -> bool:
    """Return whether `find_people` can run. If it cannot, log the cause, once."""
    try:
        get_networks()
    except SltError as error:
        logger.warning(f"whole frames are used, since the signer cannot be searched for: {error}")
        return False
    return True


def find_people(
    frames: Sequence[np.ndarray], interval: float, known: Sequence[Person] = ()
) -> list[Person] | None:
    """Return the people in (H, W, 3) `frames`, or None for one signer who needs no crop.

    The frames are `interval` seconds apart. One large person whose arms are at rest is left out,
    since the signer may be someone else who also rests. `known` people, of earlier frames, are
    looked for even where nothing moves.
    """
    height, width = frames[0].shape[:2]
    blobs = find_motion_blobs(frames)
    if _fills_portrait_frame(blobs, width, height):
        return None
    if not load_person_detector():
        return []
    detections = _detect_in_whole_frame(frames)
    is_large = bool(detections) and (
        detections[0].torso_length >= MIN_TORSO_LENGTH * min(width, height)
    )
    for person in known:
        if not any(math.dist(person.neck, d.neck) < person.shoulder_width / 2 for d in detections):
            _add_detections(detections, frames, _build_region(person.box, 1.3))
    for region in _iterate_search_regions(blobs, detections, width, height):
        _add_detections(detections, frames, region)
    confirmed = [] if is_large and len(detections) == 1 else _confirm_detections(detections, frames)
    if is_large and all(detection is detections[0] for detection, _ in confirmed):
        return None if _has_arm_motion(detections[0], blobs) else []
    return [
        _follow_person(frames, interval, detection, person, [other for _, other in confirmed])
        for detection, person in confirmed
    ]


def _build_region(box: Box, scale: float, min_side: float = 0) -> Region:
    center = np.array([box.x + box.width / 2, box.y + box.height / 2])
    return Region(center, max(scale * box.width, scale * box.height, min_side), 0)


def _has_arm_motion(detection: _Detection, blobs: Sequence[MotionBlob]) -> bool:
    offsets = [(blob.points - detection.neck) / detection.torso_length for blob in blobs]
    return any(((np.abs(each[:, 0]) < 1) & (each[:, 1] > 0)).mean() > 0.25 for each in offsets)


def _fills_portrait_frame(blobs: Sequence[MotionBlob], width: int, height: int) -> bool:
    """Return whether the motion alone shows one person who leaves no space for another."""
    if width > height or not blobs:
        return False
    main = blobs[0]
    offsets = np.abs(main.points[:, 0] / width - 0.5)
    is_in_top_corner = (offsets > 0.35) & (main.points[:, 1] < 0.15 * height)
    return bool(
        main.box.width > 0.5 * width
        and main.box.height > 0.6 * height
        and abs(main.compute_centroid()[0] / width - 0.5) < 0.12
        and not is_in_top_corner.any()  # as it is if the background moves
        and sum(blob.weights.sum() for blob in blobs[1:]) < 0.05 * main.weights.sum()
    )


def _detect_in_whole_frame(frames: Sequence[np.ndarray]) -> list[_Detection]:
    height, width = frames[0].shape[:2]
    detections: list[_Detection] = []
    _add_detections(detections, frames, _build_region(Box(0, 0, width, height), 1), 3)
    return detections


def _add_detections(
    detections: list[_Detection],
    frames: Sequence[np.ndarray],
    region: Region,
    attempt_count: int = 2,
) -> None:
    """Append the new people in `region`. A hand may hide a face, so several frames are tried."""
    for index in dict.fromkeys((len(frames) // 2, 0, len(frames) - 1)[:attempt_count]):
        found = get_networks().body_detector.detect_all(frames[index], region)
        candidates = [_Detection(keypoints, index) for keypoints in found]
        candidates = [candidate for candidate in candidates if candidate.is_upright]
        for candidate in candidates:
            if not any(_is_duplicate(candidate, known) for known in detections):
                detections.append(_refine_detection(candidate, frames[index], region))
        if candidates:
            return


def _refine_detection(detection: _Detection, frame: np.ndarray, region: Region) -> _Detection:
    """Detect again from closer if the person is too small in `region` for accurate keypoints."""
    if detection.torso_length >= MIN_ACCURATE_TORSO * region.side:
        return detection
    close_region = Region(detection.neck, 3 * detection.torso_length, 0)
    keypoints = get_networks().body_detector.detect(frame, close_region)
    refined = detection if keypoints is None else detection._replace(keypoints=keypoints)
    is_near = math.dist(refined.neck, detection.neck) < 0.6 * detection.torso_length
    return refined if refined.is_upright and is_near else detection


def _is_duplicate(first: _Detection, second: _Detection) -> bool:
    short, long = sorted((first.torso_length, second.torso_length))
    return short > 0.5 * long and math.dist(first.neck, second.neck) < 0.4 * long


def _iterate_search_regions(
    blobs: Sequence[MotionBlob], detections: list[_Detection], width: int, height: int
) -> Iterator[Region]:
    """Yield the squares that may hold another person. The caller extends `detections`."""
    side = min(width, height)
    if len(detections) == 1 and abs(offset := detections[0].neck[0] - width / 2) > 0.15 * width:
        # A motionless person on the other side would attract the tracker too.
        yield Region(np.array([width / 2 - offset, height / 2]), height, 0)
    tile_points = []
    for blob in blobs[:MAX_BLOB_COUNT]:
        if any(_explains_blob(detection, blob) for detection in detections):
            continue
        extent = max(blob.box.width, blob.box.height)
        if extent < side:
            yield _build_region(blob.box, 1.8, MIN_REGION_SIDE * side)
        if extent > TILE_SIDE * side / 2 and not any(
            _explains_blob(detection, blob) for detection in detections
        ):
            tile_points.append(blob.points)
    if tile_points:
        points = np.concatenate(tile_points)
        for tile in _iterate_tiles(width, height):
            if (np.abs(points - tile.center) < tile.side / 2).all(1).mean() > 0.02:
                yield tile


def _iterate_tiles(width: int, height: int) -> Iterator[Region]:
    """Yield overlapping squares that cover the frame, and smaller ones in its corners."""
    for fraction in (TILE_SIDE, CORNER_TILE_SIDE):
        side = fraction * min(width, height)
        centers = []
        for length in (width, height):
            count = math.ceil((length / side - 1) / 0.7) + 1 if fraction == TILE_SIDE else 2
            centers.append(np.linspace(side / 2, length - side / 2, count))
        yield from (Region(np.array(center), side, 0) for center in product(*centers))


def _explains_blob(detection: _Detection, blob: MotionBlob) -> bool:
    """Return whether `blob` lies within the person's reach, and is centered near their axis."""
    offsets = (blob.points - detection.neck) / detection.torso_length
    is_reachable = (np.abs(offsets[:, 0]) < 1.1) & (offsets[:, 1] > -1.1) & (offsets[:, 1] < 1.7)
    centroid = np.average(offsets[:, 0], weights=blob.weights)
    return bool(is_reachable.mean() > 0.97 and abs(centroid) < 0.25)


def _confirm_detections(
    detections: Sequence[_Detection], frames: Sequence[np.ndarray]
) -> list[tuple[_Detection, Person]]:
    """Keep the distinct detections in which the landmark network finds shoulders."""
    confirmed: list[tuple[_Detection, Person]] = []
    for detection in detections:
        region = compute_body_region(detection.keypoints)
        arms, _ = _estimate_arms(frames[detection.frame_index], region)
        if not (reference := compute_neck_and_shoulder_width(arms[None, :2])):
            continue
        person = Person(*reference, compute_signing_space(arms[None]), 0.0)
        is_at_detection = math.dist(person.neck, detection.neck) < 0.4 * detection.torso_length
        is_new = not any(person.is_same_person(other) for _, other in confirmed)
        if is_at_detection and is_new:
            confirmed.append((detection, person))
    return confirmed


def _estimate_arms(frame: np.ndarray, region: Region) -> tuple[np.ndarray, Region | None]:
    """Return the (4, 2) arms in `region`, and the body's region for the next frame."""
    if not (body := estimate_body(get_networks(), frame, region)):
        return np.full((len(ARM_INDICES), 2), np.nan), None
    points, visibility, alignment = body
    is_visible = visibility[ARM_INDICES, None] >= MIN_VISIBILITY
    return np.where(is_visible, points[ARM_INDICES, :2], np.nan), compute_body_region(alignment)


def _follow_person(
    frames: Sequence[np.ndarray],
    interval: float,
    detection: _Detection,
    person: Person,
    people: Sequence[Person],
) -> Person:
    """Track `person` forwards and backwards from the detection, and complete box and score."""
    height, width = frames[0].shape[:2]
    others = [other for other in people if other is not person]
    insets = [
        other.box.clamp_to_pixels(width, height).to_slices()
        for other in others
        if other.shoulder_width < MIN_SIZE_RATIO * person.shoulder_width
    ]
    first, first_region = detection.frame_index, compute_body_region(detection.keypoints)
    arms = np.full((len(frames), len(ARM_INDICES), 2), np.nan)
    for indices in (range(first, len(frames)), range(first - 1, -1, -1)):
        region, neck = first_region, person.neck
        for index in indices:
            frame = frames[index].copy() if insets else frames[index]
            for inset in insets:  # frozen, so that the hands in it are not taken for this person's
                frame[inset] = frames[first][inset]
            points, next_region = _estimate_arms(frame, region)
            found = person._replace(
                neck=points[:2].mean(0), shoulder_width=math.dist(points[0], points[1])
            )
            if next_region and found.is_same_person(person._replace(neck=neck)):
                arms[index], neck = points, found.neck
                # The region moves only with the person, since its jitter would move the wrists.
                has_moved = math.dist(neck, person.neck) > 0.25 * person.shoulder_width
                region = next_region if has_moved else first_region
    box = compute_signing_space(arms) if np.isfinite(arms[:, :2]).any() else person.box
    box = _exclude_neighbors(box, person, others).clamp_to_pixels(width, height)
    return person._replace(box=box, score=compute_signing_score(arms, interval))


def _exclude_neighbors(box: Box, person: Person, others: Sequence[Person]) -> Box:
    """Cut `box` so that it contains no other person's face, as far as the shoulders allow."""
    left, top, right, bottom = box.edges
    for other in others:
        if other.shoulder_width < MIN_SIZE_RATIO * person.shoulder_width:
            continue
        offset = other.neck[0] - person.neck[0]
        reach = abs(offset) - 0.6 * other.shoulder_width
        if reach > 0.7 * person.shoulder_width and other.box.y < bottom and top < other.neck[1]:
            if offset > 0:
                right = min(right, person.neck[0] + reach)
            else:
                left = max(left, person.neck[0] - reach)
    return Box.from_edges(left, top, right, bottom)
