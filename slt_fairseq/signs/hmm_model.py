"""The aligner's HMM: Gaussian states with a shared covariance, and rest states."""

from collections.abc import Sequence

import numpy as np

from slt_fairseq.signs.forward_backward import LOG_ZERO, compute_occupancy
from slt_fairseq.signs.hmm_chain import EDGE_STATES, FIRST_SIGN_MODEL, Chain
from slt_fairseq.signs.hmm_observations import END_DISTANCE, SPEED, START_DISTANCE, STEPS_PER_SIGN

MEAN_PRIOR_STEPS = 5.0  # a state's mean is shrunk towards that of all signs with this weight
COVARIANCE_SHRINKAGE = 0.2
REST_CUE_WEIGHT = 0.3
PAUSE_LOG_PRIOR = -6.0  # of resting between two signs
UNLISTED_SIGN_LOG_PRIOR = -1.0  # of a gap in a clip whose glosses are incomplete
_MIN_CUE_VARIANCE = 0.03
_MIN_DURATION = 1.1  # in steps

# Which rest cues apply to each of `EDGE_STATES`.
_CUE_MASK = np.zeros((len(EDGE_STATES), 3))
_CUE_MASK[:, SPEED] = _CUE_MASK[:2, START_DISTANCE] = _CUE_MASK[2:, END_DISTANCE] = 1


class SignHmm:
    """The parameters that are estimated from the current alignments of all `chains`."""

    def __init__(self, chains: Sequence[Chain], scatter: np.ndarray) -> None:
        """`scatter` is the (components, components) sum of all steps' outer products."""
        model_count = 1 + max(chain.models.max() for chain in chains)
        self._counts, self._sums = np.zeros(model_count), np.zeros((model_count, len(scatter)))
        for chain in chains:
            np.add.at(self._counts, chain.models, chain.counts)
            np.add.at(self._sums, chain.models, chain.sums)
        step_count, sign_step_count = self._counts.sum(), self._counts[FIRST_SIGN_MODEL:].sum()
        self.sign_mean = self._sums[FIRST_SIGN_MODEL:].sum(0) / sign_step_count

        means = self._sums / (self._counts[:, None] + 1e-6)
        covariance = (scatter - means.T @ self._sums) / step_count
        std = np.sqrt(np.diag(covariance).clip(1e-4))
        variances, axes = np.linalg.eigh(covariance / std / std[:, None])
        scales = np.sqrt(variances.clip(0) + COVARIANCE_SHRINKAGE)
        self.whitening = (axes / scales / std[:, None]).astype(np.float32)
        # An unlisted sign may be any sign, so its variance includes that between the signs.
        deviations = (means[FIRST_SIGN_MODEL:] - self.sign_mean) @ self.whitening
        self._unlisted_variance = (
            1 + self._counts[FIRST_SIGN_MODEL:] @ deviations**2 / sign_step_count
        )

        weights, sums, squares = np.sum([chain.cue_moments for chain in chains], 0)
        self._cue_means = sums / (weights + 1e-3)
        self._cue_variances = (squares / (weights + 1e-3) - self._cue_means**2).clip(
            _MIN_CUE_VARIANCE
        )
        self._state_duration = sign_step_count / sum(chain.sign_states.size for chain in chains)
        self._edge_durations = weights[: len(EDGE_STATES), 0] / len(chains) + [1.5, 0, 0, 1.5]

    def compute_occupancy(
        self, chain: Chain, emission_weight: float, allowed_ranges: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the (steps, states) posterior. A sign is penalised outside its allowed range."""
        emissions = emission_weight * self._compute_emissions(chain)
        rest_scores = REST_CUE_WEIGHT * self._compute_rest_scores(chain)
        emissions[:, EDGE_STATES] += rest_scores
        if chain.is_complete:  # its gaps are pauses
            emissions[:, chain.gap_states] += rest_scores[:, [0, -1]].max(1, keepdims=True)
        if allowed_ranges is not None:
            centres = np.arange(len(chain))[:, None] + 0.5
            excess = np.maximum(allowed_ranges[:, 0] - centres, centres - allowed_ranges[:, 1])
            emissions[:, chain.sign_states] -= excess.clip(0)[..., None]

        durations = np.full(len(chain.models), self._state_duration)
        durations[chain.gap_states], durations[EDGE_STATES] = STEPS_PER_SIGN, self._edge_durations
        durations = durations.clip(_MIN_DURATION)
        exits = -np.log(durations)
        transitions = np.full((3, len(exits)), LOG_ZERO)
        transitions[0], transitions[1, 1:] = np.log1p(-1 / durations), exits[:-1]
        gap_prior = PAUSE_LOG_PRIOR if chain.is_complete else UNLISTED_SIGN_LOG_PRIOR
        transitions[1, chain.gap_states] += gap_prior
        transitions[2, chain.gap_states + 1] = exits[chain.gap_states - 1]
        initial, final = np.full((2, len(exits)), LOG_ZERO)
        initial[:4], final[-4:] = (0, 0, gap_prior, 0), exits[-4:]
        return compute_occupancy(emissions, transitions, initial, final)

    def _compute_emissions(self, chain: Chain) -> np.ndarray:
        """Return (steps, states) log-likelihoods, up to a constant for each step."""
        # Without the clip's own steps, a rare gloss cannot confirm its initial alignment.
        is_same_model = (chain.models[:, None] == chain.models).astype(np.float32)
        sums = self._sums[chain.models] - is_same_model @ chain.sums
        counts = self._counts[chain.models] - is_same_model @ chain.counts
        means = (sums + MEAN_PRIOR_STEPS * self.sign_mean) / (counts + MEAN_PRIOR_STEPS)[:, None]
        means = (means - self.sign_mean).astype(np.float32) @ self.whitening
        steps = (chain.observations.components - self.sign_mean.astype(np.float32)) @ self.whitening
        emissions = (steps @ means.T - 0.5 * (means**2).sum(1)).astype(np.float64)
        if chain.is_complete:
            emissions[:, chain.gap_states] = emissions[:, :1]
        else:
            variance = self._unlisted_variance
            unlisted = 0.5 * (steps**2 @ (1 - 1 / variance) - np.log(variance).sum())
            emissions[:, chain.gap_states] = unlisted[:, None]
        return emissions

    def _compute_rest_scores(self, chain: Chain) -> np.ndarray:
        """Return the (steps, 4) log-likelihood ratios of the rest cues: edge states to signing."""
        deviations = chain.observations.log_rest_cues[:, None] - self._cue_means
        scores = -0.5 * (deviations**2 / self._cue_variances + np.log(self._cue_variances))
        return ((scores[:, :-1] - scores[:, -1:]) * _CUE_MASK).sum(2)
