"""These figures say how a model would serve in use: at a fixed specificity, and as a probability.

Every argument is [row], and every row has a label of 1 or 0.
"""

import math

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ctmil.evaluation.intervals import Estimate, Floats
from ctmil.evaluation.logistic import fit_logistic, logit, sigmoid
from ctmil.evaluation.metrics import share
from ctmil.evaluation.results import OperatingPoints

FIXED_SPECIFICITY = 0.9


def operating_points(labels: Floats, probabilities: Floats, patients: ArrayLike) -> OperatingPoints:
    """It needs both classes."""
    return OperatingPoints(
        sensitivity_at(FIXED_SPECIFICITY, labels, probabilities, patients),
        calibration_slope(labels, probabilities, patients),
        calibration_intercept(labels, probabilities, patients),
    )


def sensitivity_at(
    specificity: float, labels: Floats, scores: Floats, patients: ArrayLike
) -> Estimate:
    """Gives the highest sensitivity on the ROC curve at which the specificity is at least this.

    Chance moves both the positive scores and the cut among the negative ones. The interval adds
    the two margins in quadrature, and reads the second off the curve itself.
    """
    positive, owners = labels == 1, np.asarray(patients)
    negatives = np.sort(scores[~positive])

    def cut(wanted: float) -> float:
        return float(negatives[max(math.ceil(wanted * len(negatives) - 1e-9), 1) - 1])

    found = share(scores[positive] > cut(specificity), owners[positive])
    cleared = share(scores[~positive] <= cut(specificity), owners[~positive])
    if found.value is None or found.low is None or found.high is None:
        return found
    if cleared.value is None or cleared.low is None or cleared.high is None:
        return Estimate(found.value)
    stricter, looser = (
        float((scores[positive] > cut(min(specificity + end - cleared.value, 1))).mean())
        for end in (cleared.high, cleared.low)
    )
    # A few negatives may all lie below the true cut, and then nothing bounds it from above.
    if specificity ** len(set(owners[~positive])) > 0.2:
        stricter = 0
    low = found.value - math.hypot(found.value - found.low, found.value - stricter)
    high = found.value + math.hypot(found.high - found.value, looser - found.value)
    return Estimate(found.value, max(low, 0.0), min(high, 1.0))


def calibration_slope(labels: Floats, probabilities: Floats, patients: ArrayLike) -> Estimate:
    """Regresses the label on the log odds. Below 1, the probabilities are too extreme.

    It is undefined when the classes do not overlap.
    """
    scores = logit(probabilities)
    positive, negative = scores[labels == 1], scores[labels == 0]
    if positive.min() >= negative.max() or positive.max() <= negative.min():
        return Estimate()
    return _last_weight(np.column_stack([np.ones_like(scores), scores]), labels, 0, patients)


def calibration_intercept(labels: Floats, probabilities: Floats, patients: ArrayLike) -> Estimate:
    """Fits a shift of the log odds, at a slope of 1. Above 0, the probabilities are too low."""
    return _last_weight(np.ones((len(labels), 1)), labels, logit(probabilities), patients)


def net_benefit(labels: Floats, probabilities: Floats, thresholds: Floats) -> Floats:
    """At each threshold t it is (true positives − false positives · t / (1 − t)) / rows."""
    called = probabilities >= thresholds[:, None]
    true, false = called @ labels, called @ (1 - labels)
    return np.asarray((true - false * thresholds / (1 - thresholds)) / len(labels))


def _last_weight(
    design: Floats, labels: Floats, offset: Floats | float, patients: ArrayLike
) -> Estimate:
    """The variance is that between patients, or the model's own where that is larger."""
    weights = fit_logistic(design, labels, offset=offset)
    fitted = sigmoid(design @ weights + offset)
    inverse = np.linalg.pinv((design.T * fitted * (1 - fitted)) @ design)
    owners = pd.factorize(np.asarray(patients))[0]
    influence = np.bincount(owners, design @ inverse[-1] * (labels - fitted))
    value = float(weights[-1])
    if (spare := len(influence) - design.shape[1]) < 1:
        return Estimate(value)
    variance = max(influence @ influence * len(influence) / spare, inverse[-1, -1])
    margin = 1.96 * math.sqrt(variance)
    return Estimate(value, value - margin, value + margin)
