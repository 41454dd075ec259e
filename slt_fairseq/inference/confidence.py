"""The confidence of a sentence: a logistic regression from decoding signals to its chrF."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import CHRF
from scipy.special import expit, softmax

from slt_fairseq.inference.hypothesis import Hypothesis, QualityEstimate
from slt_fairseq.inference.state_clusters import StateClusters
from slt_fairseq.models.settings import (
    ConfidenceRegression,
    ConfidenceSettings,
    SignalName,
    SignalTerm,
)

MAX_UNFAMILIAR_CONFIDENCE = 0.2  # about the chrF of an unrelated sentence of the same corpus
FOLD_COUNT = 10
MIN_GROUP_COUNT = 3  # distinct dev sentences that the cross-validation needs
MIN_ERROR_REDUCTION = 0.02  # per selected signal, as a fraction of the constant's squared error
L2_PENALTY = 1.0  # on the weights of standardised signals

type Signals = Mapping[SignalName, float]


class DecodedClip(NamedTuple):
    candidates: list[Hypothesis]  # the whole beam, best first; texts may repeat
    token_log_probs: list[np.ndarray]  # (tokens,) for each candidate
    states: np.ndarray  # (steps, width), from the encoder that reads the signing
    gloss_log_probs: np.ndarray  # (steps,): of the likeliest CTC class on those states


def compute_signals(clip: DecodedClip, clusters: StateClusters) -> Signals:
    best, chrf = clip.candidates[0], CHRF()
    similarities = [chrf.sentence_score(best.text, [text]).score for text, _ in clip.candidates]
    posteriors = softmax([log_probs.sum() for log_probs in clip.token_log_probs])
    return {
        "token_log_prob": float(clip.token_log_probs[0].mean()),
        "margin": next((best.score - each.score for each in clip.candidates[1:]), 0.0),
        "agreement": float(posteriors @ similarities / 100),
        "gloss_log_prob": float(clip.gloss_log_probs.mean()),
        "distance": clusters.compute_distance(clip.states),
    }


def estimate_quality(settings: ConfidenceSettings, signals: Signals) -> QualityEstimate:
    confidence = round(predict_chrf(settings.regression, signals), 3)
    if signals["distance"] <= settings.max_distance:
        return QualityEstimate(confidence, unfamiliar=False)
    return QualityEstimate(min(confidence, MAX_UNFAMILIAR_CONFIDENCE), unfamiliar=True)


def predict_chrf(regression: ConfidenceRegression, signals: Signals) -> float:
    """Return the expected chrF from 0 to 1. Outside its range on dev, a signal only lowers it."""
    logit = regression.intercept + sum(
        min(term.weight * signals[name], term.maximum) for name, term in regression.terms.items()
    )
    return float(expit(logit))


def fit_regression(
    signals: Sequence[Signals], chrf: np.ndarray, groups: Sequence[int]
) -> ConfidenceRegression:
    """Fit the (clips,) `chrf` from 0 to 1, on the signals that cross-validation selects.

    The clips of one of the `groups`, which share a sentence, stay in one fold. Signals are added
    greedily while they reduce the held-out squared error; with none, the result is a constant.
    """
    columns = {name: np.array([each[name] for each in signals]) for name in signals[0]}
    folds = np.unique(groups, return_inverse=True)[1] % FOLD_COUNT

    def compute_validation_error(names: list[SignalName]) -> float:
        error = 0.0
        for fold in np.unique(folds):
            is_train = folds != fold
            fitted = _fit_logistic(
                {name: columns[name][is_train] for name in names}, chrf[is_train]
            )
            for index in np.flatnonzero(~is_train).tolist():
                error += (predict_chrf(fitted, signals[index]) - chrf[index]) ** 2
        return error

    selected: list[SignalName] = []
    if len(set(groups)) >= MIN_GROUP_COUNT and np.ptp(chrf) > 0:
        remaining = [name for name, values in columns.items() if np.isfinite(values).all()]
        error = constant_error = compute_validation_error([])
        while remaining:
            new_error, name = min((compute_validation_error([*selected, n]), n) for n in remaining)
            if error - new_error <= MIN_ERROR_REDUCTION * constant_error:
                break
            error = new_error
            selected.append(name)
            remaining.remove(name)
    return _fit_logistic({name: columns[name] for name in selected}, chrf)


def _fit_logistic(
    columns: Mapping[SignalName, np.ndarray], chrf: np.ndarray
) -> ConfidenceRegression:
    """Minimise the L2-regularised cross-entropy between the prediction and the (clips,) `chrf`."""
    from scipy.optimize import minimize  # slow to import, and only packing needs it

    count = len(chrf)
    targets = (count * chrf + 0.5) / (count + 1)  # Jeffreys prior: no finite dev set gives 0 or 1
    values = np.array([*columns.values()]).reshape(len(columns), count).T
    mean, scale = values.mean(0), np.maximum(values.std(0), 1e-6)
    design = np.column_stack([np.ones(count), (values - mean) / scale])
    penalties = np.array([0, *[L2_PENALTY] * len(columns)])

    def compute_loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = design @ weights
        loss = (np.logaddexp(0, logits) - targets * logits).sum() + penalties @ weights**2 / 2
        return loss, design.T @ (expit(logits) - targets) + penalties * weights

    initial = np.zeros(len(penalties))
    solution = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B").x
    weights = solution[1:] / scale
    return ConfidenceRegression(
        intercept=float(solution[0] - weights @ mean),
        terms={
            name: SignalTerm(weight=weight, maximum=float((weight * each).max()))
            for (name, each), weight in zip(columns.items(), weights.tolist(), strict=True)
        },
    )
