"""What results are judged by, beyond the labels. All of it is read before any training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from ctmil.cohort import Case, Cohort, Surveyed, assemble, read_labels, read_table
from ctmil.cohort.combining import combine_targets
from ctmil.cohort.corrections import corrections_caution
from ctmil.cohort.table import TableLike
from ctmil.config.inputs import Target
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.evaluation.probes import demographic_cells, names_a_source
from ctmil.evaluation.subgroups import Characteristic, worth_dividing
from ctmil.outlines import OutlineReader, Outlines
from ctmil.scans import ScanSource
from ctmil.workflows.extras import Extras
from ctmil.workflows.ingest.columns import (
    Columns,
    find_column,
    find_with_cuts,
    labelled_columns,
    of_patients,
    scan_columns,
)
from ctmil.workflows.ingest.covariates import Covariates, new_covariates, saved_covariates
from ctmil.workflows.ingest.rivals import Rival, read_rivals
from ctmil.workflows.ingest.survey import tell

if TYPE_CHECKING:  # `check` reads all this too, and must not import torch.
    from ctmil.model import ModelConfig, Prediction

_DEFAULT_GROUPS = 12


@dataclass(frozen=True)
class EvaluationSpec:
    groups: Sequence[Characteristic]
    probes: Columns
    lesions: Outlines
    slice_labels: Mapping[str, np.ndarray | None]
    """By scan, those given for evaluation only."""
    remarks: list[str]
    covariates: Covariates
    rivals: Sequence[Rival]
    described: Sequence[Characteristic]
    """These are the rows of Table 1."""

    def relabel(self, predictions: Mapping[Case, Prediction]) -> dict[Case, Prediction]:
        return {
            replace(case, slice_labels=self.slice_labels.get(case.name, case.slice_labels)): found
            for case, found in predictions.items()
        }


def read_evaluation_spec(
    cohort: Cohort,
    label_columns: Sequence[Target],
    settings: Settings,
    extras: Extras,
    saved: ModelConfig | None = None,
) -> EvaluationSpec:
    """A `saved` model is being tested, and has its covariates already."""
    cases = cohort.cases
    refuse_without_pixels([case.source for case in cases], extras)
    _check_formats(cases, extras)
    of_scans, own = scan_columns(cases), labelled_columns(cohort)
    rivals, remarks = read_rivals(extras.against, cohort, own, settings.table), list[str]()
    if saved:
        asked = extras.covariates
        covariates, remarks = saved_covariates(saved.clinical, asked, own, required=False)
    else:
        covariates = new_covariates(extras.covariates, own)

    folds = {}
    if (fold_column := settings.table.fold_column) and cohort.fold_names:
        folds[fold_column] = {case.name: cohort.fold_names[case.fold or 0] for case in cases}
    columns = {**of_scans, **folds}
    sources = [name for name in columns if names_a_source(name)]
    named = [find_column(name, columns, "--probe") for name in extras.probes]
    probes = {name: columns[name] for name in [*sources, *named]}
    for name in ("maker", "kernel"):
        cells = {case.name: getattr(case.summary.acquisition, name) or "" for case in cases}
        columns.setdefault(name, cells)
    shown = of_patients(columns, cases) if cohort.by_patient else columns
    readers = {rival.name for rival in rivals}
    usual = [
        name
        for name in dict.fromkeys([*probes, "maker", "kernel", *shown])
        if name not in readers and worth_dividing(name, list(shown[name].values()))
    ]
    groups = find_with_cuts(extras.groups, shown, "--group")
    described = find_with_cuts(extras.describe, columns, "--describe")
    if not described:
        telling = [*covariates.cells, *(name for name in sources if name in usual)]
        others = [Characteristic(name, of_scans[name]) for name in telling if name in of_scans]
        described = list(
            {one.name: one for one in [*_demographics(cases), *others, *groups]}.values()
        )
    groups = groups or [Characteristic(name, shown[name]) for name in usual[:_DEFAULT_GROUPS]]

    reader = OutlineReader(cases, cohort.targets, settings.reading, settings.table)
    lesions = reader.lesions(extras.masks, extras.boxes)
    slice_labels, remarks = {}, [*remarks, *lesions.remarks]
    if extras.slice_labels is not None:
        labelled, said = _read_slice_labels(extras.slice_labels, cases, label_columns, settings)
        slice_labels = {
            c.name: c.slice_labels for c in labelled.cases if c.slice_labels is not None
        }
        remarks += [*said, *corrections_caution(labelled.corrections)]
    tell(remarks)
    return EvaluationSpec(
        groups, probes, lesions, slice_labels, remarks, covariates, rivals, described
    )


def _demographics(cases: Sequence[Case]) -> list[Characteristic]:
    found = demographic_cells([c.summary for c in cases], [c.columns for c in cases])
    scans = [case.name for case in cases]
    return [Characteristic(n, dict(zip(scans, own, strict=True))) for n, own in found if any(own)]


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


def _read_slice_labels(
    path: TableLike, cases: Sequence[Case], targets: Sequence[Target], settings: Settings
) -> tuple[Cohort, list[str]]:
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
        raise InputError(f"{text.path}: no column is named 'slice', which --slice-labels needs.")
    labels = replace(labels, patients=None)
    surveyed = [Surveyed(case.source, case.summary) for case in cases]
    cohort = assemble(surveyed, labels, folds=None, seed=0, skip_unreadable=True)
    cohort.raise_if_fatal()
    # The rest is about the scans, and was said when the main table was read.
    remarks = [one.message for one in cohort.problems if str(text.path) in one.message]
    return combine_targets(cohort, settings.task), remarks
