"""Joins the scans that were found with the labels table, and lists every problem on the way."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ctmil.cohort import further, headings, splitting, words
from ctmil.cohort.cases import Absence, Case, Cohort, Surveyed
from ctmil.cohort.combining import combine_targets
from ctmil.cohort.consistency import report_duplicates, report_embeddings
from ctmil.cohort.folders import names_a_collection, patient_folders
from ctmil.cohort.labels import Labels
from ctmil.cohort.ledger import Ledger
from ctmil.cohort.merging import Merged, merge_rows, slice_cells
from ctmil.cohort.patients import Patients, Stated, find_patients, grouped
from ctmil.cohort.rows import rows_by_scan
from ctmil.cohort.slices import settle_numbers
from ctmil.config.inputs import SliceNumbers
from ctmil.config.settings import Combination
from ctmil.errors import InputError
from ctmil.scans import ScanSummary
from ctmil.wording import counted, on_lines, quoted

type Rows = Mapping[str, Sequence[int]]
"""The table's rows for each scan that has any."""


def assemble(
    surveyed: Sequence[Surveyed],
    labels: Labels | None,
    *,
    folds: int | None,
    seed: int,
    skip_unreadable: bool = False,
    tasks: Sequence[Combination] = ("separate",),
    skipped: Sequence[str] = (),
    stated: Stated = Stated(),  # noqa: B008
) -> Cohort:
    """The cohort, with its problems listed and not raised: see `Cohort.raise_if_fatal`.

    Without `labels`, every readable scan is a case. Without `folds`, no case has a fold; with
    it, the table's own folds are used if it has any. `skip_unreadable` lets labelled scans be
    unreadable or missing. The folds must have room for the classes of each of the `tasks`.
    `skipped` says what the search for scans passed over. Without `labels`, `stated` may name the
    patients.
    """
    if twice := [name for name, n in Counter(s.source.name for s in surveyed).items() if n > 1]:
        raise ValueError(f"scan names must be distinct: {quoted(twice)}")
    ledger = Ledger()
    for sentence in skipped:
        ledger.note(sentence)
    readable = {item.source.name: item.summary for item in surveyed if item.summary is not None}
    rows: Rows = {}
    if labels is None:
        merged = {name: Merged(np.zeros(0, np.float32), None, {}, {}) for name in readable}
    else:
        for note in labels.notes:
            ledger.note(note)
        found = rows_by_scan(surveyed, labels, ledger, skip=skip_unreadable)
        rows = {surveyed[index].source.name: own for index, own in sorted(found.items())}
        merged = _merge(readable, labels, rows, ledger)
        stated = _stated_patients(readable, labels, rows, merged, ledger)
    _report_unreadable(surveyed, labels, rows, ledger, skip_unreadable)

    patients = _find_patients(surveyed, labels, stated, merged, ledger)
    cases = [
        Case(
            name=name,
            source=item.source,
            summary=readable[name],
            patient=patients.names[name],
            fold=None,
            labels=merged[name].labels,
            slice_labels=merged[name].slice_labels,
            columns=merged[name].columns,
        )
        for item in surveyed
        if (name := item.source.name) in merged
    ]
    if labels is not None and labels.further and cases:
        cases = _with_further_columns(cases, labels, stated, ledger)
    by_patient = labels is not None and _labels_patients(cases, labels, stated, ledger)
    report_duplicates(readable, merged, ledger)
    report_embeddings(cases, ledger)
    targets = labels.targets if labels is not None else ()

    fold_names: dict[int, str] = {}
    if not cases and not ledger.widespread:
        needed = "can be read" if labels is None else "is both readable and labelled"
        ledger.fatal(f"No scan {needed}, of {len(surveyed):,} found.")
    elif cases and folds is not None:
        if labels is None or labels.folds is None:
            split, drawn = splitting.draw_folds(cases, folds, seed, ledger), True
        else:
            cells = {name: _known_cells(labels.folds, rows[name]) for name in merged}
            split = splitting.table_folds(cases, cells, patients.evidence, labels.path, ledger)
            drawn = False
        cases, fold_names = split
        for task in dict.fromkeys(() if ledger.widespread else tasks):
            asked = combine_targets(Cohort(tuple(cases), targets), task)
            split = list(asked.cases), fold_names
            splitting.check_class_sizes(split, asked.targets, ledger, drawn=drawn)
    return Cohort(
        tuple(cases),
        targets,
        tuple(ledger.problems),
        tuple(ledger.exclusions),
        fold_names,
        patients.unidentified,
        by_patient=by_patient,
        corrections=labels.corrections if labels is not None else {},
    )


