"""Platt scaling fits a slope and intercepts to logits. It ignores rows whose label is NaN."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Floats = NDArray[np.float64]

# Logits that hardly differ on a few patients are not stretched without limit.
_LEAST_SPREAD = 0.25
_LOG_SLOPE_LIMIT = 12.0


def fit_platt(
    logits: ArrayLike, labels: ArrayLike, weights: ArrayLike = 1, prevalence: float = 0.5
) -> tuple[float, float]:
    """Returns the slope and intercept of σ(slope × logit + intercept). See `fit_softmax`."""
    scores, truth = np.asarray(logits, np.float64), np.asarray(labels, np.float64)
    slope, (negative, positive) = fit_softmax(
        np.column_stack([np.zeros_like(scores), scores]),
        np.column_stack([1 - truth, truth]),
        weights,
        [1 - prevalence, prevalence],
    )
    return slope, positive - negative


def fit_softmax(
    logits: ArrayLike, one_hot: ArrayLike, weights: ArrayLike = 1, prevalence: ArrayLike = 1
) -> tuple[float, tuple[float, ...]]:
    """Returns the slope and intercepts of softmax(slope × logits + intercepts).

    The arrays are [row, class]. A row of a class with n rows aims at (n + 1) / (n + 2) and not at
    1, which keeps separable data finite. The slope is positive, so the ranking is kept. It has a
    log-normal prior whose median scales the differences between logits to a deviation of 1.

    Rows of one class alone cannot be fitted. The logits, which were learned with balanced classes,
    are then only shifted to the `prevalence` of the classes in training.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    scores, member = np.asarray(logits, np.float64), np.asarray(one_hot, np.float64)
    known = ~np.isnan(member.sum(axis=1))
    scores, member = scores[known], member[known]
    if not np.isfinite(scores).all():
        raise ValueError("a labelled row has a score that is not finite")
    classes, sizes = member.shape[1], member.sum(axis=0)
    if np.count_nonzero(sizes) < 2:
        return 1.0, tuple(np.log(np.broadcast_to(prevalence, classes)).tolist())
    counts = np.broadcast_to(weights, len(known))[known, None].astype(np.float64)
    counts /= counts.mean()
    doubt = 1 / (member @ sizes + 2)[:, None]
    aims = np.where(member == 1, 1 - doubt, doubt / (classes - 1))
    centre = scores.mean(axis=0)
    spread = max(np.sqrt(2 * (scores - centre).var(axis=1, ddof=1).mean()), _LEAST_SPREAD)
    standard = (scores - centre) / spread

    def loss(parameters: Floats) -> tuple[float, Floats]:
        log_slope, scaled = parameters[0], np.exp(parameters[0]) * standard
        log_probabilities = log_softmax(scaled + parameters[1:], axis=1)
        error = counts * (np.exp(log_probabilities) - aims)
        value = log_slope**2 / 2 - (counts * aims * log_probabilities).sum()
        gradient = np.append(log_slope + (error * scaled).sum(), error.sum(axis=0))
        return value / len(aims), gradient / len(aims)

    fitted = minimize(
        loss,
        np.zeros(1 + classes),
        jac=True,
        method="L-BFGS-B",
        bounds=[(-_LOG_SLOPE_LIMIT, _LOG_SLOPE_LIMIT)] + [(None, None)] * classes,
        options={"ftol": 1e-15, "gtol": 1e-10},
    ).x
    slope = float(np.exp(fitted[0]) / spread)
    intercepts = fitted[1:] - slope * centre
    return slope, tuple((intercepts - intercepts.mean()).tolist())
