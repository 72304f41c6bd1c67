"""The patients beside a locked test set are reported apart from it."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ctmil.cohort import Case, Cohort
from ctmil.evaluation import auroc
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.results import Development
from ctmil.workflows.publishing.tables import write_csv


def write_development(
    folder: Path, cohort: Cohort, test_fold: int, validation: Mapping[Case, Floats]
) -> Development:
    """Writes `development.csv`, with the probabilities that inner validation gave."""
    rows = [
        (case.name, case.patient, *of_output)
        for case in cohort.cases
        if case in validation
        for of_output in zip(cohort.outputs, case.labels, validation[case], strict=True)
    ]
    table = pd.DataFrame(rows, columns=["scan", "patient", "target", "label", "probability"])
    if cohort.by_patient:
        table = table.drop_duplicates(["patient", "target"]).drop(columns="scan")
    write_csv(folder / "development.csv", table)
    patients = [case.patient for case in cohort.cases if case.fold != test_fold]
    figures = {
        output: auroc(own["label"], own["probability"], own["patient"])
        for output, own in table.groupby("target", sort=False)
    }
    return Development(len(patients), len(set(patients)), figures)
