"""These functions give classification figures with their 95% intervals.

Labels are 1, 0 or NaN, and rows whose label is NaN are ignored. `patients` names each row's
patient. Tied scores count as in scikit-learn.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from ctmil.evaluation.intervals import (
    Difference,
    Estimate,
    Floats,
    Statistic,
    difference,
    effective_count,
    estimate,
    mean,
    proportion,
)

type Flags = NDArray[np.bool_]
type Statistics = dict[str, Statistic | None]

# A patient on whom a ranking fails still outranks some others, and so is less than a whole error.
_RANKED_PATIENTS = 1.6
_RANKED_DISAGREEMENTS = 0.3


def binary_metrics(
    labels: ArrayLike, probabilities: ArrayLike, predicted: ArrayLike, patients: ArrayLike
) -> dict[str, Estimate]:
    """Gives `auroc`, `average_precision`, `accuracy`, `balanced_accuracy`, `sensitivity`,
    `specificity`, `precision`, `npv`, `f1` and `brier`. Every argument is [row].

    `probabilities` and `predicted` may be [seed, row], for the mean over runs. The interval then
    covers the choice of patients, not the choice of seeds.
    """
    statistics = _Labelled(labels, patients).mean_over_runs(probabilities, predicted)
    return {name: estimate(statistic) for name, statistic in statistics.items()}


def paired_differences(
    labels: ArrayLike,
    a_probabilities: ArrayLike,
    a_predicted: ArrayLike,
    b_probabilities: ArrayLike,
    b_predicted: ArrayLike,
    patients: ArrayLike,
) -> dict[str, Difference]:
    """Gives the `binary_metrics` of a minus those of b, which scored the same rows."""
    rows = _Labelled(labels, patients)
    a = rows.mean_over_runs(a_probabilities, a_predicted)
    if np.array_equal(a_probabilities, b_probabilities) and np.array_equal(
        a_predicted, b_predicted
    ):
        return {name: Difference(0.0, 0.0, 0.0, 1.0) if a[name] else Difference() for name in a}
    b = rows.mean_over_runs(b_probabilities, b_predicted)
    return {name: difference(a[name], b[name]) for name in a}


def multiclass_metrics(
    one_hot: ArrayLike, probabilities: ArrayLike, patients: ArrayLike
) -> dict[str, Estimate]:
    """Gives `accuracy`, `balanced_accuracy` and `auroc` for arrays [row, class].

    The likeliest class is the prediction. The last two figures are means over the classes that
    are present, each against the rest, and need two of them.
    """
    member = np.asarray(one_hot, dtype=np.float64)
    if member.ndim != 2 or member.shape != np.shape(probabilities):
        raise ValueError("one_hot and probabilities must both be [row, class]")
    rows = _Labelled(member.sum(axis=1), patients)
    truth, scores = member[rows.known].T == 1, rows.select(np.transpose(probabilities))
    right = scores.argmax(axis=0) == truth.argmax(axis=0)
    classes = [index for index, own in enumerate(truth) if own.any() and not own.all()]
    statistics = {
        "accuracy": rows.rate(right),
        "balanced_accuracy": mean([rows.rate(right, truth[index]) for index in classes]),
        "auroc": mean([rows.ranking(truth[index], scores[index])["auroc"] for index in classes]),
    }
    return {name: estimate(statistic) for name, statistic in statistics.items()}


def mean_auroc_difference(
    one_hot: ArrayLike, a: ArrayLike, b: ArrayLike, patients: ArrayLike
) -> Difference:
    """Gives the `auroc` of `multiclass_metrics` for a, minus that for b."""
    member = np.asarray(one_hot, dtype=np.float64)
    rows = _Labelled(member.sum(axis=1), patients)
    truth = member[rows.known].T == 1
    classes = [index for index, own in enumerate(truth) if own.any() and not own.all()]
    first, second = (
        mean([rows.ranking(truth[index], scores[index])["auroc"] for index in classes])
        for scores in (rows.select(np.transpose(a)), rows.select(np.transpose(b)))
    )
    return difference(first, second)


def auroc(labels: ArrayLike, scores: ArrayLike, patients: ArrayLike) -> Estimate:
    """Gives the AUROC of scores that only rank. Every argument is [row]."""
    rows = _Labelled(labels, patients)
    return estimate(rows.ranking(rows.positive, rows.select(scores)[0])["auroc"])


def share(values: ArrayLike, patients: ArrayLike) -> Estimate:
    """Gives the mean of `values`, which run from 0 to 1. Both arguments are [row]."""
    rows = _Labelled(np.ones(np.shape(values)), patients)
    return estimate(rows.rate(rows.select(values)[0]))


def within_scan_auroc(
    slice_labels: ArrayLike, scores: ArrayLike, scans: ArrayLike, patients: ArrayLike | None = None
) -> Estimate:
    """Averages the slice AUROC inside each scan over the scans that hold both classes.

    Arguments are [slice]; `scores` may be [seed, slice], for the mean over runs. Without
    `patients`, each scan is its own.
    """
    rows = _Labelled(slice_labels, scans)
    ranks = pd.DataFrame(rows.select(scores).T).groupby(rows.patients).rank().mean(axis=1)
    positives, negatives = rows.total(rows.positive), rows.total(~rows.positive)
    wins = rows.total(ranks.to_numpy() * rows.positive) - positives * (positives + 1) / 2
    mixed = positives * negatives > 0
    owners = np.asarray(scans if patients is None else patients)[rows.known]
    owners = owners[np.unique(rows.patients, return_index=True)[1]][mixed]
    found = _Labelled(np.ones(len(owners)), owners).rate(
        wins[mixed] / (positives * negatives)[mixed]
    )
    return estimate(found and replace(found, patients=_RANKED_PATIENTS * found.patients))


class _Labelled:
    """This holds the rows whose label is known, and sums their values by patient."""

    def __init__(self, labels: ArrayLike, patients: ArrayLike) -> None:
        values, names = np.asarray(labels, dtype=np.float64), np.asarray(patients)
        if values.ndim != 1 or names.shape != values.shape:
            raise ValueError(f"labels {values.shape} and patients {names.shape} must be [row]")
        self.known: Flags = ~np.isnan(values)
        self.positive: Flags = values[self.known] == 1
        if (values[self.known] != self.positive).any():
            raise ValueError("labels must be 1, 0 or NaN")
        self.patients = pd.factorize(names[self.known], sort=True)[0]

    def select(self, values: ArrayLike) -> Floats:
        """Turns [row] or [run, row] into [run, known row]."""
        runs = np.atleast_2d(np.asarray(values, dtype=np.float64))
        if runs.shape[1:] != self.known.shape:
            raise ValueError(f"predictions {runs.shape} do not fit labels {self.known.shape}")
        if np.isnan(runs := runs[:, self.known]).any():
            raise ValueError("a labelled row has a prediction that is NaN")
        return runs

    def total(self, values: Flags | Floats) -> Floats:
        return np.asarray(np.bincount(self.patients, values), np.float64)

    def rate(self, values: Flags | Floats, among: Flags | Floats | None = None) -> Statistic | None:
        """Gives the mean of `values`, with each row weighted by `among`."""
        weights = np.ones(len(values)) if among is None else among
        return proportion(self.total(values * weights), self.total(weights))

    def mean_over_runs(self, probabilities: ArrayLike, predicted: ArrayLike) -> Statistics:
        pairs = zip(self.select(probabilities), self.select(predicted), strict=True)
        runs = [self._one_run(scores, called == 1) for scores, called in pairs]
        return {name: mean([run[name] for run in runs]) for name in runs[0]}

    def _one_run(self, probabilities: Floats, called: Flags) -> Statistics:
        positive, right = self.positive, self.positive == called
        sensitivity, specificity = self.rate(right, positive), self.rate(right, ~positive)
        return self.ranking(positive, probabilities) | {
            "accuracy": self.rate(right),
            "balanced_accuracy": mean([sensitivity, specificity]),
            "sensitivity": sensitivity,
            "specificity": specificity,
            "precision": self.rate(right, called),
            "npv": self.rate(right, ~called),
            "f1": self.rate(right, positive.astype(np.float64) + called),
            "brier": self.rate((probabilities - positive) ** 2),
        }

    def ranking(self, positive: Flags, scores: Floats) -> Statistics:
        """Gives the AUROC and the average precision, which both need both classes."""
        if positive.all() or not positive.any():
            return dict.fromkeys(["auroc", "average_precision"])
        # Each distinct score is a level, from the highest down.
        level = np.unique(-scores, return_inverse=True)[1]
        positives, negatives = np.bincount(level, positive), np.bincount(level, ~positive)
        true, false = positives.cumsum(), negatives.cumsum()
        m, n = (effective_count(self.total(rows)) for rows in (positive, ~positive))

        def statistic(value: float, of_true: Floats, of_false: Floats) -> Statistic:
            influence = self.total(np.where(positive, of_true[level], of_false[level]))
            # The influences of a few patients understate the variance.
            influence *= np.sqrt(1 + 2 / min(m, n))
            return Statistic(value, influence, _RANKED_PATIENTS * min(m, n), _RANKED_DISAGREEMENTS)

        beats, beaten = 1 - (false - negatives / 2) / false[-1], (true - positives / 2) / true[-1]
        area = float(positives @ beats / true[-1])
        precision = true / (true + false)
        average = float(positives @ precision / true[-1])
        # A row changes the precision at its own level and at every lower one.
        gain, loss = (
            (positives * x / (true + false) ** 2)[::-1].cumsum()[::-1] for x in (false, true)
        )
        return {
            "auroc": statistic(area, (beats - area) / true[-1], (beaten - area) / false[-1]),
            "average_precision": statistic(
                average, (precision - average + gain) / true[-1], -loss / true[-1]
            ),
        }
