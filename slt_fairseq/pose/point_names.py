"""Maps the component and point names of a `.pose` header to one of our source layouts."""

import re
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from pose_format import PoseHeader
from pose_format.utils import cocowholebody133_header as coco
from pose_format.utils import openpose, openpose_135

from slt_fairseq.pose import layout
from slt_fairseq.pose.header import build_components

PointKey = tuple[str, str]  # a key of layout.PARTS, and a normalised point name


@lru_cache(1)  # pose-format returns the same object for equal headers
def match_point_names(header: PoseHeader) -> tuple[str, np.ndarray]:
    """Return the best-matching source layout, and the file's index of each point of it, or -1."""
    keys = [key for part in header.components for key in _build_keys(part.name, part.points)]
    index_by_key = {key: index for index, key in enumerate(keys)}
    matches = {
        name: np.array([max(index_by_key.get(key, -1) for key in aliases) for aliases in points])
        for name, points in _ALIASES_BY_LAYOUT.items()
    }
    # The layouts share their body points' names, so the component names break a tie.
    is_holistic = any(part.name.upper() == "POSE_LANDMARKS" for part in header.components)
    preferred = layout.HOLISTIC if is_holistic else layout.WHOLE_BODY
    best = max(matches, key=lambda name: ((matches[name] >= 0).sum(), name == preferred))
    return best, matches[best]


def _build_keys(component: str, points: Iterable[str]) -> list[PointKey]:
    """Ignore case and separators, and expand OpenPose's `LWrist` to `left_wrist`."""
    name = component.lower()
    if "world" in name or name.endswith("keypoints_3d"):  # not image coordinates
        part = ""
    elif "hand" in name:
        part = "left_hand" if "left" in name else "right_hand" if "right" in name else ""
    else:
        part = "face" if "face" in name else "body"
    names = (re.sub(r"^([LR])(?=[A-Z][a-z])", _expand_side, point) for point in points)
    return [(part, re.sub(r"[\W_]", "", point.lower())) for point in names]


def _expand_side(match: re.Match[str]) -> str:
    return "left" if match[1] == "L" else "right"


def _list_whole_body_aliases() -> list[tuple[PointKey, ...]]:
    """Return the names of COCO-WholeBody's 133 points in MMPose, AlphaPose and OpenPose."""
    aliases: list[tuple[PointKey, ...]] = [(key,) for key in _build_keys("body", coco.BODY_POINTS)]
    aliases += zip(  # OpenPose's two pupils come last, and are left out
        _build_keys("face", coco.FACE_POINTS),
        _build_keys("face", openpose.FACE_POINTS),
        _build_keys("body", openpose_135.FACE_POINTS),
        strict=False,
    )
    fingers_by_side = {
        "left": openpose_135.LEFT_HAND_POINTS,
        "right": openpose_135.RIGHT_HAND_POINTS,
    }
    for side, fingers in fingers_by_side.items():
        aliases += zip(
            _build_keys(f"{side}_hand", coco.HAND_POINTS),
            _build_keys(f"{side}_hand", [f"{side}_{point}" for point in coco.HAND_POINTS]),
            _build_keys(f"{side}_hand", openpose.HAND_POINTS),
            # BODY_135 has one component, whose hands have no wrist of their own.
            _build_keys("body", [f"{side}_hand_wrist", *fingers]),
            strict=True,
        )
    return aliases


_ALIASES_BY_LAYOUT: dict[str, list[tuple[PointKey, ...]]] = {
    layout.HOLISTIC: [
        (key,) for part in build_components() for key in _build_keys(part.name, part.points)
    ],
    layout.WHOLE_BODY: _list_whole_body_aliases(),
}
