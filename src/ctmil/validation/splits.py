"""The splits say which patients each network learns from, and which it scores.

Nothing in a `Fold` but its `held_out` list depends on the held-out patients.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import Case, Cohort, stratified_folds, words
from ctmil.config.settings import USUAL_EPOCHS, Settings
from ctmil.errors import InputError, nearest

_LEAST_STEPS, _MOST_STEPS = 150, 1500
_LEAST_PER_CLASS = 2


@dataclass(frozen=True, eq=False)
class Split:
    """One member divides its fold's training patients like this."""

    seed_keys: tuple[int, ...]
    training: list[Case]
    validation: list[Case]


@dataclass(frozen=True, eq=False)
class Fold:
    number: int
    held_out: list[Case]
    training: list[Case]
    splits: list[Split]
    slice_labelled: tuple[bool, ...]
    """For each output, it says whether any training patient has slice labels."""
    epochs: int


def locked_test_fold(cohort: Cohort) -> str | None:
    """Returns the name of the test set, if the table names one beside its training sets."""
    tests = [name for name in cohort.fold_names.values() if words.names_a_test_set(name)]
    return tests[0] if len(tests) == 1 else None


def make_folds(cohort: Cohort, settings: Settings) -> list[Fold]:
    """Returns the folds that are to be scored."""
    numbers = _scored(cohort, settings.validation.test_fold or locked_test_fold(cohort))
    return [make_fold(cohort, settings, number) for number in numbers]


def make_fold(cohort: Cohort, settings: Settings, number: int) -> Fold:
    """A `number` that is no fold of the cohort holds out nobody."""
    training = _subsample([case for case in cohort.cases if case.fold != number], settings)
    labelled = np.zeros(len(cohort.outputs), bool)
    for case in training:
        if case.slice_labels is not None:
            labelled |= ~np.isnan(case.slice_labels).all(axis=0)
    return Fold(
        number,
        held_out=[case for case in cohort.cases if case.fold == number],
        training=training,
        splits=_inner_splits(training, settings, number, [*cohort.fold_names, number]),
        slice_labelled=tuple(labelled.tolist()),
        epochs=settings.training.epochs or _usual_epochs(training, settings),
    )


def _scored(cohort: Cohort, test_fold: str | None) -> list[int]:
    if test_fold is None:
        return list(cohort.fold_names)
    by_name = {name.casefold(): number for number, name in cohort.fold_names.items()}
    if test_fold.casefold() not in by_name:
        raise InputError(
            f"validation.test_fold: there is no fold {test_fold!r}. {nearest(test_fold, by_name)}"
        )
    return [by_name[test_fold.casefold()]]


def _subsample(cases: list[Case], settings: Settings) -> list[Case]:
    """Keeps a share of the patients of each class. A larger share holds those of a smaller one."""
    if (share := settings.validation.training_share) == 1:
        return cases
    found, strata = defaultdict(list), defaultdict(list)
    for case in cases:
        found[case.patient].append(case.labels == 1)
    for patient in np.random.default_rng(settings.seed).permutation(sorted(found)).tolist():
        strata[np.any(found[patient], axis=0).tobytes()].append(patient)
    kept = {
        patient
        for patients in strata.values()
        for patient in patients[: max(math.ceil(share * len(patients) - 1e-9), _LEAST_PER_CLASS)]
    }
    return [case for case in cases if case.patient in kept]


def _inner_splits(
    cases: Sequence[Case], settings: Settings, number: int, numbers: list[int]
) -> list[Split]:
    seed, validation = settings.seed, settings.validation
    labels = np.stack([case.labels for case in cases])
    inner = stratified_folds([case.patient for case in cases], labels, validation.inner_parts, seed)
    others, outer = np.unique([case.fold or 0 for case in cases], return_inverse=True)
    if reused := validation.reuse_folds and _as_good(outer, inner, labels):
        inner = outer

    def seed_keys(split: int) -> tuple[int, ...]:
        """The two members that leave out the same two folds are twins, and start alike."""
        if reused:
            return seed, *sorted(map(numbers.index, (number, others[split])))
        return seed, numbers.index(number), split

    def classes_in(split: int) -> int:
        return sum(int((labels[inner == split] == value).any(axis=0).sum()) for value in (0, 1))

    # A rare class does not reach every inner fold, so those that have it come first.
    splits = sorted(np.unique(inner).tolist(), key=classes_in, reverse=True)[: validation.members]
    return [
        Split(
            seed_keys(split),
            [case for case, part in zip(cases, inner, strict=True) if part != split],
            [case for case, part in zip(cases, inner, strict=True) if part == split],
        )
        for split in splits
    ]


def _as_good(given: NDArray[np.intp], drawn: NDArray[np.intp], labels: NDArray[np.float32]) -> bool:
    """Folds from a table may be uneven, or leave a member with little of some class."""
    if (count := len(np.unique(given))) != len(np.unique(drawn)):
        return False
    classes = np.hstack([labels == 0, labels == 1])
    kept = np.stack([classes[given != part].sum(axis=0) for part in range(count)])
    sizes = np.bincount(given)
    return bool(sizes.max() <= 2 * sizes.min() and (2 * kept >= classes.sum(axis=0)).all())


def _usual_epochs(cases: Sequence[Case], settings: Settings) -> int:
    """A small cohort gets more epochs and a large one fewer, so that the steps stay in a range."""
    training = settings.training
    batches = sum(
        1 / training.scans_per_step
        if case.slice_labels is None
        else case.summary.shape[0] / training.slices_per_step
        for case in cases
    )
    batches *= 1 - 1 / settings.validation.inner_parts
    return max(2, round(min(max(USUAL_EPOCHS * batches, _LEAST_STEPS), _MOST_STEPS) / batches))
