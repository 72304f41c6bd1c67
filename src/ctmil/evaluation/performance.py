"""A classification task measures its predictions with these functions.

`rows` are labelled rows of `scans.csv` or `slices.csv`, each with its patient and fold.
"""

from collections.abc import Callable, Sequence
from statistics import mean

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctmil.evaluation.metrics import binary_metrics, multiclass_metrics
from ctmil.evaluation.results import Estimates, Performance


def measure_output(rows: pd.DataFrame, output: str) -> Performance | None:
    """Measures one output against the rest. The result is None without rows."""
    if (rows := rows[rows["target"] == output]).empty:
        return None
    labels, called = rows[["label", "predicted"]].to_numpy(int).T
    return _performance(rows, 1, binary_figures, _confusion(labels, called, 2))


def measure_classes(rows: pd.DataFrame, outputs: Sequence[str]) -> Performance | None:
    """Measures a target's classes together, provided that each scan or slice is in exactly one."""
    rows = rows[rows["target"].isin(outputs)]
    if rows.empty or not _one_class_each(rows, len(outputs)):
        return None
    labels, called = (_by_class(rows, column).argmax(axis=1) for column in ("label", "probability"))
    return _performance(
        rows, len(outputs), _class_figures, _confusion(labels, called, len(outputs))
    )


def _performance(
    rows: pd.DataFrame,
    outputs: int,
    figures: Callable[[pd.DataFrame], Estimates],
    confusion: list[list[int]],
) -> Performance:
    folds = {int(fold): part for fold, part in rows.groupby("fold")}
    return Performance(
        count=len(rows) // outputs,
        pooled=figures(rows),
        folds={fold: figures(part) for fold, part in folds.items()},
        fold_counts={fold: len(part) // outputs for fold, part in folds.items()},
        confusion=confusion,
    )


def thresholds(rows: pd.DataFrame) -> tuple[float | None, dict[int, float]]:
    """Returns one output's threshold in the saved model, which is the folds' mean, and by fold.

    These `rows` need no labels. Where the likeliest class is the decision, there is no threshold.
    """
    by_fold = rows.dropna(subset="threshold").groupby("fold", dropna=False)["threshold"].first()
    saved = mean(by_fold.tolist()) if len(by_fold) else None
    return saved, {int(fold): value for fold, value in by_fold.items() if pd.notna(fold)}


def binary_figures(rows: pd.DataFrame) -> Estimates:
    return binary_metrics(*(rows[c] for c in ("label", "probability", "predicted", "patient")))


def _class_figures(rows: pd.DataFrame) -> Estimates:
    labels, scores, patients = (_by_class(rows, c) for c in ("label", "probability", "patient"))
    return multiclass_metrics(labels, scores, patients[:, 0])


def _by_class(rows: pd.DataFrame, column: str) -> NDArray[np.generic]:
    """Returns one column as [scan or slice, class]."""
    return np.column_stack([part for _, part in rows.groupby("target", sort=False)[column]])


def _one_class_each(rows: pd.DataFrame, classes: int) -> bool:
    labels = rows.groupby([key for key in ("scan", "slice") if key in rows])["label"]
    return bool((labels.sum() == 1).all() and (labels.size() == classes).all())


def _confusion(labels: NDArray[np.intp], called: NDArray[np.intp], classes: int) -> list[list[int]]:
    counts = np.zeros((classes, classes), int)
    np.add.at(counts, (labels, called), 1)
    return [row.tolist() for row in counts]
