"""`train`, `evaluate` and `predict` write everything here once they have their predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ctmil.cohort import Case, Cohort, describe
from ctmil.config.settings import Settings
from ctmil.evaluation.results import Metrics
from ctmil.model import Description, Prediction
from ctmil.outlines import Outlines
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.methods import external_methods, training_methods
from ctmil.workflows.calling.extras import Extras
from ctmil.workflows.intake.study import Study
from ctmil.workflows.intake.survey import remarks
from ctmil.workflows.publishing.gallery import gather_cases
from ctmil.workflows.publishing.maps import write_maps
from ctmil.workflows.publishing.results import Results, tabulate
from ctmil.workflows.publishing.tables import labelled_rows


@dataclass(frozen=True)
class Scored:
    cohort: Cohort
    predictions: Mapping[Case, Prediction]
    model: Description
    recipe: Recipe
    settings: Settings
    trained: bool = False
    """It is true if `settings` made the model, and the predictions are out of fold."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """These are further fields of `Metrics`."""
    failures: Mapping[str, str] = field(default_factory=dict)
    warnings: Mapping[str, str] = field(default_factory=dict)
    """They say of a scan that it was in the training set, or how it is unlike it."""


def publish(
    folder: Path, scored: Scored, extras: Extras, study: Study | None = None, *, report: bool = True
) -> Results:
    """Writes the tables, figures, maps and report. There is a `study` when there are labels."""
    cohort, recipe, reading = scored.cohort, scored.recipe, scored.settings.reading
    predictions = study.relabel(scored.predictions) if study else scored.predictions
    results = tabulate(
        folder, cohort, predictions, scored.details, scored.failures, scored.warnings
    )
    if study and results.figures:
        results = _audited(results, results.figures, scored, list(predictions), study)
    # The figures are saved first, so that nothing that follows can cost them.
    results.write()
    unwritten = write_maps(folder / "maps", predictions, recipe, reading, extras)
    if report and predictions:
        # Charts and statistics take a second to import, which a plain `predict` need not pay.
        from ctmil.report.page import Page, write_page

        lesions = study.lesions if study else Outlines()
        write_methods = training_methods if scored.trained else external_methods
        excluded = [f"{one.scan}: {one.reason}" for one in cohort.exclusions]
        page = Page(
            kind="train" if scored.trained else "evaluate" if study else "predict",
            metrics=results.figures,
            scans=results.scans,
            levels=labelled_rows(results.scans, results.slices),
            targets=cohort.targets,
            cohort=describe(cohort),
            cautions=results.cautions(),
            left_out=[*scored.failures.values(), *excluded],
            remarks=results.figures.remarks if results.figures else remarks(cohort),
            methods=write_methods(scored.model, recipe, scored.settings, results.metrics),
            cases=gather_cases(predictions, recipe, reading, lesions, results.warnings),
            colours=extras.colours,
        )
        write_page(folder, page)
        results = replace(results, report=folder / "report.html")
    return replace(results, unwritten=unwritten)


def _audited(
    results: Results, figures: Metrics, scored: Scored, cases: list[Case], study: Study
) -> Results:
    from ctmil.workflows.publishing import audit

    cohort, slices, seed = scored.cohort, results.slices, scored.settings.seed
    scans = results.scans.dropna(subset="label")
    # With a fixed test fold too, the audit is of every scan: a model learns from the others.
    shortcuts = audit.audit(cohort.cases, cohort.outputs, study.probes, seed)
    peaks = audit.score_peaks(slices, cases, study.lesions)
    if len(peaks):
        slices = pd.concat([slices, peaks["hit"]], axis=1)
    figures = replace(
        figures,
        audit=shortcuts,
        baselines=audit.baselines(scans, cohort.cases, shortcuts, seed),
        localisation=audit.localisation(slices, results.scans, peaks),
        subgroups=audit.subgroups(scans, study.groups),
        remarks=[*figures.remarks, *study.remarks],
    )
    return replace(results, slices=slices, figures=figures)
