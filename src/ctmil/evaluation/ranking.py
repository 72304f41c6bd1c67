"""AUROC and average precision under many weightings of the patients, from one sort."""

import numpy as np
from numpy.typing import NDArray

from ctmil.evaluation.bootstrap import Floats, Indices, ratio


class Ranking:
    """Rows ordered by score. Tied scores count as in scikit-learn."""

    def __init__(self, positive: NDArray[np.bool_], scores: Floats, patients: Indices) -> None:
        order = np.lexsort((patients, -scores))
        positives, negatives = order[positive[order]], order[~positive[order]]
        self._positive_patients, self._negative_patients = patients[positives], patients[negatives]
        of_positives, of_negatives = -scores[positives], -scores[negatives]
        # For each positive row, how many rows of either class come before it or tie with it.
        self._negatives_above = np.searchsorted(of_negatives, of_positives, side="left")
        self._negatives_reached = np.searchsorted(of_negatives, of_positives, side="right")
        self._positives_reached = np.searchsorted(of_positives, of_positives, side="right")

    def figures(self, weights: Floats) -> dict[str, Floats]:
        """`weights` is [draw, patient]. Both figures are NaN in a draw that lacks a class."""
        positive = weights.take(self._positive_patients, axis=1)
        true = _running_total(positive)
        false = _running_total(weights.take(self._negative_patients, axis=1))
        positives, negatives = true[:, -1], false[:, -1]
        true_reached = true.take(self._positives_reached, axis=1)
        false_reached = false.take(self._negatives_reached, axis=1)
        outranked_by = (false.take(self._negatives_above, axis=1) + false_reached) / 2
        precision = true_reached / np.maximum(true_reached + false_reached, 1)
        return {
            "auroc": 1 - ratio((positive * outranked_by).sum(axis=1), positives * negatives),
            "average_precision": ratio(
                (positive * precision).sum(axis=1), positives * (negatives > 0)
            ),
        }


def _running_total(weights: Floats) -> Floats:
    """Column n is the sum of the first n columns."""
    totals = np.zeros((len(weights), weights.shape[1] + 1))
    np.cumsum(weights, axis=1, out=totals[:, 1:])
    return totals
