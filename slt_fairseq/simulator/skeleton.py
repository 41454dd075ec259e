"""A body with two jointed arms, seen from the front as MediaPipe Holistic's landmarks.

Lengths are in shoulder widths and angles in radians. The origin lies between the shoulders, with
y down and z toward the camera. An arm's x points outward, so the same values put the left and
the right arm in mirrored postures.
"""

from dataclasses import dataclass

import numpy as np

POINT_COUNT = 75
BODY, LEGS, HEAD = slice(0, 33), slice(25, 33), slice(0, 11)
HANDS = (slice(33, 54), slice(54, 75))
WRISTS = (15, 16)
LEFT, RIGHT = 0, 1

# The channels of an arm's posture.
CHANNEL_COUNT = 12
POSITION_CHANNELS = slice(0, 3)  # the wrist's x, y, z
# Forearm twist (+ palm down), wrist bend (+ to the palm), tilt (+ to the thumb).
ORIENTATION_CHANNELS = slice(3, 6)
# Curl of thumb, index, middle, ring and little finger; spread; all 0..1.
HANDSHAPE_CHANNELS = slice(6, 12)

_CHANNEL_MINIMA = np.array([-0.3, -0.8, 0.3, -1.7, -1.2, -0.5, 0, 0, 0, 0, 0, 0])
_CHANNEL_MAXIMA = np.array([1.2, 1.35, 1.3, 1.7, 1.2, 0.4, 1, 1, 1, 1, 1, 1])

# The signer faces the camera, so their left is the image's right.
_ARM_TO_IMAGE_SCALE = np.array([[1.0, 1.0], [-1.0, 1.0]])

_SHOULDER_POSITION = np.array([0.5, 0.0, 0.0])
_UPPER_ARM_LENGTH, _FOREARM_LENGTH = 0.8, 0.7
_ELBOW_POLE_VECTOR = np.array([0.38, 1.0, 0.0])

_NOSE_POSITION = (0.0, -0.56)
# Holistic's index on the left and on the right, and the position on the left.
_PAIRED_POINTS = {
    (1, 4): (0.055, -0.66),  # eye, inner corner
    (2, 5): (0.095, -0.665),  # eye
    (3, 6): (0.135, -0.66),  # eye, outer corner
    (7, 8): (0.21, -0.61),  # ear
    (9, 10): (0.075, -0.45),  # mouth corner
    (11, 12): (0.5, 0.0),  # shoulder
    (23, 24): (0.31, 1.45),  # hip
    (25, 26): (0.3, 2.55),  # knee
    (27, 28): (0.28, 3.55),  # ankle
    (29, 30): (0.27, 3.68),  # heel
    (31, 32): (0.32, 3.85),  # toe
}
_NEUTRAL_POINTS = np.zeros((POINT_COUNT, 2))
_NEUTRAL_POINTS[0] = _NOSE_POSITION
for _pair, _position in _PAIRED_POINTS.items():
    _NEUTRAL_POINTS[list(_pair)] = _ARM_TO_IMAGE_SCALE * _position
_ELBOWS = (13, 14)
# Body points 15 to 22 repeat the wrist, two knuckles and the thumb, left and right in turn.
_BODY_HAND_POINTS = [0, 17, 5, 3]

# A hand's axes run along the fingers, toward the thumb and out of the palm.
_DIGIT_BASES = np.array(
    [(0.05, 0.06, 0.02), (0.25, 0.075, 0), (0.255, 0.02, 0), (0.24, -0.03, 0), (0.215, -0.08, 0)]
)
_BONE_LENGTHS = np.array(
    [
        (0.1, 0.085, 0.07),
        (0.11, 0.065, 0.055),
        (0.12, 0.075, 0.055),
        (0.11, 0.07, 0.055),
        (0.085, 0.055, 0.05),
    ]
)
_FIST_ANGLES = np.cumsum([1.35, 1.7, 1.0])
_SPREAD_ANGLES = np.array([0.28, 0.0, -0.22, -0.5])
_EXTENDED_THUMB_DIRECTIONS = np.array([(0.6, 0.8, 0.1), (0.55, 0.85, 0.0), (0.35, 0.95, -0.1)])
_FLEXED_THUMB_DIRECTIONS = np.array([(0.7, 0.25, 0.65), (0.7, -0.55, 0.45), (0.25, -0.95, 0.1)])


@dataclass(frozen=True)
class BodyGeometry:
    """A body's proportions, as factors on the average, and its position in a square image."""

    center: tuple[float, float] = (0.5, 0.4)
    shoulder_width: float = 0.3
    height_scale: float = 1.0
    arm_scale: float = 1.0
    hand_scale: float = 1.0


