"""Composes a sign for any gloss from a small inventory of phonological parameters.

Values are channels of an arm's posture (see `skeleton`). The right hand is the dominant one.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from slt_fairseq.simulator.seeds import create_keyed_rng
from slt_fairseq.simulator.skeleton import (
    CHANNEL_COUNT,
    HANDSHAPE_CHANNELS,
    LEFT,
    ORIENTATION_CHANNELS,
    POSITION_CHANNELS,
    RIGHT,
)

# A sign is stored as postures at these fractions of its duration.
PHASES = np.linspace(0, 1, 17)
MIN_SIGN_FRAMES, MAX_SIGN_FRAMES = 7, 11  # frames at average speed

REST_POSTURE = np.array([0.36, 1.25, 0.42, 0.3, 0.1, 0.0, 0.45, 0.25, 0.3, 0.35, 0.4, 0.2])

# Positions of the wrist, which is about half a hand below what the fingers touch.
LOCATIONS = {
    "front": (0.32, 0.55, 0.75),
    "chest": (0.2, 0.4, 0.45),
    "chin": (0.16, 0.02, 0.5),
    "side": (0.75, 0.35, 0.65),
    "temple": (0.4, -0.35, 0.45),
    "cheek": (0.36, -0.12, 0.45),
    "belly": (0.28, 0.82, 0.55),
    "shoulder": (0.62, 0.05, 0.5),
}
ORIENTATIONS = {
    "palm out": (1.4, -0.6, 0.0),
    "palm in": (-1.1, 0.4, 0.1),
    "palm across": (0.0, 0.0, 0.2),
    "palm down": (1.3, 0.6, -0.1),
    "palm up": (-1.4, -0.5, 0.0),
}
HANDSHAPES = {
    "flat": (0.4, 0, 0, 0, 0, 0),
    "spread": (0, 0, 0, 0, 0, 1),
    "index": (1, 0, 1, 1, 1, 0),
    "fist": (0.9, 1, 1, 1, 1, 0),
    "cup": (0.45, 0.35, 0.35, 0.35, 0.35, 0.1),
    "v": (1, 0, 0, 1, 1, 1),
    "thumb": (0, 1, 1, 1, 1, 0),
    "ring": (0.65, 0.55, 0, 0, 0, 0.8),
    "l": (0, 0, 1, 1, 1, 0),
    "y": (0, 1, 1, 1, 0, 1),
}
HAND_USES = ("one", "mirrored", "base", "alternating")
_HAND_USE_PROBABILITIES = (0.45, 0.3, 0.15, 0.1)
_HANDSHAPE_CHANGE_PROBABILITY = 0.25
# A flat palm under the dominant hand, which only signs in front of the trunk can have.
_BASE_HAND_POSTURE = (0.3, 0.8, 0.75, -1.1, 0.25, 0.0, *HANDSHAPES["flat"])
_BASE_LOCATIONS = ("front", "chest", "belly")

_EASED_PHASES = PHASES**2 * (3 - 2 * PHASES)
_SIGNED_EASED_PHASES = 2 * _EASED_PHASES - 1
_PHASE_ANGLES = 2 * np.pi * PHASES


def _build_trajectory(**channels: np.ndarray) -> np.ndarray:
    """Return offsets (17, 12) from a sign's location and orientation."""
    trajectory = np.zeros((len(PHASES), CHANNEL_COUNT))
    for name, values in channels.items():
        trajectory[:, ("x", "y", "z", "twist", "bend").index(name)] = values
    return trajectory


MOVEMENTS = {
    "down": _build_trajectory(y=0.2 * _SIGNED_EASED_PHASES),
    "outward": _build_trajectory(x=0.2 * _SIGNED_EASED_PHASES),
    "forward": _build_trajectory(
        y=0.08 * _SIGNED_EASED_PHASES,
        z=0.22 * _SIGNED_EASED_PHASES,
        bend=0.3 * _SIGNED_EASED_PHASES,
    ),
    "tap": _build_trajectory(
        y=0.08 * np.cos(2 * _PHASE_ANGLES), bend=0.2 * np.cos(2 * _PHASE_ANGLES)
    ),
    "up": _build_trajectory(y=-0.2 * _SIGNED_EASED_PHASES),
    "circle": _build_trajectory(x=0.13 * np.sin(_PHASE_ANGLES), y=-0.13 * np.cos(_PHASE_ANGLES)),
    "inward": _build_trajectory(x=-0.18 * _SIGNED_EASED_PHASES),
    "arc": _build_trajectory(
        x=0.2 * _SIGNED_EASED_PHASES, y=0.07 - 0.18 * np.sin(np.pi * _EASED_PHASES)
    ),
    "shake": _build_trajectory(x=0.09 * np.sin(2 * _PHASE_ANGLES)),
    "twist": _build_trajectory(x=0.05 * _SIGNED_EASED_PHASES, twist=-0.9 * _SIGNED_EASED_PHASES),
}
_SLOW_MOVEMENTS = {"tap", "circle", "shake"}
_MIN_SLOW_SIGN_FRAMES = 9


@dataclass(frozen=True)
class SignParameters:
    location: str
    movement: str
    orientation: str
    handshapes: tuple[str, str]  # at the start and at the end
    hands: str
    frame_count: int

    def compute_postures(self) -> np.ndarray:
        """Return the sign's citation form: (17 phases, 2 arms, 12 channels)."""
        first, last = (np.array(HANDSHAPES[name]) for name in self.handshapes)
        static_postures = np.empty((len(PHASES), CHANNEL_COUNT))
        static_postures[:, POSITION_CHANNELS] = LOCATIONS[self.location]
        static_postures[:, ORIENTATION_CHANNELS] = ORIENTATIONS[self.orientation]
        static_postures[:, HANDSHAPE_CHANNELS] = first + _EASED_PHASES[:, None] * (last - first)
        trajectory = MOVEMENTS[self.movement]

        postures = np.empty((len(PHASES), 2, CHANNEL_COUNT))
        postures[:, RIGHT] = static_postures + trajectory
        if self.hands == "one":
            postures[:, LEFT] = REST_POSTURE
        elif self.hands == "base":
            postures[:, LEFT] = _BASE_HAND_POSTURE
        else:
            postures[:, LEFT] = static_postures + (
                trajectory if self.hands == "mirrored" else -trajectory
            )
        return postures


def sample_sign_parameters(gloss: str, seed: int) -> SignParameters:
    """Return the sign of (gloss, seed). Earlier entries of an inventory are more probable."""
    rng = create_keyed_rng(seed, "sign", gloss)

    def sample_name(inventory: Iterable[str]) -> str:
        names = list(inventory)
        weights = 1 / np.sqrt(np.arange(len(names)) + 1)
        return names[rng.choice(len(names), p=weights / weights.sum())]

    movement, handshape = sample_name(MOVEMENTS), sample_name(HANDSHAPES)
    hands = HAND_USES[rng.choice(len(HAND_USES), p=_HAND_USE_PROBABILITIES)]
    min_frame_count = _MIN_SLOW_SIGN_FRAMES if movement in _SLOW_MOVEMENTS else MIN_SIGN_FRAMES
    return SignParameters(
        location=sample_name(_BASE_LOCATIONS if hands == "base" else LOCATIONS),
        movement=movement,
        orientation=sample_name(ORIENTATIONS),
        handshapes=(
            handshape,
            sample_name(HANDSHAPES) if rng.random() < _HANDSHAPE_CHANGE_PROBABILITY else handshape,
        ),
        hands=hands,
        frame_count=int(rng.integers(min_frame_count, MAX_SIGN_FRAMES + 1)),
    )
