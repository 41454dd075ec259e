"""The set of landmarks that all pose sources are converted to.

It is Holistic's 33 body points, its 21 points of each hand, and the 44 points of its face mesh
that the 68-point faces of whole-body models have too. Left is always the signer's left.
"""

from collections.abc import Sequence

import numpy as np

from slt_fairseq.errors import SltError, format_suggestion

# Each point of the face: its index in Holistic's mesh, and in the 68-point face.
_BROWS = {70: 17, 63: 18, 105: 19, 66: 20, 107: 21, 336: 22, 296: 23, 334: 24, 293: 25, 300: 26}
_RIGHT_EYE = {33: 36, 160: 37, 158: 38, 133: 39, 153: 40, 144: 41}
_LEFT_EYE = {362: 42, 385: 43, 387: 44, 263: 45, 373: 46, 380: 47}
_UPPER_LIP = {61: 48, 40: 49, 37: 50, 0: 51, 267: 52, 270: 53, 291: 54}
_LOWER_LIP = {321: 55, 314: 56, 17: 57, 84: 58, 91: 59}
_INNER_LIPS = {78: 60, 82: 61, 13: 62, 312: 63, 308: 64, 317: 65, 14: 66, 87: 67}
_NOSE_AND_CHIN = {1: 30, 152: 8}
_FACE_INDEX_MAP = (
    _NOSE_AND_CHIN | _BROWS | _RIGHT_EYE | _LEFT_EYE | _UPPER_LIP | _LOWER_LIP | _INNER_LIPS
)
FACE_MESH_INDICES = np.array(list(_FACE_INDEX_MAP))
# Polylines through those points, as indices of the mesh.
FACE_CONTOURS = [
    list(_BROWS)[:5],
    list(_BROWS)[5:],
    *(
        [*loop, next(iter(loop))]
        for loop in (_RIGHT_EYE, _LEFT_EYE, _UPPER_LIP | _LOWER_LIP, _INNER_LIPS)
    ),
]

BODY, LEFT_HAND, RIGHT_HAND, FACE = slice(0, 33), slice(33, 54), slice(54, 75), slice(75, 119)
PARTS = {"body": BODY, "left_hand": LEFT_HAND, "right_hand": RIGHT_HAND, "face": FACE}
POINT_COUNT = FACE.stop
LEFT_SHOULDER, RIGHT_SHOULDER, LEFT_WRIST, RIGHT_WRIST = 11, 12, 15, 16
SHOULDERS = [LEFT_SHOULDER, RIGHT_SHOULDER]
ANCHORED_PARTS = (LEFT_HAND, RIGHT_HAND, FACE)  # in features, relative to their own first point

_ALL_INDICES = np.arange(POINT_COUNT)
SUBSETS = {
    "body": _ALL_INDICES[BODY],
    "upper_body": _ALL_INDICES[:25],  # down to the hips
    "hands": _ALL_INDICES[LEFT_HAND.start : RIGHT_HAND.stop],
    "face": _ALL_INDICES[FACE],
    "mouth": _ALL_INDICES[-len(_UPPER_LIP | _LOWER_LIP | _INNER_LIPS) :],
}
DEFAULT_SUBSETS = ("body", "hands", "face")

# The index of each of our points among Holistic's 543: body, face, left hand, right hand.
HOLISTIC_POINT_COUNT = 543
HOLISTIC_INDICES = np.concatenate([_ALL_INDICES[BODY], np.arange(501, 543), 33 + FACE_MESH_INDICES])

# The same for COCO-WholeBody's 133, with -1 for the body points that it lacks.
WHOLE_BODY_POINT_COUNT = 133
_WHOLE_BODY_HEAD_INDICES = [0, -1, 1, -1, -1, 2, -1, 3, 4, -1, -1]
_WHOLE_BODY_LIMB_INDICES = [*range(5, 11), *[-1] * 6, *range(11, 17), 19, 22, 17, 20]
WHOLE_BODY_INDICES = np.array(
    [
        *_WHOLE_BODY_HEAD_INDICES,
        *_WHOLE_BODY_LIMB_INDICES,
        *range(91, 133),
        *(23 + n for n in _FACE_INDEX_MAP.values()),
    ]
)

# Each layout that poses are read from, by its stored name: its point count and our points' indices.
HOLISTIC, WHOLE_BODY = "holistic", "whole_body"
SOURCE_LAYOUTS = {
    HOLISTIC: (HOLISTIC_POINT_COUNT, HOLISTIC_INDICES),
    WHOLE_BODY: (WHOLE_BODY_POINT_COUNT, WHOLE_BODY_INDICES),
}


def _compute_mirror_indices() -> np.ndarray:
    body = [(1, 4), (2, 5), (3, 6), *((n, n + 1) for n in range(7, 33, 2))]
    hands = zip(_ALL_INDICES[LEFT_HAND], _ALL_INDICES[RIGHT_HAND], strict=True)
    brows = [(17 + n, 26 - n) for n in range(5)]
    eyes = [(36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46)]
    lips = [(48, 54), (49, 53), (50, 52), (55, 59), (56, 58), (60, 64), (61, 63), (65, 67)]
    face_index = dict(zip(_FACE_INDEX_MAP.values(), _ALL_INDICES[FACE], strict=True))
    indices = _ALL_INDICES.copy()
    face = [(face_index[first], face_index[second]) for first, second in brows + eyes + lips]
    for first, second in [*body, *hands, *face]:
        indices[[first, second]] = second, first
    return indices


MIRROR_INDICES = _compute_mirror_indices()  # each point's counterpart on the other side


def select_point_indices(subsets: Sequence[str]) -> np.ndarray:
    """Return the sorted point indices of the named `subsets`."""
    for name in subsets:
        if name not in SUBSETS:
            raise SltError(
                f"{name} names no landmarks; choose from {', '.join(SUBSETS)}"
                + format_suggestion(name, SUBSETS)
            )
    return np.unique(np.concatenate([SUBSETS[name] for name in subsets]))
