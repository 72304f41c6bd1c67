"""Classification figures with 95% patient-bootstrap intervals.

Labels are 1, 0 or NaN, and rows whose label is NaN are ignored. `patients` names each row's
patient. The same patients and seed give the same draws in every function.
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctmil.evaluation.bootstrap import (
    Estimate,
    Floats,
    Indices,
    Statistic,
    bootstrap,
    number_patients,
    ratio,
)
from ctmil.evaluation.ranking import Ranking


def binary_metrics(
    labels: ArrayLike,
    probabilities: ArrayLike,
    predicted: ArrayLike,
    patients: ArrayLike,
    *,
    seed: int = 0,
    draws: int = 1000,
) -> dict[str, Estimate]:
    """`auroc`, `average_precision`, `accuracy`, `balanced_accuracy`, `sensitivity`,
    `specificity`, `precision`, `f1` and `brier`. Every argument is [row].

    `probabilities` and `predicted` may be [seed, row], for the mean over runs. The interval then
    covers the choice of patients, not the choice of seeds.
    """
    rows = _Labelled(labels, patients)
    return rows.estimate(_mean_over_runs(rows, probabilities, predicted), seed, draws)


def paired_differences(
    labels: ArrayLike,
    a_probabilities: ArrayLike,
    a_predicted: ArrayLike,
    b_probabilities: ArrayLike,
    b_predicted: ArrayLike,
    patients: ArrayLike,
    *,
    seed: int = 0,
    draws: int = 1000,
) -> dict[str, Estimate]:
    """`binary_metrics` of a minus that of b, with both scored on the same patients in each draw."""
    rows = _Labelled(labels, patients)
    a = _mean_over_runs(rows, a_probabilities, a_predicted)
    b = _mean_over_runs(rows, b_probabilities, b_predicted)

    def difference(weights: Floats) -> dict[str, Floats]:
        of_b = b(weights)
        return {name: of_a - of_b[name] for name, of_a in a(weights).items()}

    return rows.estimate(difference, seed, draws)


def multiclass_metrics(
    one_hot: ArrayLike,
    probabilities: ArrayLike,
    patients: ArrayLike,
    *,
    seed: int = 0,
    draws: int = 1000,
) -> dict[str, Estimate]:
    """`accuracy`, `balanced_accuracy` and `auroc` of arrays [row, class].

    The likeliest class is the prediction. The last two figures are means over the classes that
    are present, each against the rest, and need two of them.
    """
    member = np.asarray(one_hot, dtype=np.float64)
    if member.ndim != 2 or member.shape != np.shape(probabilities):
        raise ValueError("one_hot and probabilities must both be [row, class]")
    rows = _Labelled(member.sum(axis=1), patients)
    truth = member[rows.known].T == 1
    scores = rows.select(np.transpose(probabilities))
    right = truth & (scores.argmax(axis=0) == np.arange(len(truth))[:, None])
    sizes, hits = rows.per_patient(truth), rows.per_patient(right)
    rankings = [Ranking(*pair, rows.patients) for pair in zip(truth, scores, strict=True)]

    def statistic(weights: Floats) -> dict[str, Floats]:
        size, hit = weights @ sizes, weights @ hits
        present = (size > 0).sum(axis=1).astype(np.float64)
        present[present < 2] = 0
        aurocs = [ranking.figures(weights)["auroc"] for ranking in rankings]
        return {
            "accuracy": ratio(hit.sum(axis=1), size.sum(axis=1)),
            "balanced_accuracy": ratio(np.nansum(ratio(hit, size), axis=1), present),
            "auroc": ratio(np.nansum(aurocs, axis=0), present),
        }

    return rows.estimate(statistic, seed, draws)


def auroc(
    labels: ArrayLike, scores: ArrayLike, patients: ArrayLike, *, seed: int = 0, draws: int = 1000
) -> Estimate:
    """For scores that only rank. Every argument is [row]."""
    rows = _Labelled(labels, patients)
    ranking = Ranking(rows.positive, rows.select(scores)[0], rows.patients)
    return rows.estimate(ranking.figures, seed, draws)["auroc"]


def share(values: ArrayLike, patients: ArrayLike, *, seed: int = 0) -> Estimate:
    """The mean of `values`. Both arguments are [row]."""
    ones = np.ones(np.shape(values))
    rows = _Labelled(ones, patients)
    totals = rows.per_patient(np.array([values, ones], np.float64))
    return rows.estimate(lambda drawn: {"mean": ratio(*(drawn @ totals).T)}, seed, 1000)["mean"]


def within_scan_auroc(
    slice_labels: ArrayLike,
    scores: ArrayLike,
    scans: ArrayLike,
    patients: ArrayLike | None = None,
    *,
    seed: int = 0,
    draws: int = 1000,
) -> Estimate:
    """The slice AUROC inside each scan that holds both classes, averaged over those scans.

    Arguments are [slice]; `scores` may be [seed, slice], for the mean over runs. Without
    `patients`, each scan is its own.
    """
    rows = _Labelled(slice_labels, scans)
    runs = rows.select(scores)
    owners = np.asarray(scans if patients is None else patients)[rows.known]
    order = np.argsort(rows.patients, kind="stable")
    aurocs, scored = [], []
    for slices in np.split(order, np.flatnonzero(np.diff(rows.patients[order])) + 1):
        positive = rows.positive[slices]
        if positive.any() and not positive.all():
            rankings = [Ranking(positive, run[slices], np.zeros_like(slices)) for run in runs]
            aurocs.append(np.mean([one.figures(np.ones((1, 1)))["auroc"] for one in rankings]))
            scored.append(owners[slices[0]])
    per_scan = _Labelled(np.ones(len(scored)), scored)
    totals = per_scan.per_patient(np.array([aurocs, np.ones(len(scored))]))

    def statistic(weights: Floats) -> dict[str, Floats]:
        return {"auroc": ratio(*(weights @ totals).T)}

    return per_scan.estimate(statistic, seed, draws)["auroc"]


class _Labelled:
    """The rows whose label is known."""

    def __init__(self, labels: ArrayLike, patients: ArrayLike) -> None:
        values, names = np.asarray(labels, dtype=np.float64), np.asarray(patients)
        if values.ndim != 1 or names.shape != values.shape:
            raise ValueError(f"labels {values.shape} and patients {names.shape} must be [row]")
        self.known: NDArray[np.bool_] = ~np.isnan(values)
        if not np.isin(values[self.known], (0, 1)).all():
            raise ValueError("labels must be 1, 0 or NaN")
        self.positive: NDArray[np.bool_] = values[self.known] == 1
        self.patients: Indices
        self.patients, self._count = number_patients(names[self.known])

    def select(self, values: ArrayLike) -> Floats:
        """[row] or [run, row] as [run, known row]."""
        runs = np.atleast_2d(np.asarray(values, dtype=np.float64))
        if runs.shape[1:] != self.known.shape:
            raise ValueError(f"predictions {runs.shape} do not fit labels {self.known.shape}")
        if np.isnan(runs := runs[:, self.known]).any():
            raise ValueError("a labelled row has a prediction that is NaN")
        return runs

    def per_patient(self, values: NDArray[np.bool_] | Floats) -> Floats:
        """[quantity, known row] summed to [patient, quantity]."""
        sums = [np.bincount(self.patients, row, self._count) for row in values]
        return np.column_stack(sums).astype(np.float64)

    def estimate(self, statistic: Statistic, seed: int, draws: int) -> dict[str, Estimate]:
        return bootstrap(statistic, self._count, rows=len(self.positive), seed=seed, draws=draws)


def _mean_over_runs(rows: _Labelled, probabilities: ArrayLike, predicted: ArrayLike) -> Statistic:
    pairs = zip(rows.select(probabilities), rows.select(predicted), strict=True)
    runs = [_one_run(rows, scores, called == 1) for scores, called in pairs]

    def statistic(weights: Floats) -> dict[str, Floats]:
        figures = [run(weights) for run in runs]
        return {name: np.mean([one[name] for one in figures], axis=0) for name in figures[0]}

    return statistic


def _one_run(rows: _Labelled, probabilities: Floats, called: NDArray[np.bool_]) -> Statistic:
    positive = rows.positive
    ranking = Ranking(positive, probabilities, rows.patients)
    outcomes = [positive & called, positive & ~called, ~positive & called, ~positive & ~called]
    totals = rows.per_patient(np.array([*outcomes, (probabilities - positive) ** 2]))

    def statistic(weights: Floats) -> Mapping[str, Floats]:
        hits, misses, false_alarms, rejections, squared_error = (weights @ totals).T
        count = hits + misses + false_alarms + rejections
        sensitivity = ratio(hits, hits + misses)
        specificity = ratio(rejections, rejections + false_alarms)
        return ranking.figures(weights) | {
            "accuracy": ratio(hits + rejections, count),
            "balanced_accuracy": (sensitivity + specificity) / 2,
            "sensitivity": sensitivity,
            "specificity": specificity,
            "precision": ratio(hits, hits + false_alarms),
            "f1": ratio(2 * hits, 2 * hits + misses + false_alarms),
            "brier": ratio(squared_error, count),
        }

    return statistic
