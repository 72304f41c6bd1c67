"""One target from several yes/no columns."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort.cases import Cohort
from ctmil.config.inputs import Target
from ctmil.config.settings import Combination
from ctmil.errors import InputError
from ctmil.scans.outline import ScanOutlines


def combine_targets(cohort: Cohort, task: Combination) -> Cohort:
    """`any` is positive when any column is. `first` takes the first column, and `first-alone`
    also leaves out the rows that have only the other findings."""
    if task == "separate" or not cohort.targets:
        return cohort
    if len(cohort.targets) < 2 or any(len(target.classes) != 2 for target in cohort.targets):
        raise InputError(f"The task {task!r} needs two or more yes/no columns, each by --label.")
    target = cohort.targets[0]
    if task == "any":
        target = Target(column=" or ".join(cohort.outputs), classes=("0", "1"))
    cases = tuple(
        replace(
            case,
            labels=_combine(case.labels, task),
            slice_labels=None if case.slice_labels is None else _combine(case.slice_labels, task),
            outlines=_of_any(case.outlines) if task == "any" else case.outlines,
        )
        for case in cohort.cases
    )
    return replace(cohort, cases=cases, targets=(target,))


def _of_any(outlines: ScanOutlines) -> ScanOutlines:
    return {index: [replace(one, output=None) for one in own] for index, own in outlines.items()}


def _combine(labels: NDArray[np.float32], task: Combination) -> NDArray[np.float32]:
    first = labels[..., :1]
    any_positive = (labels == 1).any(axis=-1, keepdims=True)
    # 1 when any is 1, 0 when all are 0, and otherwise NaN.
    anything = np.where(any_positive, 1, labels.max(axis=-1, keepdims=True))
    if task == "first-alone":
        first = np.where((first == 0) & (anything != 0), np.nan, first)
    return np.asarray(anything if task == "any" else first, np.float32)
