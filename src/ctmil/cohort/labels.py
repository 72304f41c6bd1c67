"""A labels table, understood before any scan is read."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import rsna, words
from ctmil.cohort.classes import LabelColumn
from ctmil.cohort.slices import implied_numbers
from ctmil.cohort.table import TextTable, column_key, read_table
from ctmil.config.inputs import SliceNumbers, Table, Target
from ctmil.errors import InputError, nearest
from ctmil.wording import counted, on_lines, quoted

_SCAN = ("scan", "scan_id", "scan_name")
_SLICE = ("slice",)
_UID = ("sop_instance_uid", "sop_uid")
_PATIENT = ("patient", "patient_id")
_FOLD = ("fold",)
_LIKE_PATIENT = {"patientnumber", "patientno", "subject", "subjectid", "participantid", "mrn"}
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average", "count"}


@dataclass(frozen=True, eq=False)
class Labels:
    """The rows of a labels table. A column that the table lacks is None."""

    path: Path
    targets: tuple[Target, ...]
    values: NDArray[np.float32]
    """[row, output]: 1, 0 or NaN for unknown; several classes are one-hot."""
    lines: Sequence[int]
    scans: Sequence[str] | None
    slices: Sequence[str] | None
    uids: Sequence[str] | None
    patients: Sequence[str] | None
    folds: Sequence[str] | None
    columns: Mapping[str, Sequence[str]]
    """The columns that have none of these roles."""
    notes: tuple[str, ...] = ()
    """Readings of the table that the user should hear of."""
    slice_numbers: SliceNumbers | None = None
    """What the numbers in `slices` are, if the user or the column's name says so."""

    @property
    def per_slice(self) -> bool:
        return self.slices is not None or self.uids is not None

    def labelled(self, rows: Sequence[int]) -> list[int]:
        """Those of the rows that have at least one known label."""
        indices = np.asarray(rows, np.intp)
        known: list[int] = indices[~np.isnan(self.values[indices]).all(axis=1)].tolist()
        return known


@dataclass(frozen=True)
class _Roles:
    scan: str | None
    slice: str | None
    uid: str | None
    patient: str | None
    fold: str | None


def read_labels(
    path: str | Path, table: Table, *, targets: Sequence[Target] | None = None
) -> Labels:
    """Reads a labels table.

    `targets` are a saved model's: its classes then give the values their meaning, and
    `table.labels`, if any, name this table's columns for them in order.
    """
    wanted = table.labels or tuple(target.column for target in targets or ())
    if targets is not None and len(wanted) != len(targets):
        raise InputError(
            f"{path}: the model predicts {quoted(target.column for target in targets)}, but "
            f"--label names {counted(len(wanted), 'column')}. Give one for each, in that order."
        )
    named = [table.scan_column, table.slice_column, table.patient_column, table.fold_column]
    usual = [*_SCAN, *_SLICE, *_UID, *_PATIENT, *_FOLD, *rsna.COLUMNS]
    text = read_table(path, sheet=table.sheet, expected=[*wanted, *filter(None, named), *usual])
    if table.scan_column is None and rsna.is_long(text):
        text = rsna.widen(text)

    roles = _find_roles(text, table)
    text, notes = _without_totals(text, roles)
    free = [name for name in text.cells if name not in astuple(roles)]
    names = [text.require(name, "--label") for name in wanted] or [_only_candidate(text, free)]
    _check_distinct(text, names, free)
    if not wanted and len(free) > 1:
        notes.append(f"{path}: the labels are taken from {names[0]!r}. --label chooses another.")
    if roles.patient is None:
        notes += [
            f"{path}: column {name!r} is not used to keep a patient's scans together. "
            f"If it names patients, pass --patient-column {name!r}."
            for name in free
            if column_key(name) in _LIKE_PATIENT
        ]

    columns = [LabelColumn(text, name, table.blank) for name in names]
    if targets is None:
        targets = _infer_targets(columns, table.positive)
        values = [column.encode(target) for column, target in zip(columns, targets, strict=True)]
    else:
        values = []
        positives = _positives(columns, table.positive, targets)
        for column, target, positive in zip(columns, targets, positives, strict=True):
            values.append(column.encode(target, positive))
            notes += column.doubts(target, positive)

    def cells(name: str | None) -> Sequence[str] | None:
        return None if name is None else text.cells[name]

    return Labels(
        path=text.path,
        targets=tuple(targets),
        values=np.concatenate(values, axis=1),
        lines=text.lines,
        scans=cells(roles.scan),
        slices=cells(roles.slice),
        uids=cells(roles.uid),
        patients=cells(roles.patient),
        folds=cells(roles.fold),
        columns={name: text.cells[name] for name in free if name not in names},
        notes=tuple(notes),
        slice_numbers=table.slice_numbers or implied_numbers(roles.slice or ""),
    )


