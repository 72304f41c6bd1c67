"""`train`, `predict` and `evaluate` have these files and this summary in common."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from ctmil.cohort import Case, Cohort
from ctmil.cohort.corrections import corrections_caution
from ctmil.config.settings import Settings
from ctmil.evaluation import Estimate
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.operating import operating_points
from ctmil.evaluation.performance import thresholds
from ctmil.evaluation.results import History, Metrics, NetworkSize, Performance
from ctmil.model import ModelConfig, Prediction
from ctmil.preprocessing.prepare import Recipe
from ctmil.report import verdict
from ctmil.report.text import Summary, with_interval
from ctmil.runtime.files import write_json
from ctmil.tasks import Tasks
from ctmil.wording import counted, listing
from ctmil.workflows.ingest.covariates import Covariates
from ctmil.workflows.ingest.survey import remarks
from ctmil.workflows.publishing import tables
from ctmil.workflows.publishing.clinical import measure_clinical, with_risks

_LINES_SHOWN = 12


@dataclass(frozen=True)
class TrainingRecord:
    """Only training gives these fields of `Metrics`."""

    pretrained_on: list[str]
    network: NetworkSize
    epoch_seconds: float
    histories: Mapping[int, Sequence[History]]


@dataclass(frozen=True)
class Scored:
    """A cohort has been scored by a model, and the results are ready to be published."""

    cohort: Cohort
    predictions: Mapping[Case, Prediction]
    model: ModelConfig
    recipe: Recipe
    settings: Settings
    training: TrainingRecord | None = None
    """There is one if `settings` made the model, and the predictions are out of fold."""
    cautions: Sequence[str] = ()
    failures: Mapping[str, str] = field(default_factory=dict)
    warnings: Mapping[str, str] = field(default_factory=dict)
    """They say of a scan that it was in the training set, or how it is unlike it."""
    covariates: Covariates = field(default_factory=Covariates)
    development: Mapping[Case, Floats] = field(default_factory=dict)
    """Beside a locked test set, the other scans have these probabilities from inner validation."""
    methods_note: str = ""
    """It says what was fitted to these scans, if a saved model was fitted further."""

    @property
    def test_fold(self) -> int | None:
        return self.model.folds[0].number if self.development else None


@dataclass(frozen=True)
class Results:
    """The results hold the content of the files in `out`."""

    out: Path
    scans: pd.DataFrame = field(repr=False)
    slices: pd.DataFrame = field(repr=False)
    figures: Metrics | None = field(repr=False)
    """They are None when there are no labels."""
    failures: Mapping[str, str]
    """They say why each scan that has no prediction failed."""
    warnings: Mapping[str, str]
    """They are the `warning` column, by scan."""
    unwritten: Sequence[str] = ()
    """They say why maps that were asked for are missing."""
    report: Path | None = None
    findings: pd.DataFrame | None = field(default=None, repr=False)
    """A run of release 0.2.1 has none."""

    @property
    def ok(self) -> bool:
        return not self.failures and not self.unwritten

    @property
    def patients(self) -> pd.DataFrame | None:
        """This is `patients.csv`, which exists where the patient is what is labelled."""
        return tables.patient_table(self.scans)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """This is the content of `metrics.json`, which is empty when there are no labels."""
        return self.figures.to_dict() if self.figures else {}

    def write(self) -> None:
        """`scans.csv` comes last, so a folder that has it has the rest."""
        if self.metrics:
            write_json(self.out / "metrics.json", self.metrics)
        if (patients := self.patients) is not None:
            tables.write_csv(self.out / "patients.csv", patients)
        tables.write_csv(self.out / "slices.csv", self.slices)
        tables.write_csv(self.out / "scans.csv", self.scans)

    def cautions(self) -> list[str]:
        """Lists the run's cautions, and then each warning once with the scans that have it."""
        by_warning = defaultdict(list)
        for scan, warning in self.warnings.items():
            by_warning[warning.rstrip(".")].append(scan)
        lines = [f"{listing(scans, 5)}: {warning}." for warning, scans in by_warning.items()]
        of_run = self.figures.cautions if self.figures else []
        return [*of_run, *_first(lines, "warnings, in scans.csv")]

    def summary(self) -> Summary:
        figures = self.figures
        lines = verdict.threshold_lines(figures) if figures else []
        lines += [f"Failed: {reason}" for reason in self.failures.values()]
        lines += [*_first(self.unwritten, "like these"), *self.cautions()]
        if figures:
            lines += verdict.summary_lines(figures)
            if figures.exclusions:
                lines += [f"Left out: {counted(len(figures.exclusions), 'scan')}, see the report."]
        lines += [f"Report: {self.report}"] if self.report else []
        if self.report and (page := self.report.with_name("manuscript.html")).is_file():
            lines += [f"For the manuscript: {page}"]
        lines += [f"Results: {self.out}"]
        if figures:
            return Summary(_figure_rows(figures), lines, opening=verdict.doubts(figures))
        unit, rows = next(iter(tables.rows_by_level(self.scans, self.slices).items()))
        header = ["target", f"{unit}s", "predicted positive", "threshold"]
        return Summary([header, *verdict.decision_rows(rows)], lines)


