"""Confidence intervals from resampling patients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Statistic = Callable[[Floats], Mapping[str, Floats]]
"""Maps how often each patient is drawn, [draw, patient], to figures [draw]; NaN if undefined."""

_BLOCK_ELEMENTS = 500_000


@dataclass(frozen=True)
class Estimate:
    """A figure and its 95% interval. What the data cannot define is None."""

    value: float | None
    low: float | None
    high: float | None


def number_patients(patients: ArrayLike) -> tuple[Indices, int]:
    """Each row's patient as an index that does not depend on the row order, and their count."""
    names, indices = np.unique(np.asarray(patients), return_inverse=True)
    return indices, len(names)


def bootstrap(
    statistic: Statistic, patients: int, *, rows: int, seed: int, draws: int
) -> dict[str, Estimate]:
    """Percentile intervals. `rows` is the work per draw, and only bounds the memory used.

    Draws that leave a figure undefined are dropped. With fewer than half left, or a single
    patient, there is no interval.
    """
    values = statistic(np.ones((1, patients)))
    samples: dict[str, list[Floats]] = {name: [np.zeros(0)] for name in values}
    random = np.random.default_rng(seed)
    block = max(1, _BLOCK_ELEMENTS // max(rows, patients, 1))
    for start in range(0, draws if patients > 1 else 0, block):
        drawn = random.integers(patients, size=(min(block, draws - start), patients))
        weights = np.array([np.bincount(one, minlength=patients) for one in drawn], np.float64)
        for name, figures in statistic(weights).items():
            samples[name].append(figures)
    return {
        name: _estimate(float(value[0]), np.concatenate(samples[name]))
        for name, value in values.items()
    }


def ratio(numerator: Floats, denominator: Floats) -> Floats:
    """The quotient, or NaN where the denominator is zero."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _estimate(value: float, samples: Floats) -> Estimate:
    if np.isnan(value):
        return Estimate(None, None, None)
    defined = samples[~np.isnan(samples)]
    if len(defined) < max(1, len(samples) / 2):
        return Estimate(value, None, None)
    low, high = np.percentile(defined, [2.5, 97.5])
    return Estimate(value, float(low), float(high))