def _find_roles(text: TextTable, table: Table) -> _Roles:
    def column(given: str | None, option: str, usual: Sequence[str]) -> str | None:
        return text.find(*usual) if given is None else text.require(given, option)

    roles = _Roles(
        scan=column(table.scan_column, "--scan-column", _SCAN),
        slice=column(table.slice_column, "--slice-column", _SLICE),
        uid=text.find(*_UID) if table.slice_column is None else None,
        patient=column(table.patient_column, "--patient-column", _PATIENT),
        fold=column(table.fold_column, "--fold-column", _FOLD),
    )
    if roles.scan is not None or roles.uid is not None:
        return roles
    if roles.slice is not None:
        slices = (cell for cell in text.cells[roles.slice] if not words.is_unknown(cell))
        if words.number(next(slices, "0")) is None:
            return replace(roles, slice=None, uid=roles.slice)
    if roles.patient is not None:
        return replace(roles, scan=roles.patient)
    raise InputError(
        f"{text.path}: no column is named 'scan'. Say which one names the scans with "
        f"--scan-column. {nearest('scan', text.cells)}"
    )


def _without_totals(text: TextTable, roles: _Roles) -> tuple[TextTable, list[str]]:
    """Drops closing rows of sums, whose numbers would otherwise pass for classes."""
    keys = [next(iter(text.cells.values())), text.cells[roles.scan or roles.uid or ""]]
    end = len(text)
    while end > 1 and any(words.folded(key[end - 1]).rstrip(":") in _TOTALS for key in keys):
        end -= 1
    if end == len(text):
        return text, []
    note = f"{text.path}, {on_lines(text.lines[end:])}: read as totals and left out."
    cells = {name: column[:end] for name, column in text.cells.items()}
    return replace(text, cells=cells, lines=text.lines[:end]), [note]


def _only_candidate(text: TextTable, free: Sequence[str]) -> str:
    if not free:
        raise InputError(
            f"{text.path}: no column of labels beside {quoted(text.cells)}. Add one, and "
            "separate the columns with commas, semicolons or tabs."
        )
    candidates = [name for name in free if LabelColumn(text, name).could_be_labels] or free
    if len(candidates) > 1:
        raise InputError(
            f"{text.path}: the labels could be in any of {quoted(candidates)}. Choose with --label."
        )
    return text.require(candidates[0])


def _check_distinct(text: TextTable, names: Sequence[str], free: Sequence[str]) -> None:
    for name in names:
        if name not in free:
            raise InputError(
                f"{text.path}: column {name!r} names the scans, slices, patients or folds, so it "
                "cannot also hold the labels. Choose another with --label."
            )
        if names.count(name) > 1:
            raise InputError(f"{text.path}: --label names {name!r} twice. Give it once.")


def _infer_targets(columns: Sequence[LabelColumn], positive: str | None) -> list[Target]:
    """Refuses every unusable column at once."""
    # Where no column holds the value, each says so, or first gives a more basic cause.
    held = positive is not None and any(column.holds(positive) for column in columns)
    targets, refusals = [], []
    for column in columns:
        applies = positive is not None and (column.holds(positive) or not held)
        try:
            targets.append(column.infer(positive if applies else None))
        except InputError as error:
            refusals.append(str(error))
    if refusals:
        raise InputError("\n".join(refusals))
    return targets


def _positives(
    columns: Sequence[LabelColumn], positive: str | None, targets: Sequence[Target]
) -> list[str | None]:
    """`positive` for each column in which it has a meaning. An external set may lack findings."""
    if positive is None:
        return [None] * len(columns)
    applies = [
        column.holds(positive)
        or words.is_yes_no([positive, *column.values])
        or words.word(positive) in map(words.word, target.classes)
        for column, target in zip(columns, targets, strict=True)
    ]
    if not any(applies):
        raise columns[0].missing(positive)
    for target, used in zip(targets, applies, strict=True):
        if used and len(target.classes) > 2 and len(targets) == 1:
            raise InputError(
                f"The model tells {quoted(target.classes)} apart, so no one class is the "
                "finding. Leave out --positive."
            )
    return [positive if used else None for used in applies]
