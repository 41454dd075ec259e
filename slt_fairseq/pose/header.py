"""The components of a Holistic `.pose` header: point names, limbs and colours."""

from itertools import pairwise

from pose_format.pose_header import PoseHeaderComponent
from pose_format.utils.openpose import hand_colors

from slt_fairseq.pose import layout


def _add_side_prefixes(*names: str) -> list[str]:
    return [f"{side}_{name}" for name in names for side in ("LEFT", "RIGHT")]


def _connect_chains(*chains: list[int]) -> list[tuple[int, int]]:
    return [limb for chain in chains for limb in pairwise(chain)]


_BODY_POINT_NAMES = [
    "NOSE",
    *(f"{side}_EYE{part}" for side in ("LEFT", "RIGHT") for part in ("_INNER", "", "_OUTER")),
    *_add_side_prefixes("EAR"),
    *("MOUTH_LEFT", "MOUTH_RIGHT"),
    *_add_side_prefixes("SHOULDER", "ELBOW", "WRIST", "PINKY", "INDEX", "THUMB"),
    *_add_side_prefixes("HIP", "KNEE", "ANKLE", "HEEL", "FOOT_INDEX"),
]
_FINGER_NAMES = ("INDEX_FINGER", "MIDDLE_FINGER", "RING_FINGER", "PINKY")
_HAND_POINT_NAMES = [
    "WRIST",
    *(f"THUMB_{joint}" for joint in ("CMC", "MCP", "IP", "TIP")),
    *(f"{finger}_{joint}" for finger in _FINGER_NAMES for joint in ("MCP", "PIP", "DIP", "TIP")),
]
_LEFT_LIMBS = _connect_chains([21, 15, 17, 19, 15, 13, 11, 23, 25, 27, 29, 31, 27])
BODY_LIMBS = [
    *_connect_chains([7, 3, 2, 1, 0, 4, 5, 6, 8], [9, 10], [11, 12], [23, 24]),
    *_LEFT_LIMBS,
    *((first + 1, second + 1) for first, second in _LEFT_LIMBS),
]
HAND_LIMBS = _connect_chains(
    [1, 0, 5, 9, 13, 17, 0], *(list(range(base, base + 4)) for base in range(1, 21, 4))
)
_FACE_LIMBS = _connect_chains(*layout.FACE_CONTOURS)


def build_components() -> list[PoseHeaderComponent]:
    """Return the body, the face, the left hand and the right hand: 543 points in all."""
    face = [str(index) for index in range(468)]
    return [
        PoseHeaderComponent("POSE_LANDMARKS", _BODY_POINT_NAMES, BODY_LIMBS, [(255, 0, 0)], "XYZC"),
        PoseHeaderComponent("FACE_LANDMARKS", face, _FACE_LIMBS, [(128, 0, 0)], "XYZC"),
        PoseHeaderComponent(
            "LEFT_HAND_LANDMARKS", _HAND_POINT_NAMES, HAND_LIMBS, hand_colors, "XYZC"
        ),
        PoseHeaderComponent(
            "RIGHT_HAND_LANDMARKS", _HAND_POINT_NAMES, HAND_LIMBS, hand_colors, "XYZC"
        ),
    ]
