"""What results are judged by, beyond the labels. All of it is read before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ctmil.cohort import Case, Cohort, Surveyed, assemble, read_labels, read_table
from ctmil.cohort.combining import combine_targets
from ctmil.cohort.table import column_key
from ctmil.config.inputs import Target
from ctmil.config.settings import Settings
from ctmil.errors import InputError, nearest
from ctmil.evaluation.probes import names_a_source
from ctmil.evaluation.subgroups import worth_dividing
from ctmil.model import Prediction
from ctmil.outlines import OutlineReader, Outlines
from ctmil.scans import ScanSource
from ctmil.workflows.extras import Extras
from ctmil.workflows.ingest.survey import tell

Columns = Mapping[str, Mapping[str, str]]
"""By column, each scan's cell."""

_DEFAULT_GROUPS = 12


@dataclass(frozen=True)
class EvaluationSpec:
    groups: Columns
    probes: Columns
    lesions: Outlines
    slice_labels: Mapping[str, np.ndarray | None]
    """By scan, those given for evaluation only."""
    remarks: list[str]

    def relabel(self, predictions: Mapping[Case, Prediction]) -> dict[Case, Prediction]:
        return {
            replace(case, slice_labels=self.slice_labels.get(case.name, case.slice_labels)): found
            for case, found in predictions.items()
        }


def read_evaluation_spec(
    cohort: Cohort, label_columns: Sequence[Target], settings: Settings, extras: Extras
) -> EvaluationSpec:
    cases = cohort.cases
    refuse_without_pixels([case.source for case in cases], extras)
    _check_formats(cases, extras)
    columns = {name: {case.name: case.columns[name] for case in cases} for name in cases[0].columns}
    if (fold_column := settings.table.fold_column) and cohort.fold_names:
        columns[fold_column] = {case.name: cohort.fold_names[case.fold or 0] for case in cases}
    sources = [name for name in columns if names_a_source(name)]
    probes = {name: columns[name] for name in [*sources, *_find(extras.probes, columns, "--probe")]}
    for name in ("maker", "kernel"):
        cells = {case.name: getattr(case.summary.acquisition, name) or "" for case in cases}
        columns.setdefault(name, cells)
    ordered = dict.fromkeys([*probes, "maker", "kernel", *columns])
    usual = [name for name in ordered if worth_dividing(name, list(columns[name].values()))]
    groups = _find(extras.groups, columns, "--group") or usual[:_DEFAULT_GROUPS]

    reader = OutlineReader(cases, cohort.targets, settings.reading, settings.table)
    lesions = reader.lesions(extras.masks, extras.boxes)
    slice_labels, remarks = {}, lesions.remarks
    if extras.slice_labels is not None:
        labelled = _read_slice_labels(extras.slice_labels, cases, label_columns, settings)
        slice_labels = {
            c.name: c.slice_labels for c in labelled.cases if c.slice_labels is not None
        }
        # The rest is about the scans, and was said when the main table was read.
        messages = (problem.message for problem in labelled.problems)
        remarks = [*remarks, *(said for said in messages if str(extras.slice_labels) in said)]
    tell(remarks)
    return EvaluationSpec(
        {name: columns[name] for name in groups}, probes, lesions, slice_labels, remarks
    )


def refuse_without_pixels(sources: Sequence[ScanSource], extras: Extras) -> None:
    if all(source.embeddings is not None and not source.files for source in sources):
        for option in ("maps", "masks", "boxes"):
            if getattr(extras, option):
                raise InputError(
                    f"--{option} needs the scans. Name their folder with --with-scans."
                )


def _check_formats(cases: Sequence[Case], extras: Extras) -> None:
    if "dicom" in extras.maps and not any(case.summary.sop_instance_uids for case in cases):
        raise InputError("--maps dicom needs scans in DICOM. For these, ask for nifti or png.")


def _find(names: Sequence[str], columns: Columns, option: str) -> list[str]:
    by_key = {column_key(column): column for column in reversed(list(columns))}
    for name in names:
        if column_key(name) not in by_key:
            advice = nearest(name, columns) if columns else "It has no column to spare."
            raise InputError(
                f"{option}: the table has no column {name!r} beside the labels and those that "
                f"name scans, slices, patients and folds. {advice}"
            )
    return [by_key[column_key(name)] for name in names]


def _read_slice_labels(
    path: Path, cases: Sequence[Case], targets: Sequence[Target], settings: Settings
) -> Cohort:
    """Reads it like the main table, but only in the columns that the two tables share."""
    main = settings.table
    named = {"scan_column": main.scan_column, "slice_column": main.slice_column}
    expected = ["scan", "slice", *filter(None, named.values())]
    text = read_table(path, encoding=main.encoding, expected=expected)
    changes: dict[str, object] = {key: name and text.find(name) for key, name in named.items()}
    changes |= dict.fromkeys(["patient_column", "fold_column", "sheet"]) | {"rename": ()}
    # The main table's --positive would turn a column of another name upside down.
    if not all(map(text.find, main.labels or [target.column for target in targets])):
        changes |= {"labels": (), "positive": None}
    labels = read_labels(path, main.model_copy(update=changes), targets=targets)
    if not labels.per_slice:
        raise InputError(f"{path}: no column is named 'slice', which --slice-labels needs.")
    labels = replace(labels, patients=None)
    surveyed = [Surveyed(case.source, case.summary) for case in cases]
    cohort = assemble(surveyed, labels, folds=None, seed=0, skip_unreadable=True)
    cohort.raise_if_fatal()
    return combine_targets(cohort, settings.task)
