"""Random changes of viewpoint for pose features, the same in all frames of a sample."""

from collections.abc import Sequence

import numpy as np

from slt_fairseq.pose import layout


class PoseAugmentation:
    """Transforms (T, points * 3) features of the given landmark subsets.

    `affine` bounds the rotation in radians, the shear, the stretch of each axis, and the shift in
    shoulder widths. `mirror` is the probability that left and right are swapped.
    """

    def __init__(self, landmarks: Sequence[str], affine: float = 0.0, mirror: float = 0.0) -> None:
        self.affine, self.mirror_probability = affine, mirror
        points = layout.select_point_indices(landmarks)
        self._mirror_indices = np.searchsorted(points, layout.MIRROR_INDICES[points])
        shift_mask = np.ones(layout.POINT_COUNT, np.float32)  # relative points are not shifted
        for part in layout.ANCHORED_PARTS:
            shift_mask[part.start + 1 : part.stop] = 0
        self._shift_mask = shift_mask[points]

    def __call__(self, features: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if rng.random() < self.mirror_probability:
            features = self.mirror_features(features)
        if not self.affine:
            return features
        angle, shear, x_stretch, y_stretch, *shift = rng.uniform(-self.affine, self.affine, 6)
        rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        linear = np.eye(3, dtype=np.float32)
        linear[:2, :2] = np.array([[1 + x_stretch, 0], [shear, 1 + y_stretch]]) @ rotation
        flat = features.astype(np.float32, copy=False).reshape(-1, 3)
        points = (flat @ linear).reshape(len(features), -1, 3)
        is_shifted = points[..., 2] * self._shift_mask
        for axis, distance in enumerate(shift):
            points[..., axis] += is_shifted * np.float32(distance)
        return points.reshape(features.shape)

    def mirror_features(self, features: np.ndarray) -> np.ndarray:
        """Negate x, and swap each point with its counterpart on the other side."""
        points = features.reshape(len(features), -1, 3)[:, self._mirror_indices]
        points[..., 0] *= -1
        return points.reshape(features.shape)
