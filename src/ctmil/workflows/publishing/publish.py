"""`train`, `evaluate` and `predict` write everything here once they have their predictions."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from ctmil.cohort import Case, describe
from ctmil.cohort.corrections import corrections_caution
from ctmil.evaluation.results import Metrics
from ctmil.outlines import Outlines
from ctmil.report.methods import external_methods, training_methods
from ctmil.runtime.files import write_text
from ctmil.workflows.extras import Extras
from ctmil.workflows.ingest.evaluation import EvaluationSpec
from ctmil.workflows.ingest.survey import remarks
from ctmil.workflows.publishing.against import Paired, compare_with
from ctmil.workflows.publishing.archive import save_for_view
from ctmil.workflows.publishing.development import write_development
from ctmil.workflows.publishing.findings import find_all, finding_table
from ctmil.workflows.publishing.gallery import gather_cases
from ctmil.workflows.publishing.maps import write_maps
from ctmil.workflows.publishing.results import Results, Scored, tabulate
from ctmil.workflows.publishing.tables import labelled_rows, labelled_units, units_of, write_csv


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
    against = compare_with(
        spec.rivals if spec else (), labelled_units(results.scans), cohort.targets
    )
    if spec and results.figures:
        figures = _with_contrasts(folder, results.figures, scored, against)
        results = _audited(results, figures, scored, list(predictions), spec)
    lesions = spec.lesions if spec else Outlines()
    found = find_all(predictions, scored.model)
    findings, froc = finding_table(found, lesions)
    results = replace(results, figures=results.figures and replace(results.figures, froc=froc))
    write_csv(folder / "findings.csv", findings)
    # The figures are saved first, so that nothing that follows can cost them.
    results.write()
    save_for_view(folder, scored, found, spec, results.warnings, extras.colours)
    unwritten = write_maps(folder / "maps", predictions, recipe, reading, extras)
    if report and predictions:
        # Charts and statistics take a second to import, which a plain `predict` need not pay.
        from ctmil.report.card import CARD_FILE, model_card
        from ctmil.report.manuscript import Manuscript
        from ctmil.report.page import Page, write_page

        methods = external_methods(scored.model, recipe, results.figures, scored.methods_note)
        if scored.training and results.figures:
            methods = training_methods(scored.model, scored.settings, results.figures)
        changed = [one.partition(". ")[0] + "." for one in corrections_caution(cohort.corrections)]
        methods = replace(methods, corrections=" ".join(changed))
        manuscript = None
        if spec and results.figures:
            manuscript = Manuscript(
                cohort, scored.test_fold, spec.described, results.figures, methods
            )
            if (folder / "model").is_dir():
                card = model_card(
                    scored.model, methods, results.figures, manuscript.characteristics[0]
                )
                write_text(folder / "model" / CARD_FILE, card)
        excluded = [f"{one.scan}: {one.reason}" for one in cohort.exclusions]
        page = Page(
            kind=_kind(scored, spec),
            metrics=results.figures,
            scans=units_of(results.scans),
            levels=labelled_rows(results.scans, results.slices),
            targets=cohort.targets,
            cohort=describe(cohort),
            cautions=results.cautions(),
            left_out=[*scored.failures.values(), *excluded],
            remarks=results.figures.remarks if results.figures else remarks(cohort),
            methods=str(methods),
            manuscript=manuscript,
            against=against.table,
            cases=gather_cases(predictions, found, recipe, reading, lesions, results.warnings),
            colours=extras.colours,
        )
        write_page(folder, page)
        results = replace(results, report=folder / "report.html")
    return replace(results, unwritten=unwritten, findings=findings)


def _kind(
    scored: Scored, spec: EvaluationSpec | None
) -> Literal["train", "adapt", "evaluate", "predict"]:
    if spec is None:
        return "predict"
    return "train" if scored.training else "adapt" if scored.methods_note else "evaluate"


def _with_contrasts(folder: Path, figures: Metrics, scored: Scored, against: Paired) -> Metrics:
    """Adds the rivals and the development set, and writes the rows behind their figures."""
    if len(against.table):
        write_csv(folder / "against.csv", against.table)
    if (test_fold := scored.test_fold) is not None:
        development = write_development(folder, scored.cohort, test_fold, scored.development)
        figures = replace(figures, development=development)
    cautions = [*figures.cautions, *against.cautions]
    return replace(figures, against=against.figures, cautions=cautions)


def _audited(
    results: Results, figures: Metrics, scored: Scored, cases: list[Case], spec: EvaluationSpec
) -> Results:
    from ctmil.workflows.publishing import audit

    cohort, slices, seed = scored.cohort, results.slices, scored.settings.seed
    scans = labelled_units(results.scans)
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
