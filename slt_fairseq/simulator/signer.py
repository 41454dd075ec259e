"""Simulates signers, with variation per signer and per clip."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from slt_fairseq.simulator import motion
from slt_fairseq.simulator.seeds import create_keyed_rng
from slt_fairseq.simulator.signs import PHASES, REST_POSTURE, SignParameters, sample_sign_parameters
from slt_fairseq.simulator.skeleton import (
    CHANNEL_COUNT,
    HEAD,
    LEFT,
    POSITION_CHANNELS,
    BodyGeometry,
    compute_landmarks,
)
from slt_fairseq.simulator.tracker_noise import add_tracker_noise

FPS = 25
MAX_DIFFICULTY = 5.0

# The standard deviation of each posture channel. The next four values are multiples of it.
_CHANNEL_STD = np.array([0.05] * 3 + [0.18, 0.14, 0.07] + [0.07] * 6)
_GLOSS_OFFSET_SCALE = 0.8  # distinguishes two glosses with equal sign parameters
_SIGNER_OFFSET_SCALE = 0.6
_ACCENT_SCALE = 0.7  # of one signer in one sign; times the difficulty
_CLIP_VARIATION_SCALE = 0.7  # of one performance; times the difficulty

_BODY_SWAY_AMPLITUDE, _HEAD_SWAY_AMPLITUDE = 0.015, 0.02  # in shoulder widths


@dataclass(frozen=True)
class SignerParameters:
    geometry: BodyGeometry
    speed: float
    amplitude: float
    posture_offset: np.ndarray  # (2, 12), added to every posture


class Simulator:
    """Performs gloss sequences as Holistic poses.

    `difficulty` scales accents, the variation between performances, jitter and hand dropout.
    At 0 these vanish, while body geometry, timing and coarticulation remain.

    >>> poses, boundaries = Simulator(seed=1).perform(["BOOK", "I", "READ"], "ann", "clip-1", 40)
    >>> poses.shape, boundaries.shape
    ((40, 75, 3), (3, 2))
    """

    def __init__(self, seed: int = 1, difficulty: float = 1.0) -> None:
        if not 0 <= difficulty <= MAX_DIFFICULTY:
            raise ValueError(f"difficulty must be from 0 to {MAX_DIFFICULTY:g}, not {difficulty}")
        self.seed = seed
        self.difficulty = difficulty
        self._get_signer = cache(self._sample_signer)
        self._get_sign = cache(self._sample_sign)
        self._get_accent = cache(self._sample_accent)

    def perform(
        self, glosses: Sequence[str], signer: str, clip_id: str, n_frames: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return poses (T, 75, 3) and each sign's half-open frames (len(glosses), 2).

        T is `n_frames`, or else the performance's natural length. The result depends on the
        arguments, the seed and the difficulty, and not on earlier calls.
        """
        points, boundaries, rng = self._generate_motion(glosses, signer, clip_id, n_frames)
        return add_tracker_noise(
            points, self.get_body_geometry(signer).shoulder_width, self.difficulty, rng
        ), boundaries

    def generate_landmarks(
        self, glosses: Sequence[str], signer: str, clip_id: str, n_frames: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the output of `perform` without tracker noise: landmarks (T, 75, 2) and spans."""
        return self._generate_motion(glosses, signer, clip_id, n_frames)[:2]

    def get_body_geometry(self, signer: str) -> BodyGeometry:
        return self._get_signer(signer).geometry

    def _generate_motion(
        self, glosses: Sequence[str], signer: str, clip_id: str, n_frames: int | None
    ) -> tuple[np.ndarray, np.ndarray, np.random.Generator]:
        if not glosses or (n_frames is not None and n_frames < len(glosses)):
            raise ValueError(
                "a clip needs at least one gloss, and a frame for each; "
                f"got gloss_count={len(glosses)}, n_frames={n_frames}"
            )
        rng = create_keyed_rng(self.seed, "clip", clip_id, signer, *glosses)
        signer_parameters = self._get_signer(signer)
        signs = [self._get_sign(gloss)[0] for gloss in glosses]
        rest = (
            REST_POSTURE
            + signer_parameters.posture_offset
            + _sample_posture_offsets(rng, self.difficulty * _CLIP_VARIATION_SCALE, 2)
        )  # (2, 2, 12)
        trajectories = motion.apply_coarticulation(
            self._sample_trajectories(glosses, signer, rng), signs, rest, rng
        )
        boundaries = motion.compute_segment_boundaries(
            motion.sample_segment_durations(trajectories, signs, rest, rng)
            / signer_parameters.speed,
            n_frames,
        )
        points = compute_landmarks(
            motion.interpolate_postures(trajectories, rest, boundaries), signer_parameters.geometry
        )
        shoulder_width = signer_parameters.geometry.shoulder_width
        points += shoulder_width * _BODY_SWAY_AMPLITUDE * motion.sample_sway(len(points), rng)
        points[:, HEAD] += (
            shoulder_width * _HEAD_SWAY_AMPLITUDE * motion.sample_sway(len(points), rng)
        )
        return points, motion.get_sign_spans(boundaries), rng

    def _sample_signer(self, name: str) -> SignerParameters:
        rng = create_keyed_rng(self.seed, "signer", name)
        geometry = BodyGeometry(
            center=(rng.uniform(0.46, 0.54), rng.uniform(0.38, 0.43)),
            shoulder_width=rng.uniform(0.255, 0.295),
            height_scale=rng.uniform(0.95, 1.07),
            arm_scale=rng.uniform(0.95, 1.05),
            hand_scale=rng.uniform(0.92, 1.1),
        )
        speed, amplitude = rng.uniform(0.88, 1.18), rng.uniform(0.8, 1.2)
        return SignerParameters(
            geometry, speed, amplitude, _sample_posture_offsets(rng, _SIGNER_OFFSET_SCALE)
        )

    def _sample_sign(self, gloss: str) -> tuple[SignParameters, np.ndarray]:
        sign = sample_sign_parameters(gloss, self.seed)
        gloss_offset = _sample_posture_offsets(
            create_keyed_rng(self.seed, "detail", gloss), _GLOSS_OFFSET_SCALE
        )
        if sign.hands == "one":
            gloss_offset[LEFT] = 0
        return sign, sign.compute_postures() + gloss_offset

    def _sample_accent(self, gloss: str, signer: str) -> np.ndarray:
        rng = create_keyed_rng(self.seed, "accent", gloss, signer)
        return self._get_signer(signer).posture_offset + _sample_posture_offsets(
            rng, self.difficulty * _ACCENT_SCALE
        )

    def _sample_trajectories(
        self, glosses: Sequence[str], signer: str, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the (N, 17, 2, 12) trajectories of one clip's N signs, before coarticulation."""
        trajectories = np.stack([self._get_sign(gloss)[1] for gloss in glosses])
        centers = trajectories[..., POSITION_CHANNELS].mean(axis=1, keepdims=True)
        amplitudes = self._get_signer(signer).amplitude * rng.uniform(
            0.85, 1.15, (len(trajectories), 1, 1, 1)
        )
        trajectories[..., POSITION_CHANNELS] = centers + amplitudes * (
            trajectories[..., POSITION_CHANNELS] - centers
        )
        trajectories += np.stack([self._get_accent(gloss, signer) for gloss in glosses])[:, None]
        shift, drift = _sample_posture_offsets(
            rng, self.difficulty * _CLIP_VARIATION_SCALE, 2, len(trajectories), 1
        )
        return trajectories + shift + drift * (PHASES[:, None, None] - 0.5)


def _sample_posture_offsets(rng: np.random.Generator, scale: float, *shape: int) -> np.ndarray:
    return scale * _CHANNEL_STD * rng.standard_normal((*shape, 2, CHANNEL_COUNT))
