"""`train`, `evaluate` and `predict` write everything here once they have their predictions."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from ctmil.cohort import Case, describe
from ctmil.evaluation.results import Metrics
from ctmil.outlines import Outlines
from ctmil.report.methods import external_methods, training_methods
from ctmil.workflows.extras import Extras
from ctmil.workflows.ingest.evaluation import EvaluationSpec
from ctmil.workflows.ingest.survey import remarks
from ctmil.workflows.publishing.gallery import gather_cases
from ctmil.workflows.publishing.maps import write_maps
from ctmil.workflows.publishing.results import Results, Scored, tabulate
from ctmil.workflows.publishing.tables import labelled_rows


def publish(
    folder: Path,
    scored: Scored,
    extras: Extras,
    spec: EvaluationSpec | None = None,
    *,
    report: bool = True,
) -> Results:
    """Writes the tables, figures, maps and report. There is a `spec` when there are labels."""
    cohort, recipe, reading = scored.cohort, scored.recipe, scored.settings.reading
    predictions = spec.relabel(scored.predictions) if spec else scored.predictions
    results = tabulate(folder, replace(scored, predictions=predictions))
    if spec and results.figures:
        results = _audited(results, results.figures, scored, list(predictions), spec)
    # The figures are saved first, so that nothing that follows can cost them.
    results.write()
    unwritten = write_maps(folder / "maps", predictions, recipe, reading, extras)
    if report and predictions:
        # Charts and statistics take a second to import, which a plain `predict` need not pay.
        from ctmil.report.page import Page, write_page

        lesions = spec.lesions if spec else Outlines()
        methods = external_methods(scored.model, recipe, results.figures)
        if scored.training and results.figures:
            methods = training_methods(scored.model, scored.settings, results.figures)
        excluded = [f"{one.scan}: {one.reason}" for one in cohort.exclusions]
        page = Page(
            kind="train" if scored.training else "evaluate" if spec else "predict",
            metrics=results.figures,
            scans=results.scans,
            levels=labelled_rows(results.scans, results.slices),
            targets=cohort.targets,
            cohort=describe(cohort),
            cautions=results.cautions(),
            left_out=[*scored.failures.values(), *excluded],
            remarks=results.figures.remarks if results.figures else remarks(cohort),
            methods=methods,
            cases=gather_cases(predictions, recipe, reading, lesions, results.warnings),
            colours=extras.colours,
        )
        write_page(folder, page)
        results = replace(results, report=folder / "report.html")
    return replace(results, unwritten=unwritten)


def _audited(
    results: Results, figures: Metrics, scored: Scored, cases: list[Case], spec: EvaluationSpec
) -> Results:
    from ctmil.workflows.publishing import audit

    cohort, slices, seed = scored.cohort, results.slices, scored.settings.seed
    scans = results.scans.dropna(subset="label")
    # With a fixed test fold too, the audit is of every scan: a model learns from the others.
    shortcuts = audit.audit(cohort.cases, cohort.outputs, spec.probes, seed)
    peaks = audit.score_peaks(slices, cases, spec.lesions)
    if len(peaks):
        slices = pd.concat([slices, peaks["hit"]], axis=1)
    figures = replace(
        figures,
        audit=shortcuts,
        baselines=audit.baselines(scans, cohort.cases, shortcuts, seed),
        localisation=audit.localisation(slices, results.scans, peaks),
        subgroups=audit.subgroups(scans, spec.groups),
        remarks=[*figures.remarks, *spec.remarks],
    )
    return replace(results, slices=slices, figures=figures)