def _merge(
    readable: Mapping[str, ScanSummary], labels: Labels, rows: Rows, ledger: Ledger
) -> dict[str, Merged]:
    """The labels of the readable scans that have any."""
    used, blank = {}, []
    for name, summary in readable.items():
        if name not in rows:
            ledger.exclude(name, Absence.NO_ROW)
        elif not labels.labelled(rows[name]):
            ledger.exclude(name, Absence.NO_LABEL)
            blank.append(name)
        else:
            used[name] = summary
    numbers, doubt = labels.slice_numbers, False
    if labels.slices is not None and numbers is None:
        try:
            numbers = _settle(used, labels, rows, ledger)
        except InputError as error:
            ledger.fatal(str(error), len(used))
            doubt = True
    merged = {name: merge_rows(name, used[name], labels, rows[name], numbers) for name in used}
    faults: dict[str, dict[str, str]] = defaultdict(dict)
    for name, scan in merged.items():
        for kind, message in scan.faults.items():
            faults[kind][name] = message
    for messages in () if doubt else faults.values():
        ledger.each(messages, fatal=True)
    if rowless := [name for name in readable if name not in rows]:
        ledger.note(
            f"{labels.path}: no row for {counted(len(rowless), 'scan')}: {quoted(rowless)}. "
            "Left out."
        )
    if blank:
        ledger.note(
            f"{labels.path}: only blank labels for {counted(len(blank), 'scan')}: {quoted(blank)}. "
            "Left out, as a blank is unknown. If it stands for a class, say so with --blank VALUE."
        )
    return merged


def _settle(
    used: Mapping[str, ScanSummary], labels: Labels, rows: Rows, ledger: Ledger
) -> SliceNumbers | None:
    cells = {name: slice_cells(used[name], labels, rows[name]).values() for name in used}
    numbers = settle_numbers(cells, used, labels.path)
    named = {words.integer(cell) for own in cells.values() for cell in own} - {None}
    from_zero = any(summary.slice_numbers[0] == 0 for summary in used.values())
    if numbers is None and from_zero and named and 0 not in named:
        ledger.note(
            f"{labels.path}: the slice numbers are taken to count from 0 at the feet, though "
            "slice 0 is never named. If the table counts from 1, subtract 1."
        )
    return numbers


def _stated_patients(
    readable: Collection[str], labels: Labels, rows: Rows, used: Collection[str], ledger: Ledger
) -> Stated:
    if labels.patients is None:
        return Stated()
    stated, faults = {}, {}
    for name, own in rows.items():
        if name in readable and (cells := _known_cells(labels.patients, own)):
            stated[name] = cells[0]
            if len(set(map(words.identifier, cells))) > 1:
                faults[name] = (
                    f"{labels.path}, {on_lines(labels.lines[row] for row in own)}: scan {name!r} "
                    "is given to several patients. Keep one."
                )
    ledger.each(faults, fatal=True)
    if stated and (blank := [name for name in used if name not in stated]):
        ledger.fatal(
            f"{labels.path}, {on_lines(labels.lines[rows[name][0]] for name in blank)}: the "
            f"patient column {labels.patient_column!r} is blank for {counted(len(blank), 'scan')} "
            f"({quoted(blank, 5)}). Write the patient in every row, so that each patient's scans "
            "stay in one fold."
        )
    chosen = labels.patient_column_chosen
    private = not chosen and headings.is_private(labels.patient_column or "")
    return Stated(stated, private, final=bool(stated) and chosen and labels.folds is not None)


