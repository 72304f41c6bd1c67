"""Everything that `train`, `evaluate` and `predict` write once they have their predictions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from ctmil.cohort import Case, Cohort, describe
from ctmil.config.settings import Settings
from ctmil.model import Description, Prediction
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.methods import external_methods, training_methods
from ctmil.workflows.calling.extras import Extras
from ctmil.workflows.intake.lesions import Lesions
from ctmil.workflows.intake.study import Study
from ctmil.workflows.publishing.gallery import gather_cases
from ctmil.workflows.publishing.maps import write_maps
from ctmil.workflows.publishing.results import Results, labelled_rows, tabulate


@dataclass(frozen=True)
class Scored:
    cohort: Cohort
    predictions: Mapping[Case, Prediction]
    model: Description
    recipe: Recipe
    settings: Settings
    trained: bool = False
    """Whether `settings` made the model, and the predictions are out of fold."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """Joins the figures in `metrics.json`."""
    failures: Mapping[str, str] = field(default_factory=dict)
    warnings: Mapping[str, str] = field(default_factory=dict)
    """By scan: that it was in the training set, or how it is unlike it."""


def publish(
    folder: Path, scored: Scored, extras: Extras, study: Study | None = None, *, report: bool = True
) -> Results:
    """There is a `study` when there are labels."""
    cohort, recipe, reading = scored.cohort, scored.recipe, scored.settings.reading
    predictions = study.relabel(scored.predictions) if study else scored.predictions
    results = tabulate(
        folder, cohort, predictions, scored.details, scored.failures, scored.warnings
    )
    if study:
        results = _scrutinise(results, scored, list(predictions), study)
    # The figures are saved first, so that nothing that follows can cost them.
    results.write()
    unwritten = write_maps(folder / "maps", predictions, recipe, reading, extras)
    if report and predictions:
        # Charts and statistics take a second to import, which a plain `predict` need not pay.
        from ctmil.report.page import Page, write_page

        lesions = study.lesions if study else Lesions((), None, None)
        write_methods = training_methods if scored.trained else external_methods
        page = Page(
            kind="train" if scored.trained else "evaluate" if study else "predict",
            metrics=results.metrics,
            scans=results.scans,
            levels=labelled_rows(results.scans, results.slices),
            targets=cohort.targets,
            cohort=describe(cohort),
            cautions=results.cautions(),
            methods=write_methods(scored.model, recipe, scored.settings, results.metrics),
            cases=gather_cases(predictions, recipe, reading, lesions, scored.warnings),
            colours=extras.colours,
        )
        write_page(folder, page)
        results = replace(results, report=folder / "report.html")
    return replace(results, unwritten=unwritten)


def _scrutinise(results: Results, scored: Scored, cases: list[Case], study: Study) -> Results:
    from ctmil.workflows.publishing import scrutiny

    cohort, slices = scored.cohort, results.slices
    scans = results.scans.dropna(subset="label")
    # With a fixed test fold too, the audit is of every scan: a model learns from the others.
    audit = scrutiny.audit(cohort.cases, cohort.outputs, study.probes, scored.settings.seed)
    peaks = scrutiny.score_peaks(slices, cases, study.lesions)
    if len(peaks):
        slices = pd.concat([slices, peaks["hit"]], axis=1)
    figures = {
        "audit": audit,
        "baselines": scrutiny.baselines(scans, audit),
        "localisation": scrutiny.localisation(slices, results.scans, peaks),
        "subgroups": scrutiny.subgroups(scans, study.groups),
        "remarks": [*results.metrics["remarks"], *study.remarks],
    }
    return replace(results, slices=slices).with_metrics(figures)
