"""Infers the order of the body, the face and the hands in an array of keypoints."""

from itertools import permutations
from typing import NamedTuple

import numpy as np

from slt_fairseq.pose import layout
from slt_fairseq.pose.anatomy import Proportions, measure_proportions
from slt_fairseq.pose.keypoints import convert_to_landmarks

# By point count: each part's point count, in the documented order.
_PART_SIZES = {
    layout.HOLISTIC_POINT_COUNT: {"body": 33, "face": 468, "left hand": 21, "right hand": 21},
    layout.WHOLE_BODY_POINT_COUNT: {"body": 23, "face": 68, "left hand": 21, "right hand": 21},
    layout.RIGHT_HAND.stop: {"body": 33, "left hand": 21, "right hand": 21},
}
_MAX_MATCH_OFFSET = 0.5  # the `part_offset` up to which an order fits
_MIN_OFFSET_RATIO = 1.5  # of every other order's `part_offset` to that of the inferred order


class PointOrder(NamedTuple):
    parts: tuple[str, ...]
    indices: np.ndarray | slice  # selects the array's points in the documented order
    proportions: Proportions | None  # of the skeleton in this order; None without shoulders

    @property
    def part_offset(self) -> float:
        """That of `proportions`, or infinity for an implausible skeleton."""
        if self.proportions is None or self.proportions.describe_violation():
            return np.inf
        return self.proportions.part_offset


def infer_point_order(sample: np.ndarray) -> PointOrder:
    """Return the only order that fits the (T, points, values) `sample`, or the documented one."""
    sizes = _PART_SIZES[sample.shape[-2]]

    def evaluate_order(parts: tuple[str, ...], indices: np.ndarray | slice) -> PointOrder:
        ordered = sample[..., indices, :]
        points = convert_to_landmarks(ordered).points
        if isinstance(indices, np.ndarray) and _has_fill_value_as_shoulder(points):
            return PointOrder(parts, indices, None)
        return PointOrder(parts, indices, measure_proportions(points, _get_face_mesh(ordered)))

    documented = evaluate_order(tuple(sizes), slice(None))
    if documented.part_offset <= _MAX_MATCH_OFFSET / 2:
        return documented
    orders = [documented]
    for parts in list(permutations(sizes))[1:]:
        if parts.index("left hand") < parts.index("right hand"):  # wrists decide the sides later
            ends = dict(zip(parts, np.cumsum([sizes[part] for part in parts]), strict=True))
            indices = [np.arange(ends[part] - size, ends[part]) for part, size in sizes.items()]
            orders.append(evaluate_order(parts, np.concatenate(indices)))
    best, second, *_ = sorted(orders, key=lambda order: order.part_offset)
    is_unambiguous = second.part_offset > _MIN_OFFSET_RATIO * best.part_offset
    return best if best.part_offset <= _MAX_MATCH_OFFSET and is_unambiguous else documented


def _has_fill_value_as_shoulder(points: np.ndarray) -> bool:
    """Return whether a shoulder mostly equals another body point, as fill values such as -1 do."""
    shoulders = points[:, layout.SHOULDERS]
    is_equal = (points[:, None, layout.BODY] == shoulders[:, :, None]).all(-1)  # (T, 2, points)
    counts = is_equal.sum(-1)  # 0 for an absent shoulder
    return bool(2 * (counts.max(1) > 1).sum() > counts.all(1).sum())


def _get_face_mesh(array: np.ndarray) -> np.ndarray | None:
    """Return the (T, 468, 2) face points of a Holistic array, with NaN where absent."""
    if array.shape[-2] != layout.HOLISTIC_POINT_COUNT:
        return None
    mesh = array[..., 33:501, :2].reshape(len(array), -1, 2).astype(np.float64)
    is_present = np.isfinite(mesh).all(-1, keepdims=True) & mesh.any(-1, keepdims=True)
    return np.where(is_present, mesh, np.nan)


def has_face_cluster(sample: np.ndarray) -> bool:
    """Return whether over a third of the points lie close together, whatever their order.

    That holds for a person's face points, and not for a tracker's output on an empty picture.
    """
    frames = sample[..., :2].reshape(len(sample), -1, 2).astype(np.float64)
    ratios = []
    for frame in frames:
        points = frame[np.isfinite(frame).all(1) & frame.any(1)]
        if len(points):
            distances = np.linalg.norm(points - np.median(points, 0), axis=1)
            near, far = np.quantile(distances, [0.35, 0.98])
            ratios.append(near / far if far else 1)
    return bool(ratios) and bool(np.median(ratios) < 0.25)
