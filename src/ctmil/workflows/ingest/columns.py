"""The options that name a column of the tables find it here."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ctmil.cohort import Case, Cohort, words
from ctmil.cohort.table import column_key
from ctmil.errors import InputError, nearest
from ctmil.evaluation.probes import as_numbers
from ctmil.evaluation.subgroups import Characteristic

type Columns = Mapping[str, Mapping[str, str]]
"""By column, each scan's cell."""


def column_named(name: str, columns: Collection[str]) -> str | None:
    """`Age` also finds `Age (years)`, unless it fits several columns."""
    if exact := [column for column in columns if column_key(column) == column_key(name)]:
        return name if name in exact else exact[0]
    bare = [c for c in columns if column_key(re.sub(r"[(\[].*?[)\]]", "", c)) == column_key(name)]
    return bare[0] if len(bare) == 1 else None


def find_column(name: str, columns: Collection[str], option: str) -> str:
    if column := column_named(name, columns):
        return column
    advice = nearest(name, columns) if columns else "It has no column to spare."
    raise InputError(
        f"{option}: the table has no column {name!r} beside the labels and those that "
        f"name scans, slices, patients and folds. {advice} --table adds a further table."
    )


def find_with_cuts(entries: Sequence[str], columns: Columns, option: str) -> list[Characteristic]:
    """Reads entries such as `Sex` and `Age=18,65`."""
    found: dict[str, list[float]] = {}
    for entry in entries:
        name, equals, listed = entry.rpartition("=")
        if not equals or column_named(entry, columns):
            found[find_column(entry, columns, option)] = []
            continue
        column = find_column(name, columns, option)
        cuts = [words.number(cut.strip()) for cut in listed.split(",")]
        if None in cuts:
            raise InputError(f"{option} {entry}: cut points are numbers, as in {name}=18,65.")
        if as_numbers(list(columns[column].values())) is None:
            raise InputError(f"{option} {entry}: {column!r} must hold only numbers to be cut.")
        found[column] = sorted({float(cut or 0) for cut in cuts})
    return [Characteristic(name, columns[name], points) for name, points in found.items()]


def scan_columns(cases: Sequence[Case]) -> Columns:
    return {name: {case.name: case.columns[name] for case in cases} for name in cases[0].columns}


def labelled_columns(cohort: Cohort) -> Columns:
    """Returns the columns as they describe what is labelled, which may be the patient."""
    columns = scan_columns(cohort.cases)
    return of_patients(columns, cohort.cases) if cohort.by_patient else columns


def of_patients(columns: Columns, cases: Sequence[Case]) -> Columns:
    """Gives each scan its patient's cell, which is blank if the patient's scans disagree."""
    shared, patients = {}, {case.name: case.patient for case in cases}
    for name, cells in columns.items():
        said: dict[str, dict[str, str]] = defaultdict(dict)
        for scan, cell in cells.items():
            if not words.is_unknown(cell):
                said[patients[scan]][words.word(cell)] = cell
        agreed = {patient: own.popitem()[1] for patient, own in said.items() if len(own) == 1}
        shared[name] = {scan: agreed.get(patients[scan], "") for scan in cells}
    return shared