def compute_landmarks(postures: np.ndarray, geometry: BodyGeometry) -> np.ndarray:
    """Return image coordinates (T, 75, 2) for postures (T, 2, 12), clipped to joint limits."""
    postures = postures.clip(_CHANNEL_MINIMA, _CHANNEL_MAXIMA)
    elbow, wrist, axes = _solve_arm_kinematics(postures[..., POSITION_CHANNELS], geometry.arm_scale)
    rotated_axes = _rotate_hand_axes(axes, postures[..., ORIENTATION_CHANNELS])
    hands = (
        wrist[..., None, :]
        + geometry.hand_scale
        * _compute_hand_points(postures[..., HANDSHAPE_CHANNELS])
        @ rotated_axes
    )
    hands = hands[..., :2] * _ARM_TO_IMAGE_SCALE[:, None]  # (T, 2, 21, 2)

    points = np.tile(_NEUTRAL_POINTS, (len(postures), 1, 1))
    points[:, _ELBOWS] = elbow[..., :2] * _ARM_TO_IMAGE_SCALE
    for side, hand in enumerate(HANDS):
        points[:, hand] = hands[:, side]
        points[:, WRISTS[side] : 23 : 2] = hands[:, side, _BODY_HAND_POINTS]
    return (
        points * (geometry.shoulder_width, geometry.shoulder_width * geometry.height_scale)
        + geometry.center
    )


def _compute_norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]


def _normalize_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / _compute_norms(vectors)


def _orthonormalize_vectors(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Return the unit components of `vectors` orthogonal to the unit vectors `axis`."""
    return _normalize_vectors(vectors - (vectors * axis).sum(-1, keepdims=True) * axis)


def _solve_arm_kinematics(
    target: np.ndarray, arm_scale: float
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Return elbows, wrists and unrotated hand axes, each (T, 2, 3), for the wrist `target`."""
    upper_arm_length, forearm_length = arm_scale * _UPPER_ARM_LENGTH, arm_scale * _FOREARM_LENGTH
    wrist_distance = _compute_norms(target - _SHOULDER_POSITION).clip(
        0.3 * (upper_arm_length + forearm_length), 0.97 * (upper_arm_length + forearm_length)
    )
    wrist_direction = _normalize_vectors(target - _SHOULDER_POSITION)
    bend_direction = _orthonormalize_vectors(_ELBOW_POLE_VECTOR, wrist_direction)
    elbow_projection = (upper_arm_length**2 - forearm_length**2 + wrist_distance**2) / (
        2 * wrist_distance
    )
    elbow = (
        _SHOULDER_POSITION
        + elbow_projection * wrist_direction
        + np.sqrt(upper_arm_length**2 - elbow_projection**2) * bend_direction
    )
    wrist = _SHOULDER_POSITION + wrist_distance * wrist_direction
    forearm_axis = (wrist - elbow) / forearm_length
    thumb_axis = _orthonormalize_vectors(-bend_direction, forearm_axis)
    return elbow, wrist, [forearm_axis, thumb_axis, np.cross(thumb_axis, forearm_axis)]


def _rotate_hand_axes(axes: list[np.ndarray], angles: np.ndarray) -> np.ndarray:
    """Return the hands' axes as rows (T, 2, 3, 3), after twisting, bending and tilting them."""
    axes = list(axes)
    for index, (a, b) in enumerate([(1, 2), (0, 2), (0, 1)]):
        cos, sin = np.cos(angles[..., index, None]), np.sin(angles[..., index, None])
        axes[a], axes[b] = cos * axes[a] + sin * axes[b], cos * axes[b] - sin * axes[a]
    return np.stack(axes, axis=-2)


def _compute_hand_points(handshapes: np.ndarray) -> np.ndarray:
    """Return the 21 points (T, 2, 21, 3) of handshapes (T, 2, 6), along the hand's own axes."""
    batch_shape = handshapes.shape[:-1]
    curl = handshapes[..., 1:5, None] * _FIST_ANGLES  # (T, 2, 4 fingers, 3 bones)
    spread_angles = (handshapes[..., 5:] * (1 - handshapes[..., 1:5]) * _SPREAD_ANGLES)[..., None]
    curl_cosines = np.cos(curl)
    offsets = np.empty((*batch_shape, 5, 4, 3))  # per digit: its base, then its three bones
    offsets[..., 0, :] = _DIGIT_BASES
    offsets[..., 0, 1:, :] = _normalize_vectors(
        _EXTENDED_THUMB_DIRECTIONS
        + handshapes[..., :1, None] * (_FLEXED_THUMB_DIRECTIONS - _EXTENDED_THUMB_DIRECTIONS)
    )
    offsets[..., 1:, 1:, :] = np.stack(
        [curl_cosines * np.cos(spread_angles), curl_cosines * np.sin(spread_angles), np.sin(curl)],
        -1,
    )
    offsets[..., 1:, :] *= _BONE_LENGTHS[..., None]
    digits = offsets.cumsum(-2).reshape(*batch_shape, 20, 3)
    return np.concatenate([np.zeros((*batch_shape, 1, 3)), digits], axis=-2)
