"""Selects the signer from imported keypoints that hold several persons."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from slt_fairseq.corpus.box import Box
from slt_fairseq.pose.landmarks import Landmarks
from slt_fairseq.pose.signer_choice import (
    ARM_INDICES,
    MIN_SIGNING_SCORE,
    choose_signer,
    compute_signing_score,
    compute_signing_space,
)

MAX_DUPLICATE_DISTANCE = 0.25  # shoulder widths between two detections of one person in a frame
MAX_MATCH_COST = 1.2  # the neck's displacement in shoulder widths, plus the log ratio of the widths


def select_signer(
    name: str, persons: Sequence[Landmarks], fps: float, box: Box | None
) -> Landmarks:
    """Return the signer's landmarks. `persons` has those of each index on the person axis."""
    if len(persons) == 1 and not box:
        return persons[0]
    indices = find_signer_indices(name, persons, fps, box)
    points = gather_person([person.points for person in persons], indices, np.nan)
    return replace(persons[0], points=points)


def gather_person(arrays: Sequence[np.ndarray], indices: np.ndarray, absent: float) -> np.ndarray:
    """Return frame t of `arrays[indices[t]]` for each t, filled with `absent` for the index -1."""
    result = np.full_like(arrays[0], absent)
    for index, array in enumerate(arrays):
        result[indices == index] = array[indices == index]
    return result


def find_signer_indices(
    name: str, persons: Sequence[Landmarks], fps: float, box: Box | None
) -> np.ndarray:
    """Return the signer's (T,) index in `persons`, or -1 in the frames without the signer.

    Estimators reorder persons between frames, so they are matched by position. With `box`, only
    persons whose neck is inside it count.
    """
    arms = np.stack([person.points[:, ARM_INDICES] for person in persons])  # (persons, T, 4, 2)
    widths = np.linalg.norm(arms[:, :, 0] - arms[:, :, 1], axis=-1)
    necks, is_present = arms[:, :, :2].mean(2), widths > 0
    lacks_shoulders = ~is_present
    for later, earlier in combinations(range(len(persons) - 1, -1, -1), 2):
        difference = np.linalg.norm(arms[later, :, :2] - arms[earlier, :, :2], axis=-1).max(1)
        is_present[later] &= ~(difference < MAX_DUPLICATE_DISTANCE * widths[earlier])
    if box:
        is_present &= ((necks >= box.edges[:2]) & (necks <= box.edges[2:])).all(-1)
    if is_present.any(1).sum() <= 1:  # one person, whose frames without shoulders are kept too
        index = is_present.any(1).argmax()
        return np.where(is_present[index] | lacks_shoulders[index], index, -1)
    tracks = _link_persons(necks, widths, is_present)
    track_arms = [gather_person(list(arms), track, np.nan) for track in tracks]
    scores = np.array([compute_signing_score(each, 1 / fps) for each in track_arms])
    boxes = [_round_box(compute_signing_space(each)) for each in track_arms]

    # Tracks that share no frame may be one signer, before and after a cut.
    indices, remaining = np.full(arms.shape[1], -1), np.ones(len(tracks), bool)
    is_visible, has_signer = tracks >= 0, False
    while remaining.any():
        best = np.where(remaining, scores, -1).argmax()
        rivals = np.flatnonzero(remaining & (is_visible & is_visible[best]).any(1))
        choose_signer(name, scores[rivals].tolist(), [boxes[rival] for rival in rivals])
        is_alone = is_visible[:, is_visible[best]].sum(0).max() == 1
        signs = scores[best] >= MIN_SIGNING_SCORE * is_visible[best].mean()
        if signs or is_alone or not has_signer:
            indices[is_visible[best]] = tracks[best, is_visible[best]]
        has_signer |= signs
        remaining[rivals] = False
    return indices


def _link_persons(necks: np.ndarray, widths: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """Return each track's (tracks, T) person index or -1, given arrays of (persons, T, ...)."""
    tracks: list[np.ndarray] = []
    last_states: list[np.ndarray] = []  # each track's most recent neck and width
    for frame in range(necks.shape[1]):
        persons = np.flatnonzero(is_present[:, frame])
        states = np.column_stack([necks[persons, frame], widths[persons, frame]])
        previous = np.reshape(last_states, (-1, 1, 3))
        costs = np.linalg.norm(previous[..., :2] - states[:, :2], axis=-1) / previous[..., 2]
        costs += np.abs(np.log(previous[..., 2] / states[:, 2]))
        unmatched = set(range(len(persons)))
        while costs.size and costs.min() <= MAX_MATCH_COST:
            track, match = divmod(int(costs.argmin()), len(persons))
            tracks[track][frame], last_states[track] = persons[match], states[match]
            costs[track], costs[:, match] = np.inf, np.inf
            unmatched.remove(match)
        for match in sorted(unmatched):
            tracks.append(np.full(necks.shape[1], -1))
            tracks[-1][frame] = persons[match]
            last_states.append(states[match])
    return np.array(tracks)


def _round_box(box: Box) -> Box:
    """Return `box` as `parse_box` accepts it: not negative, and with few digits."""
    digit_count = 0 if box.width > 50 else 3
    left, top, right, bottom = (round(max(edge, 0), digit_count) for edge in box.edges)
    return Box.from_edges(left, top, right, bottom)
