"""The cohort's folds, drawn or taken from the table, and whether they can be trained on."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ctmil.cohort import words
from ctmil.cohort.cases import Case, class_members, output_spans
from ctmil.cohort.folds import stratified_folds
from ctmil.cohort.ledger import Ledger
from ctmil.config.inputs import Target
from ctmil.wording import counted, listing, natural_order, quoted

type Folded = tuple[list[Case], dict[int, str]]
"""The cases with their folds, and the name of each fold."""

# Training splits its own patients once more, and both parts need every class.
_LEAST_TRAINING_PATIENTS = 2


def draw_folds(cases: Sequence[Case], folds: int, seed: int, ledger: Ledger) -> Folded:
    patients = [case.patient for case in cases]
    if (count := len(set(patients))) < folds:
        ledger.fatal(
            f"{counted(count, 'patient')} cannot fill {folds} folds. "
            "Add patients, or use fewer folds with --set validation.folds=N.",
            len(cases),
        )
    labels = np.stack([case.labels for case in cases])
    if any(case.slice_labels is not None for case in cases):
        labels = np.column_stack([labels, np.stack([_seen_in_slices(case) for case in cases])])
    drawn = stratified_folds(patients, labels, min(folds, count), seed).tolist()
    split = [replace(case, fold=fold) for case, fold in zip(cases, drawn, strict=True)]
    return split, {fold: str(fold) for fold in sorted(set(drawn))}


def table_folds(
    cases: Sequence[Case],
    cells: Mapping[str, Sequence[str]],
    evidence: Mapping[str, Sequence[str]],
    path: Path,
    ledger: Ledger,
) -> Folded:
    """`cells` are each scan's known cells in the fold column. `evidence` joins each patient's."""
    spellings = sorted({cell for case in cases for cell in cells[case.name]})
    numbers = {cell: number for cell in spellings if (number := words.integer(cell)) is not None}
    if len(numbers) == len(spellings):
        names = {number: str(number) for number in sorted(numbers.values())}
    else:
        by_word = {words.word(cell): cell for cell in reversed(spellings)}
        names = dict(enumerate(sorted(by_word.values(), key=natural_order)))
        fold_of = {words.word(name): fold for fold, name in names.items()}
        numbers = {cell: fold_of[words.word(cell)] for cell in spellings}

    held: dict[str, set[int]] = defaultdict(set)
    scans = defaultdict(list)
    for case in cases:
        held[case.patient].update(numbers[cell] for cell in cells[case.name])
        scans[case.patient].append(case.name)
    ledger.each(
        {
            patient: f"{path}: patient {patient!r} (scans {quoted(scans[patient], 8)}) is in the "
            f"folds {listing(names[fold] for fold in sorted(folds))}. "
            + (f"They share {' and '.join(evidence[patient])}. " if evidence[patient] else "")
            + "Put a patient's scans in one fold, or remove the fold column to have folds drawn."
            for patient, folds in held.items()
            if len(folds) > 1
        },
        fatal=True,
        noun="patient",
    )
    if foldless := [case.name for case in cases if not held[case.patient]]:
        ledger.fatal(
            f"{path}: no fold for {counted(len(foldless), 'scan')}: {quoted(foldless)}. "
            "Fill in the fold column, or remove it to have folds drawn.",
            len(foldless),
        )
    if len(names) == 1:
        ledger.fatal(
            f"{path}: every scan is in fold {listing(names.values())}, which leaves none to "
            "train on. Give at least two folds, or remove the fold column to have them drawn."
        )
    return [replace(case, fold=min(held[case.patient], default=None)) for case in cases], names


def check_class_sizes(
    split: Folded, targets: Sequence[Target], ledger: Ledger, *, drawn: bool
) -> None:
    """With slice labels, a patient is in every class that one of their slices is in."""
    cases, names = split
    fold_of = {case.patient: case.fold for case in cases}
    too_small, uneven = {}, {}
    for target, span in output_spans(targets):
        of_scans = np.stack([class_members(case.labels[span]) for case in cases])
        member = of_scans.copy()
        for row, case in zip(member, cases, strict=True):
            if case.slice_labels is not None:
                row |= class_members(case.slice_labels[:, span]).any(axis=0)
        for index, name in enumerate(target.classes):
            patients = {cases[row].patient for row in np.flatnonzero(member[:, index])}
            sizes = Counter(fold_of[patient] for patient in patients)
            subject = f"Class {name!r} of {target.column!r} has {counted(len(patients), 'patient')}"
            fullest = max(names, key=lambda fold: sizes[fold], default=0)
            left = len(patients) - (sizes[fullest] if len(names) > 1 else 0)
            key = f"{target.column} = {name}"
            if left < _LEAST_TRAINING_PATIENTS:
                too_small[key] = (
                    f"{subject}, too few for {counted(len(names), 'fold')}: each fold needs "
                    f"{_LEAST_TRAINING_PATIENTS} outside it to train on. "
                    + _remedy(len(patients), names.get(fullest, ""), drawn)
                )
            elif without := [names[fold] for fold in names if not sizes[fold]]:
                uneven[key] = (
                    f"{subject} and none in fold {listing(without, 8)}, where some per-fold "
                    "figures will be undefined."
                )
            elif not of_scans[:, index].any():
                ledger.note(
                    f"No whole scan is known to be in class {name!r} of {target.column!r}, so "
                    "some figures for scans will be undefined. A scan is negative only when all "
                    "its slices are labelled so, or a row with a blank slice says so."
                )
    if len(too_small) > 2:
        ledger.each(too_small, fatal=True, noun="class")
    else:
        for message in too_small.values():
            ledger.fatal(message)
    ledger.each(uneven, fatal=False, noun="class")


def _seen_in_slices(case: Case) -> np.ndarray:
    """Spreads classes that only slices show, as the negative slices of positive scans do."""
    slices = case.slice_labels
    if slices is None:
        return np.full(2 * len(case.labels), np.nan)
    return np.where(np.append((slices == 1).any(axis=0), (slices == 0).any(axis=0)), 1, np.nan)


def _remedy(patients: int, fullest: str, drawn: bool) -> str:
    if patients <= _LEAST_TRAINING_PATIENTS:
        return f"Add patients (a class needs {_LEAST_TRAINING_PATIENTS + 1}), or merge classes."
    if drawn:
        return "Add patients, or use more folds with --set validation.folds=N."
    return f"Move some out of fold {fullest}, or remove the fold column to have folds drawn."
