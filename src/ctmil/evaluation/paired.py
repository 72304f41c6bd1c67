"""Two predictions of the same labelled rows are measured, and one is subtracted from the other.

Each prediction has the columns `probability` and `predicted`, behind a prefix of its own.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from ctmil.config.inputs import Target
from ctmil.evaluation import metrics
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.results import Differences, Estimates

RANKING = ("auroc", "average_precision")
DECIDING = ("sensitivity", "specificity", "precision", "npv", "accuracy")
EVERY: Sequence[str] = (*RANKING, *DECIDING, "brier")


def by_question(
    rows: pd.DataFrame, targets: Sequence[Target]
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yields the rows of each output and, before them, those of a target's classes together."""
    for target in targets:
        own = rows[rows["target"].isin(target.outputs)]
        if len(target.outputs) > 1 and len(own):
            yield target.name, own
        yield from own.groupby("target", sort=False)


def measure(rows: pd.DataFrame, prefix: str, names: Sequence[str] = EVERY) -> Estimates:
    labels, scores, called, patients = _arrays(rows, prefix)
    if labels.shape[1] == 1:
        found = metrics.binary_metrics(labels[:, 0], scores[:, 0], called[:, 0], patients)
    else:
        found = {
            "auroc": metrics.multiclass_metrics(labels, scores, patients)["auroc"],
            "accuracy": metrics.share(_right(labels, scores), patients),
        }
    return {name: found[name] for name in names if name in found}


def subtract(
    rows: pd.DataFrame, first: str, second: str, names: Sequence[str] = EVERY
) -> Differences:
    labels, a, a_called, patients = _arrays(rows, first)
    _, b, b_called, _ = _arrays(rows, second)
    if labels.shape[1] == 1:
        columns = (one[:, 0] for one in (labels, a, a_called, b, b_called))
        truth, a, a_called, b, b_called = columns
        found = metrics.paired_differences(truth, a, a_called, b, b_called, patients)
    else:
        right, other = _right(labels, a), _right(labels, b)
        of_right = metrics.paired_differences(np.ones(len(a)), right, right, other, other, patients)
        found = {
            "auroc": metrics.mean_auroc_difference(labels, a, b, patients),
            "accuracy": of_right["accuracy"],
        }
    return {name: found[name] for name in names if name in found}


def _arrays(rows: pd.DataFrame, prefix: str) -> tuple[Floats, Floats, Floats, list[str]]:
    """Returns labels, probabilities and decisions as [row, output], and each row's patient."""
    parts = [part for _, part in rows.groupby("target", sort=False)]
    labels, scores, called = (
        np.column_stack([part[column].to_numpy(float) for part in parts])
        for column in ("label", f"{prefix}probability", f"{prefix}predicted")
    )
    return labels, scores, called, parts[0]["patient"].tolist()


def _right(one_hot: Floats, scores: Floats) -> Floats:
    return np.asarray(one_hot.argmax(axis=1) == scores.argmax(axis=1), np.float64)
