"""Logistic regression, for the covariate models and for the slope of a calibration."""

import numpy as np
from numpy.typing import ArrayLike

from ctmil.evaluation.intervals import Floats

_CERTAINTY = 1e-6
_MOST_STEPS = 100


def logit(probabilities: ArrayLike) -> Floats:
    """A probability of 0 or 1 is moved in by a millionth, so that its log odds are finite."""
    inside = np.clip(np.asarray(probabilities, np.float64), _CERTAINTY, 1 - _CERTAINTY)
    return np.asarray(np.log(inside / (1 - inside)))


def sigmoid(logits: Floats) -> Floats:
    return np.asarray(np.exp(-np.logaddexp(0, -logits)))


def fit_logistic(
    design: Floats, labels: Floats, *, penalties: ArrayLike = 0, offset: ArrayLike = 0
) -> Floats:
    """Minimises the cross-entropy of σ(design · β + offset) plus ½ Σ penalty β².

    `design` is [row, term]. Without a penalty, the classes must overlap.
    """
    ridge = np.broadcast_to(np.asarray(penalties, np.float64), design.shape[1])
    known = np.asarray(offset, np.float64)

    def loss(weights: Floats) -> float:
        logits = design @ weights + known
        return float((np.logaddexp(0, logits) - labels * logits).sum() + ridge @ weights**2 / 2)

    weights = np.zeros(design.shape[1])
    for _ in range(_MOST_STEPS):
        fitted = sigmoid(design @ weights + known)
        curvature = (design.T * fitted * (1 - fitted)) @ design + np.diag(ridge)
        step = np.linalg.pinv(curvature) @ (design.T @ (labels - fitted) - ridge * weights)
        # A full step overshoots where the offset is confidently wrong.
        while loss(weights + step) > loss(weights):
            step /= 2
        weights = weights + step
        if np.abs(step).max() < 1e-9:
            break
    return weights
