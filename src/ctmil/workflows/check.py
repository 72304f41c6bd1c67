"""`ctmil check` shows what will be read, and every problem, before any training."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import Case, Cohort, describe, read_labels
from ctmil.cohort.description import NOT_KNOWN
from ctmil.cohort.table import TableLike
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.preprocessing.choice import describe_windows
from ctmil.report.sheets import write_sheet
from ctmil.report.text import Summary
from ctmil.runtime.cache import cache_path
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken
from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.progress import track
from ctmil.scans.embeddings import Inputs
from ctmil.wording import listing
from ctmil.workflows.command import command
from ctmil.workflows.extras import ReportOptions, TrainOptions, split_extras
from ctmil.workflows.ingest.evaluation import read_evaluation_spec
from ctmil.workflows.ingest.survey import cohort_fingerprint, gather, recipe_for, remarks
from ctmil.workflows.options import PathLike, further_tables, settings_from

_SHEET_SCANS = 120
_SCANS_NAMED = 5
_TABLES = (
    ("patients", "scans", "slices"),
    ("thickness (mm)", "spacing (mm)", "tube current (mA)"),
    ("maker", "kernel"),
)
"""The columns of the cohort's description, in tables that each fit 80 characters."""


@dataclass(frozen=True)
class Checked:
    cohort: Cohort
    errors: list[str]
    """What would stop `train`."""
    remarks: list[str]
    contact_sheet: Path | None

    @property
    def ok(self) -> bool:
        return not self.errors

    def summary(self) -> Summary:
        classes = describe(self.cohort) if self.cohort.cases else []
        tables = [_table(classes, columns) for columns in _TABLES]
        lines = [*self.remarks, *(f"Problem: {error}" for error in self.errors)]
        if self.contact_sheet:
            lines.append(f"Contact sheet: {self.contact_sheet}")
        lines.append("No problem stops training." if self.ok else "Mend these before training.")
        return Summary(tables[0], lines, more_tables=tables[1:])


def _table(classes: Sequence[Mapping[str, str]], columns: Sequence[str]) -> list[list[str]]:
    """Has a row for each class, and leaves out the columns of which nothing is known."""
    known = [column for column in columns if any(row[column] != NOT_KNOWN for row in classes)]
    rows = [[row[column] for column in ("class", *known)] for row in classes]
    return [["class", *known], *rows] if known else []


@command()
def check(
    scans: Inputs,
    labels: TableLike | None = None,
    *,
    out: PathLike | None = None,
    **options: Unpack[TrainOptions],
) -> Checked:
    """Returns the problems and does not raise them. Without `out`, the sheet goes to the cache."""
    extras, rest = split_extras(options, ReportOptions)
    settings, errors, table = settings_from(rest), [], None
    if out is not None:
        refuse_if_taken(Path(out))
    try:
        if labels is not None:
            table = read_labels(labels, settings.table, further=further_tables(options))
    except InputError as error:
        errors.append(str(error))
    cohort = gather(
        scans, table, settings, split=table is not None, with_scans=options.get("with_scans")
    )
    errors += [problem.message for problem in cohort.problems if problem.fatal]
    notes = [*remarks(cohort), *_mixed_phases(cohort)]
    if cohort.patient_caveat and (table is not None or labels is None):
        notes.append(cohort.patient_caveat)
    if table is not None and not errors:
        try:
            read_evaluation_spec(cohort, table.targets, settings, extras)
        except InputError as error:
            errors.append(str(error))
    if not cohort.cases or cohort.embedding_shape:
        return Checked(cohort, errors, notes, None)
    job = fingerprint("check", settings, cohort_fingerprint(cohort))
    sheet = (cache_path("sheets", job) if out is None else Path(out)) / "contact-sheet.png"

    def draw() -> Checked:
        try:
            windows = _write_contact_sheet(sheet, cohort, settings)
        except InputError as error:
            return Checked(cohort, [*errors, str(error)], notes, None)
        return Checked(cohort, errors, [*notes, windows], sheet)

    # Runs that share the cache would write the same sheet, so none has to be kept out.
    with nullcontext() if out is None else claim(sheet.parent, job):
        return once(draw)()


def _mixed_phases(cohort: Cohort) -> list[str]:
    enhanced, plain = (
        [case.name for case in cohort.cases if case.summary.acquisition.contrast is value]
        for value in (True, False)
    )
    if not (enhanced and plain):
        return []
    kind, fewer = ("with", enhanced) if len(enhanced) < len(plain) else ("without", plain)
    return [
        f"The cohort mixes phases. The headers of {len(enhanced):,} of {len(cohort.cases):,} scans "
        f"record a contrast agent. The scans {kind} one are {listing(fewer, _SCANS_NAMED)}. If the "
        "studies hold several phases, choose one with --series."
    ]


def _write_contact_sheet(path: Path, cohort: Cohort, settings: Settings) -> str:
    """Draws each scan's middle slice in every window, as the network gets it."""
    recipe = recipe_for(settings, cohort)

    def tiles(case: Case) -> list[tuple[str, NDArray[np.uint8]]]:
        middle = case.summary.shape[0] // 2
        image = recipe.prepare(case.read(settings.reading), slice(middle, middle + 1))
        found = [
            name for name, value in zip(cohort.outputs, case.labels, strict=True) if value == 1
        ]
        return [(f"{case.name}\n{', '.join(found)}", channel) for channel in image.images[0]]

    picks = np.linspace(0, len(cohort.cases) - 1, min(_SHEET_SCANS, len(cohort.cases)))
    cases = [cohort.cases[round(pick)] for pick in picks]
    drawn = track(prefetch(tiles, cases, ahead=4), "Contact sheet", len(cases))
    write_sheet(path, [tile for of_case in drawn for tile in of_case], columns=12, side=160)
    return describe_windows(recipe)
