"""One clip's sequence of HMM states, and the statistics of its current alignment.

A chain is: hold, raise, then each sign's states with a gap before and after, then lower, hold.
Every state but a sign's may be skipped.
"""

from collections.abc import Sequence

import numpy as np

from slt_fairseq.signs.hmm_observations import END_DISTANCE, START_DISTANCE, Observations

STATES_PER_SIGN = 4
# The shared emission models. Those of the glosses follow them.
HOLD, RAISE, LOWER, GAP, FIRST_SIGN_MODEL = range(5)
EDGE_STATES = [0, 1, -2, -1]  # hold, raise, lower, hold
_INITIAL_MOVEMENT_STEPS = 1.5  # of raising and of lowering the hands


class Chain:
    """With `is_complete` false, a gap may hold signs that the glosses do not list."""

    def __init__(
        self, gloss_indices: Sequence[int], observations: Observations, is_complete: bool
    ) -> None:
        self.observations, self.is_complete = observations, is_complete
        first_models = FIRST_SIGN_MODEL + STATES_PER_SIGN * np.array(gloss_indices)
        signs = first_models[:, None] + np.arange(STATES_PER_SIGN + 1)
        signs[:, -1] = GAP
        self.models = np.concatenate([[HOLD, RAISE, GAP], signs.ravel(), [LOWER, HOLD]])
        self.gap_states = np.flatnonzero(self.models == GAP)
        self.sign_states = np.flatnonzero(self.models >= FIRST_SIGN_MODEL).reshape(len(signs), -1)

    def __len__(self) -> int:
        return len(self.observations.components)

    def set_occupancy(self, occupancy: np.ndarray) -> None:
        """Keep the sufficient statistics of a (steps, states) `occupancy`."""
        self.counts = occupancy.sum(0)
        self.sums = occupancy.T @ self.observations.components.astype(np.float32)
        signing = occupancy[:, self.sign_states.ravel()].sum(1)
        weights = np.column_stack([occupancy[:, EDGE_STATES], signing])
        cues = self.observations.log_rest_cues
        # (moment 0 to 2, edge state or signing, cue)
        self.cue_moments = weights.T @ np.stack([np.ones_like(cues), cues, cues**2])

    def set_sign_ranges(self, ranges: np.ndarray) -> None:
        """Align each sign evenly to its row of the (signs, 2) `ranges`, in steps."""
        edges = np.zeros(len(self.models) + 1)
        starts, ends = ranges.clip(0, len(self)).T
        within = np.linspace(starts, ends, STATES_PER_SIGN + 1, axis=1)
        edges[self.sign_states], edges[self.gap_states[1:]] = within[:, :-1], ends
        first, last = self._find_active_range() if not self.is_complete else (np.inf, 0.0)
        edges[2], edges[-3] = min(first, starts[0]), max(last, ends[-1])
        edges[1] = max(edges[2] - _INITIAL_MOVEMENT_STEPS, 0)
        edges[-2:] = min(edges[-3] + _INITIAL_MOVEMENT_STEPS, len(self)), len(self)
        steps = np.arange(len(self))[:, None]
        overlaps = np.minimum(steps + 1, edges[1:]) - np.maximum(steps, edges[:-1])
        self.set_occupancy(overlaps.clip(0).astype(np.float32))

    def split_evenly(self) -> None:
        """Give the signs equal parts of the steps that are away from the first and last posture."""
        cuts = np.linspace(*self._find_active_range(), len(self.sign_states) + 1)
        self.set_sign_ranges(np.column_stack([cuts[:-1], cuts[1:]]))

    def get_state_edges(self) -> np.ndarray:
        """Return the (states + 1,) expected boundaries, as fractions of the clip."""
        return np.append(0, self.counts.cumsum(dtype=np.float64)) / self.counts.sum()

    def _find_active_range(self) -> tuple[float, float]:
        length, cues = len(self), self.observations.rest_cues
        is_away = cues > 0.5 * np.median(cues[length // 4 : 3 * length // 4 + 1], 0)
        first = is_away[:, START_DISTANCE].argmax() + _INITIAL_MOVEMENT_STEPS / 2
        last = length - is_away[::-1, END_DISTANCE].argmax() - _INITIAL_MOVEMENT_STEPS / 2
        return min(first, length / 3), max(last, 2 * length / 3)
