"""A labels table, understood before any scan is read."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import headings, rsna, words
from ctmil.cohort.borrowing import Borrowed, borrow, with_patients
from ctmil.cohort.classes import LabelColumn
from ctmil.cohort.corrections import Corrections, take_corrections
from ctmil.cohort.further import Further, read_further
from ctmil.cohort.headings import PATIENT, SCAN
from ctmil.cohort.names import match_names, match_patients
from ctmil.cohort.slices import implied_numbers
from ctmil.cohort.table import TableLike, TextTable, column_key, read_table
from ctmil.cohort.targets import columns_for, new_targets, saved_targets
from ctmil.config.inputs import SliceNumbers, Table, Target
from ctmil.errors import InputError, nearest
from ctmil.scans import ScanSource
from ctmil.wording import counted, on_lines, quoted

_SLICE = ("slice",)
_UID = ("sop_instance_uid", "sop_uid")
_FOLD = ("fold",)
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
    patient_column: str | None = None
    patient_column_chosen: bool = False
    """Whether the user named it."""
    of_patients: bool = False
    """The labels stand in rows about patients, and so are not those of any one scan."""
    further: Sequence[Further] = ()
    """Their columns are joined once the scans are known."""
    corrections: Corrections = field(default_factory=dict)

    @property
    def per_slice(self) -> bool:
        return self.slices is not None or self.uids is not None

    @property
    def names_patients(self) -> bool:
        """Whether `scans` holds the names of patients, each of whom may have several scans."""
        return self.of_patients and self.scans is self.patients and not self.per_slice

    def fits(self, sources: Sequence[ScanSource]) -> dict[str, list[int]]:
        """Gives for each name in `scans` the indices of the sources that it fits."""
        match = match_patients if self.names_patients else match_names
        return match(set(self.scans or ()), sources)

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
    path: TableLike,
    table: Table,
    *,
    targets: Sequence[Target] | None = None,
    further: Sequence[TableLike] = (),
) -> Labels:
    """Reads a labels table. The `further` tables may hold its labels, folds and patients.

    `targets` are a saved model's: its classes then give the values their meaning, and
    `table.labels`, if any, name this table's columns for them in order.
    """
    if targets is not None and table.labels and len(table.labels) != len(targets):
        raise InputError(
            f"The model predicts {quoted(target.column for target in targets)}, but "
            f"--label names {counted(len(table.labels), 'column')}. Give one for each, in order."
        )
    wanted = table.labels or [name for t in targets or () for name in (t.column, t.name)]
    named = [table.scan_column, table.slice_column, table.patient_column, table.fold_column]
    usual = [*SCAN, *_SLICE, *_UID, *PATIENT, *_FOLD, *rsna.COLUMNS]
    expected = [*wanted, *filter(None, named), *usual]
    text = read_table(path, sheet=table.sheet, encoding=table.encoding, expected=expected)
    text, corrections = take_corrections(text)
    if table.scan_column is None and rsna.is_long(text):
        text = rsna.widen(text)

    tables = [read_further(one, table, wanted) for one in further]
    unused: list[str] = []
    if targets is None and table.fold_column is None:
        fold, unused = _unasked_folds(text, tables, wanted)
        table = table.model_copy(update={"fold_column": fold})
    borrowed = _borrow(text, table, tables, wanted)
    roles = _find_roles(text := borrowed.text, table, wanted)
    text, notes = _without_totals(text, roles)
    notes += [*text.notes, *unused, *_about_patients(text, roles, table)]
    free = [name for name in text.cells if name not in astuple(roles)]
    if targets is not None:
        names = columns_for(targets, text, table)
    else:
        names = [text.require(name, "--label") for name in wanted] or [_only_candidate(text, free)]
    _check_distinct(text, names, free)
    if not wanted and len(free) > 1:
        notes.append(
            f"{text.path}: the labels are taken from {names[0]!r}. --label chooses another."
        )

    homes = {name: borrowed.homes.get(name, text) for name in names}
    columns = [LabelColumn(homes[name], name, table.blank, table.unknown) for name in names]
    lenders, per_slice = [borrowed.lenders.get(name) for name in names], roles.slice or roles.uid
    own_patients = roles.scan == roles.patient and not (per_slice or table.scan_column)
    if targets is None:
        targets, values, readings = new_targets(columns, table, bool(per_slice))
    else:
        targets, values, readings = saved_targets(columns, table, targets)

    def cells(name: str | None) -> Sequence[str] | None:
        return None if name is None else text.cells[name]

    return Labels(
        path=text.path,
        targets=tuple(targets),
        values=values,
        lines=text.lines,
        scans=cells(roles.scan),
        slices=cells(roles.slice),
        uids=cells(roles.uid),
        patients=cells(roles.patient),
        folds=cells(roles.fold),
        columns={name: text.cells[name] for name in free if name not in names},
        notes=(*notes, *readings),
        slice_numbers=table.slice_numbers or implied_numbers(roles.slice or ""),
        patient_column=roles.patient,
        patient_column_chosen=table.patient_column is not None,
        of_patients=own_patients or all(one and one.scan is None for one in lenders),
        further=[one.without(text, borrowed.lenders) for one in tables],
        corrections=corrections,
    )


def _unasked_folds(
    text: TextTable, tables: Sequence[Further], labels: Sequence[str]
) -> tuple[str | None, list[str]]:
    """Returns the first table's folds or else any table's test set, and remarks on the others."""
    further, taken = [one.text for one in tables], list(map(column_key, labels))
    usable = [(text, text.find(*_FOLD)), *((t, headings.split_column(t)) for t in [text, *further])]
    chosen = next((name for _, name in usable if name and column_key(name) not in taken), None)
    return chosen, [
        f"{one.path}: column {name!r} does not give the folds. To use it, pass --fold-column."
        for one, name in [*usable, *((one, one.find(*_FOLD)) for one in further)]
        if name and name != chosen and column_key(name) not in taken
    ]


def _borrow(
    text: TextTable, table: Table, tables: Sequence[Further], labels: Sequence[str]
) -> Borrowed:
    """Completes the table from the further ones."""
    if not tables:
        return Borrowed(text, {}, {})
    named = {"patient_column": table.patient_column, "fold_column": table.fold_column}
    elsewhere = [role for role, name in named.items() if name and not text.find(name)]
    own = table.model_copy(update=dict.fromkeys(elsewhere))
    roles = _find_roles(text, own, labels)
    text, notes = _without_totals(text, roles)
    text = replace(text, notes=(*text.notes, *notes))
    if roles.scan and (roles.patient is None or "patient_column" in elsewhere):
        text = with_patients(text, roles.scan, tables, asked="patient_column" in elsewhere)
        roles = _find_roles(text, table.model_copy(update={"fold_column": own.fold_column}), labels)
    every = [name for one in [text, *(one.text for one in tables)] for name in one.cells]
    for name in table.labels:
        if column_key(name) not in map(column_key, every):
            raise InputError(f"--label: no table has a column {name!r}. {nearest(name, every)}")
    renamed = [entry.partition("=")[0] for entry in table.rename]
    names = [*labels, *renamed, *filter(None, [table.fold_column])]
    slices = [name for name in (roles.slice, roles.uid) if name]
    return borrow(text, roles.scan, roles.patient, tables, names, slices)


def _find_roles(text: TextTable, table: Table, labels: Sequence[str]) -> _Roles:
    def column(given: str | None, option: str, usual: Sequence[str]) -> str | None:
        return text.find(*usual) if given is None else text.require(given, option)

    roles = _Roles(
        scan=column(table.scan_column, "--scan-column", SCAN),
        slice=column(table.slice_column, "--slice-column", _SLICE),
        uid=text.find(*_UID) if table.slice_column is None else None,
        patient=column(table.patient_column, "--patient-column", PATIENT),
        fold=column(table.fold_column, "--fold-column", _FOLD),
    )
    if roles.patient is None or not any(text.cells[roles.patient]):
        taken = [*map(text.find, labels), roles.slice, roles.uid, roles.fold]
        found = headings.patient_column(text, roles.scan, [name for name in taken if name])
        roles = replace(roles, patient=found or roles.patient)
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


def _about_patients(text: TextTable, roles: _Roles, table: Table) -> list[str]:
    if roles.patient is not None:
        if table.patient_column or roles.patient in (roles.scan, text.find(*PATIENT)):
            return []
        return [
            f"{text.path}: the patients are taken from {roles.patient!r}. "
            "--patient-column chooses another."
        ]
    return [
        f"{text.path}: column {name!r} is not used to keep a patient's scans together. "
        f"If it names patients, pass --patient-column {name!r}."
        for name, cells in text.cells.items()
        if roles.scan
        and re.fullmatch(r"[^\W\d]+[-_ ]?\d+", cells[0])
        and headings.groups_scans(text, name, roles.scan)
    ]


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
