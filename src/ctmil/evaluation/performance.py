"""This module holds all the figures that depend on whether a target is binary or has classes.

`rows` are labelled rows of `scans.csv` or `slices.csv`, each with its patient and fold.
"""

from collections.abc import Sequence
from statistics import mean

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ctmil.evaluation.metrics import binary_metrics, multiclass_metrics
from ctmil.evaluation.results import Estimates, Performance


def measure(rows: pd.DataFrame, outputs: Sequence[str]) -> Performance | None:
    """Measures one output alone, or the outputs of one target's classes together.

    The result is None without rows, and for classes unless each scan or slice is in exactly one.
    """
    rows = rows[rows["target"].isin(outputs)]
    if rows.empty or (len(outputs) > 1 and not _one_class_each(rows, len(outputs))):
        return None
    figures = binary_figures if len(outputs) == 1 else _class_figures
    folds = {int(fold): part for fold, part in rows.groupby("fold")}
    return Performance(
        count=len(rows) // len(outputs),
        pooled=figures(rows),
        folds={fold: figures(part) for fold, part in folds.items()},
        fold_counts={fold: len(part) // len(outputs) for fold, part in folds.items()},
        confusion=_confusion(rows, len(outputs)),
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


def _confusion(rows: pd.DataFrame, outputs: int) -> list[list[int]]:
    if outputs == 1:
        pairs = tuple(rows[["label", "predicted"]].to_numpy(int).T)
    else:
        pairs = tuple(_by_class(rows, c).argmax(axis=1) for c in ("label", "probability"))
    counts = np.zeros((max(outputs, 2),) * 2, int)
    np.add.at(counts, pairs, 1)
    return [row.tolist() for row in counts]
