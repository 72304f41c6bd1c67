"""These 95% intervals treat the patient as the unit, and hold their coverage on small counts.

A figure's variance is the sum of its patients' squared influences, which for an AUROC is the
variance of DeLong and of Obuchowski. The variance gives an effective sample size, and the interval
is the exact binomial one at that size (Korn and Graubard, 1998). A proportion with one row for each
patient therefore gets exactly the interval of Clopper and Pearson.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, harmonic_mean

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]

INTERVAL_METHOD = (
    "The 95% confidence intervals are Clopper-Pearson intervals at an effective sample size "
    "(Korn and Graubard, 1998), which was taken from each figure's variance between patients "
    "(the DeLong variance for the AUROC) and moved towards the number of patients where errors "
    "were few."
)

# The simulations in benchmarks/intervals.py set this, and the constants in metrics.py.
_PRIOR_ERRORS = 0.5


@dataclass(frozen=True)
class Estimate:
    """An estimate is a figure with its 95% interval. What the data cannot define is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference(Estimate):
    """The two-sided p-value is below 0.05 exactly when the interval leaves out 0."""

    p_value: float | None = None


@dataclass(frozen=True)
class Statistic:
    """A statistic is a figure from 0 to 1 with all that its interval needs."""

    value: float
    influence: Floats
    """[patient]: the derivative of the value by each patient's weight."""
    patients: float
    """This is the sample size to assume when no error has been seen."""
    disagreements: float = 2
    """A paired difference supposes that the models disagree on this many further patients."""

    def estimate(self) -> Estimate:
        # A plain `predict` need not pay for importing scipy.
        from scipy.special import betaincinv

        value = min(max(self.value, 0.0), 1.0)
        if len(self.influence) < 2:
            return Estimate(value)
        # Few errors say little about the variance, and none would give an interval of no width.
        prior = _PRIOR_ERRORS / self.patients
        variance = float(self.influence @ self.influence)
        size = (value * (1 - value) + prior) / (variance + prior / self.patients)
        right, wrong = size * value, size * (1 - value)
        low = betaincinv(right, wrong + 1, 0.025) if right else 0
        high = betaincinv(right + 1, wrong, 0.975) if wrong else 1
        return Estimate(value, float(low), float(high))


def estimate(statistic: Statistic | None) -> Estimate:
    return statistic.estimate() if statistic else Estimate()


def proportion(parts: Floats, wholes: Floats) -> Statistic | None:
    """Divides the sum of `parts` by the sum of `wholes`. Both are [patient]."""
    if not (total := wholes.sum()):
        return None
    value = float(parts.sum() / total)
    return Statistic(value, (parts - value * wholes) / total, effective_count(wholes))


def effective_count(sizes: Floats) -> float:
    """Counts the patients that have rows, and counts fewer if their sizes differ (Kish)."""
    return float(sizes.sum() ** 2 / (sizes @ sizes))


def mean(statistics: Sequence[Statistic | None]) -> Statistic | None:
    """Averages figures of the same patients. The mean is undefined if any of them is."""
    defined = [one for one in statistics if one]
    if not defined or len(defined) < len(statistics):
        return None
    if len(defined) == 1:
        return defined[0]
    return Statistic(
        fmean(one.value for one in defined),
        np.mean([one.influence for one in defined], axis=0),
        harmonic_mean([one.patients for one in defined]),
        defined[0].disagreements,
    )


def difference(first: Statistic | None, second: Statistic | None) -> Difference:
    """Subtracts figures of the same patients. For a proportion this is Bonett and Price's interval.

    Two models that agree on a few patients need not agree on the next, so it supposes some
    disagreements in either direction.
    """
    if not first or not second:
        return Difference()
    gap, influence = first.value - second.value, first.influence - second.influence
    if len(influence) < 2:
        return Difference(gap)
    patients, supposed = min(first.patients, second.patients), first.disagreements
    seen = patients / (patients + supposed)
    variance = seen**2 * float(influence @ influence) + supposed / (patients + 2) ** 2
    margin = 1.96 * variance**0.5
    p_value = math.erfc(abs(seen * gap) / math.sqrt(2 * variance))
    return Difference(gap, max(seen * gap - margin, -1.0), min(seen * gap + margin, 1.0), p_value)
