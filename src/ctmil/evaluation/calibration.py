"""From logits to probabilities, and from probabilities to decisions. NaN labels are ignored."""

import numpy as np
from numpy.typing import ArrayLike

from ctmil.evaluation.bootstrap import Floats

# Logits that hardly differ on a few patients are not stretched without limit.
_LEAST_SPREAD = 0.25
_LOG_SLOPE_LIMIT = 12.0


def fit_calibration(logits: ArrayLike, labels: ArrayLike) -> tuple[float, float]:
    """Platt scaling: (slope, intercept) for the probability σ(slope × logit + intercept).

    The slope is always positive, so the ranking is kept. With one class there is nothing to
    learn, and the result is (1, 0).
    """
    scores, truth = np.asarray(logits, np.float64), np.asarray(labels, np.float64)
    slope, (negative, positive) = fit_multiclass_calibration(
        np.column_stack([np.zeros_like(scores), scores]), np.column_stack([1 - truth, truth])
    )
    return slope, positive - negative


def fit_multiclass_calibration(
    logits: ArrayLike, one_hot: ArrayLike
) -> tuple[float, tuple[float, ...]]:
    """(slope, intercepts) for softmax(slope × logits + intercepts), from arrays [row, class].

    As in Platt scaling, a row of a class with n rows aims at (n + 1) / (n + 2) and not at 1,
    which keeps separable data finite. The slope has a log-normal prior whose median scales the
    differences between logits to a standard deviation of 1.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    scores, member = _known(logits, one_hot)
    classes, sizes = member.shape[1], member.sum(axis=0)
    if np.count_nonzero(sizes) < 2:
        return 1.0, (0.0,) * classes
    doubt = 1 / (member @ sizes + 2)[:, None]
    aims = np.where(member == 1, 1 - doubt, doubt / (classes - 1))
    centre = scores.mean(axis=0)
    spread = max(np.sqrt(2 * (scores - centre).var(axis=1, ddof=1).mean()), _LEAST_SPREAD)
    standard = (scores - centre) / spread

    def loss(parameters: Floats) -> tuple[float, Floats]:
        log_slope, scaled = parameters[0], np.exp(parameters[0]) * standard
        log_probabilities = log_softmax(scaled + parameters[1:], axis=1)
        error = np.exp(log_probabilities) - aims
        value = log_slope**2 / 2 - (aims * log_probabilities).sum()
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


def choose_threshold(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """The cut with the best balanced accuracy, mid-way between two neighbouring scores.

    Of equally good cuts, the middle one is taken. With one class or one score, it is 0.5.
    """
    scores, truth = _known(probabilities, labels)
    distinct, rank = np.unique(scores, return_inverse=True)
    missed = np.bincount(rank[truth == 1], minlength=len(distinct)).cumsum()
    rejected = np.bincount(rank[truth == 0], minlength=len(distinct)).cumsum()
    if len(distinct) < 2 or not missed[-1] or not rejected[-1]:
        return 0.5
    # Balanced accuracy, rescaled to whole numbers so that ties are exact.
    merit = (rejected * missed[-1] - missed * rejected[-1])[:-1]
    best = np.flatnonzero(merit == merit.max())
    below = best[(len(best) - 1) // 2]
    return float((distinct[below] + distinct[below + 1]) / 2)


def _known(scores: ArrayLike, labels: ArrayLike) -> tuple[Floats, Floats]:
    values, truth = np.asarray(scores, np.float64), np.asarray(labels, np.float64)
    if values.shape != truth.shape:
        raise ValueError(f"scores {values.shape} do not fit labels {truth.shape}")
    known = ~np.isnan(truth if truth.ndim == 1 else truth.sum(axis=1))
    if not np.isfinite(values[known]).all():
        raise ValueError("a labelled row has a score that is not finite")
    return values[known], truth[known]