def _find_patients(
    surveyed: Sequence[Surveyed],
    labels: Labels | None,
    stated: Stated,
    used: Collection[str],
    ledger: Ledger,
) -> Patients:
    readable = {item.source.name: item.summary for item in surveyed if item.summary is not None}
    classes: set[str] = set()
    if labels is not None:
        classes = {name for target in labels.targets for name in (target.column, *target.classes)}
        for column, cells in labels.columns.items():
            classes |= set(cells) if names_a_collection(column) else set()
    known = {scan: one.patient_key for scan, one in readable.items() if one.patient_key}
    folders = patient_folders(
        [item.source for item in surveyed],
        dict(stated.patients) or known,
        {words.folded(name) for name in classes},
    )
    return find_patients(readable, stated, folders, used, ledger)


def _with_further_columns(
    cases: list[Case], labels: Labels, stated: Stated, ledger: Ledger
) -> list[Case]:
    patients = {} if labels.scans is labels.patients else stated.patients
    try:
        cells, remarks = further.join(labels.further, [case.source for case in cases], patients)
    except InputError as error:
        ledger.fatal(str(error))
        return cases
    for remark in remarks:
        ledger.note(remark)
    return [replace(case, columns={**case.columns, **cells[case.name]}) for case in cases]


def _labels_patients(cases: Sequence[Case], labels: Labels, stated: Stated, ledger: Ledger) -> bool:
    """Tells whether one row labels several scans, which then make one bag."""
    named = {
        case.name: words.identifier(stated.patients.get(case.name, case.name)) for case in cases
    }
    several = [scans for scans in grouped(named) if len(scans) > 1]
    if not labels.of_patients or not several:
        return False
    ledger.note(
        f"Each label is a patient's, so a patient's scans are judged together, as "
        f"{quoted(several[0], 5)} are. The figures count patients."
    )
    values = {case.name: case.labels for case in cases}
    clashes = {
        same[0]: f"{labels.path}: scans {quoted(same, 8)} are one patient's, but their rows have "
        "different labels. Correct one, or name each scan in a column 'scan'."
        for same in grouped({case.name: case.patient for case in cases})
        if len({values[scan].tobytes() for scan in same}) > 1
    }
    ledger.each(clashes, fatal=True, noun="patient")
    return True


def _known_cells(column: Sequence[str], rows: Sequence[int]) -> list[str]:
    return sorted(cell for cell in {column[row] for row in rows} if not words.is_unknown(cell))


def _report_unreadable(
    surveyed: Sequence[Surveyed], labels: Labels | None, rows: Rows, ledger: Ledger, skip: bool
) -> None:
    """Scans that fail for one reason, such as a forgotten --offset, make one problem."""
    by_cause: dict[tuple[bool, str], dict[str, str]] = defaultdict(dict)
    for item in surveyed:
        if item.summary is not None:
            continue
        name, reason = item.source.name, item.error or "it cannot be read"
        ledger.exclude(name, reason)
        fatal = not skip and (labels is None or bool(labels.labelled(rows.get(name, ()))))
        outcome = "To go on without it, pass --skip-unreadable." if fatal else "Left out."
        # The cause is the message without the paths and numbers that differ between scans.
        cause = re.sub(r"\S*[\d/\\]\S*", "", reason.replace(str(item.source.path), ""))
        by_cause[fatal, cause][name] = (
            f"Scan {name!r} cannot be read: {reason.rstrip('.')}. {outcome}"
        )
    for (fatal, _), messages in by_cause.items():
        ledger.each(messages, fatal=fatal, most=20 if fatal else len(messages))
