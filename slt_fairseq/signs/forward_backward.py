"""The forward-backward algorithm for a left-to-right HMM in which single states may be skipped."""

import numba
import numpy as np

LOG_ZERO = -1e30
_NEGLIGIBLE_LOG_RATIO = -12.0


@numba.njit(cache=True)
def compute_occupancy(
    emissions: np.ndarray, transitions: np.ndarray, initial: np.ndarray, final: np.ndarray
) -> np.ndarray:
    """Return the (T, N) posterior probability of each state at each step.

    All arguments are log weights. `emissions` is (T, N), and `initial` and `final` are (N,).
    `transitions[k, j]`, for k in 0 to 2, is the weight of reaching state j from state j - k.
    """
    step_count, state_count = emissions.shape
    forward = np.empty((step_count, state_count))
    forward[0] = initial + emissions[0]
    for step in range(1, step_count):
        for state in range(state_count):
            total = LOG_ZERO
            for jump in range(min(3, state + 1)):
                total = _add_logs(total, forward[step - 1, state - jump] + transitions[jump, state])
            forward[step, state] = total + emissions[step, state]

    log_likelihood = LOG_ZERO
    for state in range(state_count):
        log_likelihood = _add_logs(log_likelihood, forward[-1, state] + final[state])
    backward, occupancy = final.copy(), np.zeros((step_count, state_count), np.float32)
    for step in range(step_count - 1, -1, -1):
        for state in range(state_count):
            log_posterior = forward[step, state] + backward[state] - log_likelihood
            if log_posterior > 2 * _NEGLIGIBLE_LOG_RATIO:
                occupancy[step, state] = np.exp(log_posterior)
                backward[state] += emissions[step, state]
            else:  # pruning it spares the exponentials of most earlier cells
                backward[state] = LOG_ZERO
        for state in range(state_count):
            total = LOG_ZERO
            for jump in range(min(3, state_count - state)):
                total = _add_logs(total, backward[state + jump] + transitions[jump, state + jump])
            backward[state] = total
    return occupancy


@numba.njit(cache=True, inline="always")
def _add_logs(first: float, second: float) -> float:
    high, low = max(first, second), min(first, second)
    if low <= LOG_ZERO / 2 or low - high < _NEGLIGIBLE_LOG_RATIO:
        return high
    return high + np.log1p(np.exp(low - high))
