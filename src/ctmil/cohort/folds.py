"""Patient folds in which every class is spread evenly."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray


def stratified_folds(
    patients: Sequence[str], labels: ArrayLike, folds: int, seed: int
) -> NDArray[np.int64]:
    """A fold from 0 to `folds` - 1 for each case, the same for all the cases of a patient.

    `labels` is [case, output], holding 1, 0 or NaN. Patients are dealt out rarest class first,
    each to the fold that has fewest of that class (iterative stratification). No fold is empty
    unless there are fewer patients than folds, and the order of the cases does not matter.
    """
    if folds < 1:
        raise ValueError(f"folds must be at least 1, not {folds}")
    if len(patients) == 0:
        return np.zeros(0, np.int64)
    names, patient_of = np.unique(np.asarray(patients, dtype=str), return_inverse=True)
    values = np.asarray(labels, dtype=np.float64).reshape(len(patients), -1)
    # The last class holds everybody, so that patients without labels are dealt out too.
    classes = np.column_stack([values == 1, values == 0, np.ones(len(values), bool)])
    member = np.zeros((len(names), classes.shape[1]), bool)
    np.logical_or.at(member, patient_of, classes)
    share = member / np.maximum(member.sum(axis=0), 1)

    random = np.random.default_rng(seed)
    order, tie_break = random.permutation(len(names)), random.permutation(folds)
    fold_of = np.full(len(names), -1, np.int64)
    held = np.zeros((folds, member.shape[1]))
    while (left := member[fold_of < 0].sum(axis=0)).any():
        rarest = np.where(left > 0, left, np.inf).argmin()
        for patient in order[member[order, rarest] & (fold_of[order] < 0)]:
            crowding = (held * share[patient]).sum(axis=1).round(9)
            fold = np.lexsort((tie_break, crowding, held[:, rarest]))[0]
            fold_of[patient] = fold
            held[fold] += member[patient]
    return fold_of[patient_of]