def _figure_rows(metrics: Metrics) -> list[list[str]]:
    rows = [["target", "level", "n", "AUROC (95% interval)", "sens.", "spec.", "F1"]]
    for target, levels in metrics.targets.items():
        for level, one in levels.items():
            others = [one.pooled.get(n, Estimate()) for n in ("sensitivity", "specificity", "f1")]
            cells = ["" if other.value is None else f"{other.value:.2f}" for other in others]
            rows.append([target, level, str(one.count), with_interval(one.pooled["auroc"]), *cells])
    return rows


def _first(lines: Sequence[str], of_what: str) -> list[str]:
    more = len(lines) - _LINES_SHOWN
    return [*lines[:_LINES_SHOWN], *[f"And {more:,} more {of_what}."] * (more > 0)]


def tabulate(folder: Path, scored: Scored) -> Results:
    """Gathers the results, and writes nothing yet."""
    cohort, predictions, failures = scored.cohort, scored.predictions, scored.failures
    warnings = _with_readers_warnings(scored.warnings, cohort.cases)
    scans = tables.scan_table(predictions, failures, warnings, cohort.by_patient)
    if (clinical := scored.model.clinical) and scored.covariates.cells and predictions:
        scans = with_risks(scans, clinical, scored.covariates)
    slices = tables.slice_table(predictions)
    if not cohort.targets:
        return Results(folder, scans, slices, None, failures, warnings)
    rows = tables.labelled_units(scans)
    columns = list(scored.covariates.cells)
    figures = Metrics(
        targets=_measure(scans, slices, scored.model.tasks(scored.model.slice_labelled)),
        scans=len(predictions),
        patients=len({case.patient for case in predictions}),
        patients_identified=cohort.patients_identified,
        fold_names=dict(cohort.fold_names),
        exclusions=list(cohort.exclusions),
        remarks=remarks(cohort),
        warnings=warnings,
        cautions=[
            *scored.cautions,
            *filter(None, [cohort.patient_caveat]),
            *corrections_caution(cohort.corrections),
        ],
        threshold_rule=scored.model.threshold,
        operating={
            output: operating_points(
                own["label"].to_numpy(float), own["probability"].to_numpy(float), own["patient"]
            )
            for output, own in rows.groupby("target", sort=False)
            if own["label"].nunique() == 2
        },
        clinical=measure_clinical(rows, cohort.targets, columns)
        if "combined_probability" in rows
        else {},
        **(vars(scored.training) if scored.training else {}),
    )
    return Results(folder, scans, slices, figures, failures, warnings)


def _with_readers_warnings(warnings: Mapping[str, str], cases: Sequence[Case]) -> dict[str, str]:
    parts = {c.name: [warnings.get(c.name, ""), " ".join(c.summary.warnings)] for c in cases}
    return {name: ". ".join(filter(None, both)) for name, both in parts.items() if any(both)}


def _measure(
    scans: pd.DataFrame, slices: pd.DataFrame, tasks: Tasks
) -> dict[str, dict[str, Performance]]:
    """Has each task measure its rows at each level, and adds the thresholds."""
    every, labelled = tables.rows_by_level(scans, slices), tables.labelled_rows(scans, slices)
    figures: dict[str, dict[str, Performance]] = {}
    for task, (level, rows) in product(tasks, every.items()):
        for name, found in task.measure(labelled[level]).items():
            saved, by_fold = thresholds(rows[rows["target"] == name])
            found = replace(found, threshold=saved, fold_thresholds=by_fold)
            figures.setdefault(name, {})[level] = found
    return figures
