"""The labels table borrows from further tables the labels, folds and patients that it lacks."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ctmil.cohort import words
from ctmil.cohort.further import Further, linked_patients, patients_in
from ctmil.cohort.table import TextTable
from ctmil.errors import InputError
from ctmil.scans import ScanSource

_UNKNOWN = "NA"
"""It fills the cells that no row gave. An empty cell would take the value of --blank."""


@dataclass(frozen=True)
class Borrowed:
    text: TextTable
    """This is the labels table with the borrowed columns."""
    lenders: Mapping[str, Further]
    homes: Mapping[str, TextTable]
    """Each holds one borrowed column row for row, with the file and the lines that it came from."""


def with_patients(text: TextTable, scan: str, tables: Sequence[Further], asked: bool) -> TextTable:
    """Adds a further table's patients if they were `asked` for or tie some scans together."""
    column, patients = patients_in(tables, _sources(text, scan)) or ("", {})
    known = [words.identifier(cell) for cell in patients.values() if not words.is_unknown(cell)]
    if not known or column in text.cells or not (asked or len(set(known)) < len(known)):
        return text
    cells = [patients.get(name, "") for name in text.cells[scan]]
    return replace(text, cells={**text.cells, column: cells})


def borrow(
    text: TextTable,
    scan: str | None,
    patient: str | None,
    tables: Sequence[Further],
    wanted: Iterable[str],
    slices: Sequence[str],
) -> Borrowed:
    """`slices` are the table's columns that name slices. A borrowed cell is about a whole scan."""
    lenders = {
        column: one
        for name in wanted
        if not text.find(name)
        for one in [one for one in tables if one.text.find(name)][:1]
        if (column := one.text.require(name)) in one.columns
    }
    if not lenders:
        return Borrowed(text, {}, {})
    if scan is None:
        raise InputError(
            f"{text.path}: no column names the scans, so {next(iter(lenders))!r} cannot be taken "
            "from another table. Add a column 'scan'."
        )
    first = len(text) if slices else 0
    text = _with_scan_rows(text, scan, patient, slices) if slices else text
    scans, homes = text.cells[scan], {}
    patients = dict(zip(scans, text[patient], strict=True)) if patient and patient != scan else {}
    patients = patients or linked_patients(tables, _sources(text, scan))
    for column, one in lenders.items():
        found = one.rows_for(_sources(text, scan), patients)
        rows = [found.get(name) if at >= first else None for at, name in enumerate(scans)]
        cells = [_UNKNOWN if row is None else one.text.cells[column][row] for row in rows]
        lines = [one.text.lines[row or 0] for row in rows]
        homes[column] = TextTable(one.text.path, {column: cells}, lines)
    joined = {**text.cells, **{column: home.cells[column] for column, home in homes.items()}}
    return Borrowed(replace(text, cells=joined), lenders, homes)


def _with_scan_rows(
    text: TextTable, scan: str, patient: str | None, slices: Sequence[str]
) -> TextTable:
    """Appends for each scan a row that names no slice, and says nothing else yet."""
    rows = list({name: row for row, name in enumerate(text.cells[scan])}.values())
    cells = {
        name: [*cells, *(cells[row] if name in (scan, patient) else _UNKNOWN for row in rows)]
        for name, cells in text.cells.items()
    }
    return replace(text, cells=cells, lines=[*text.lines, *(text.lines[row] for row in rows)])


def _sources(text: TextTable, scan: str) -> list[ScanSource]:
    """The table's names stand in for the scans, which have not been searched for yet."""
    return [ScanSource(name, Path(name), ()) for name in dict.fromkeys(text.cells[scan]) if name]
