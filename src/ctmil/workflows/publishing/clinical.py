"""The covariate models are fitted, applied and measured here."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ctmil.cohort import Case, Cohort
from ctmil.config.inputs import Target
from ctmil.config.threshold import Threshold
from ctmil.evaluation import paired
from ctmil.evaluation.clinical import ClinicalFold, ClinicalModel
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.results import Clinical
from ctmil.workflows.ingest.covariates import Covariates

PREFIXES = {"covariates": "covariates_", "imaging": "", "combined": "combined_"}
PAIRS = (("combined", "covariates"), ("imaging", "covariates"), ("combined", "imaging"))


def fit_clinical(
    covariates: Covariates,
    cohort: Cohort,
    validation: Mapping[int, Mapping[Case, Floats]],
    threshold: str,
) -> ClinicalModel | None:
    """Each fold learns from its own inner validation. Other folds' scores have seen its labels."""
    if not covariates.kinds:
        return None
    rule, unscored = Threshold.parse(threshold), np.full(len(cohort.outputs), np.nan)

    def choose(labels: Floats, scores: Floats) -> float:
        positives, negatives = (scores[labels == label].tolist() for label in (1, 0))
        return rule.choose(positives, negatives, float(labels.mean()) if len(labels) else 0.5)

    folds = {}
    for number, scores in validation.items():
        cases = _units((case for case in cohort.cases if case.fold != number), cohort.by_patient)
        folds[number] = ClinicalFold.fit(
            covariates.kinds,
            covariates.of_scans([case.name for case in cases]),
            np.stack([scores.get(case, unscored) for case in cases]),
            np.stack([case.labels for case in cases]).astype(np.float64),
            choose,
        )
    return ClinicalModel(folds=folds)


def _units(cases: Iterable[Case], by_patient: bool) -> list[Case]:
    return list({case.patient if by_patient else case.name: case for case in cases}.values())


def with_risks(scans: pd.DataFrame, model: ClinicalModel, covariates: Covariates) -> pd.DataFrame:
    """Adds to `scans.csv` the columns of the covariates alone and of the combined model."""
    rows = scans.dropna(subset="probability")
    outputs = rows["target"].nunique()
    first = rows.iloc[::outputs]
    cells = covariates.of_scans(first["scan"].tolist())
    imaging = rows["probability"].to_numpy(float).reshape(-1, outputs)
    added = pd.DataFrame(index=rows.index)
    for name, risks in model.predict(cells, imaging, first["fold"].tolist()).items():
        added[f"{name}_probability"] = risks.probabilities.ravel()
        added[f"{name}_predicted"] = (risks.probabilities >= risks.thresholds).ravel().astype(int)
        added[f"{name}_threshold"] = risks.thresholds.ravel()
    return scans.join(added)


def measure_clinical(
    rows: pd.DataFrame, targets: Sequence[Target], columns: Sequence[str]
) -> dict[str, Clinical]:
    """`rows` are the labelled scans or patients."""
    return {
        name: Clinical(
            list(columns),
            **{model: paired.measure(own, prefix) for model, prefix in PREFIXES.items()},
            differences={
                f"{a} - {b}": paired.subtract(own, PREFIXES[a], PREFIXES[b]) for a, b in PAIRS
            },
        )
        for name, own in paired.by_question(rows, targets)
    }
