"""`ctmil predict` applies a model to new scans."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from torch import nn

from ctmil.cohort import Surveyed, assemble, words
from ctmil.cohort.further import join, patients_in, read_further
from ctmil.cohort.headings import is_private
from ctmil.cohort.patients import Stated
from ctmil.cohort.sources import search_sources
from ctmil.cohort.table import TableLike
from ctmil.errors import InputError
from ctmil.model import Prediction
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken
from ctmil.runtime.progress import say
from ctmil.scans import ScanSource
from ctmil.scans.embeddings import Inputs
from ctmil.wording import counted
from ctmil.workflows.command import command
from ctmil.workflows.extras import Extras, MapOptions, PredictOptions, split_extras
from ctmil.workflows.ingest.covariates import Covariates, saved_covariates
from ctmil.workflows.ingest.evaluation import refuse_without_pixels
from ctmil.workflows.ingest.survey import file_stamps, remarks, survey, tell
from ctmil.workflows.options import PathLike, further_tables
from ctmil.workflows.publishing.publish import publish
from ctmil.workflows.publishing.results import Results, Scored
from ctmil.workflows.scoring import Scorer

_NO_COVARIATES = "no covariate is known, so the combined probability rests on assumed ones"


@command()
def predict(
    run: PathLike,
    scans: Inputs,
    *,
    out: PathLike,
    report: bool = False,
    trunk: nn.Module | None = None,
    **options: Unpack[PredictOptions],
) -> Results:
    """A scan that fails gets a row with the reason. If they all do, the first reason is raised."""
    folder = Path(out)
    refuse_if_taken(folder)
    extras, rest = split_extras(options, MapOptions)
    scorer = Scorer.open(Path(run), rest, trunk)
    search = search_sources(scans, options.get("with_scans"), scorer.settings.reading.series)
    sources = search.sources
    refuse_without_pixels(sources, extras)
    stated, covariates = _read_tables(further_tables(options), scorer, sources)
    # They are known before any scan is read, so a taken folder is refused before the work.
    files = fingerprint([_stamp(source, scorer) for source in sources])
    with claim(folder, fingerprint("predict", scorer.fingerprint, files)):
        outcomes = scorer.score(sources, stated)
        return _write(folder, scorer, outcomes, search.skipped, stated, covariates, extras, report)


def _read_tables(
    given: Sequence[TableLike], scorer: Scorer, sources: Sequence[ScanSource]
) -> tuple[Stated, Covariates]:
    """A table may say whose each scan is, and holds the covariates if the model has any."""
    clinical = scorer.model.config.clinical
    tables = [
        read_further(one, scorer.settings.table, clinical.names if clinical else ())
        for one in given
    ]
    cells, notes = join(tables, sources, {})
    columns = {name: {scan: cells[scan][name] for scan in cells} for name in cells[sources[0].name]}
    covariates, said = saved_covariates(clinical, (), columns, required=bool(tables))
    if tables and not clinical and not scorer.model.config.by_patient:
        said.append("This model has no covariates, so --table only names the patients.")
    tell([*notes, *said])
    column, patients = patients_in(tables, sources) or ("", {})
    known = {scan: name for scan, name in patients.items() if not words.is_unknown(name)}
    return Stated(known, private=is_private(column)), covariates


def _stamp(source: ScanSource, scorer: Scorer) -> object:
    """An array in memory has no file, so embeddings are known by their content."""
    if source.embeddings is None:
        return file_stamps(source)
    return source.name, survey(source, scorer.settings.reading).summary


@once
def _write(
    folder: Path,
    scorer: Scorer,
    outcomes: Sequence[tuple[Surveyed, Prediction | None]],
    skipped: Sequence[str],
    stated: Stated,
    covariates: Covariates,
    extras: Extras,
    report: bool,
) -> Results:
    failures = {found.source.name: found.error for found, _ in outcomes if found.error}
    by_name = {found.source.name: prediction for found, prediction in outcomes if prediction}
    read = [found for found, prediction in outcomes if prediction]
    cohort = assemble(read, None, folds=None, seed=0, skipped=skipped, stated=stated)
    tell(remarks(cohort))
    if scorer.model.config.by_patient and cohort.unidentified:
        say(
            f"This model judges a patient's scans together, but nothing names the patient of "
            f"{counted(len(cohort.unidentified), 'scan')}. Each is judged alone. To join them, "
            "give --table a table with the columns scan and patient."
        )
    cohort = replace(cohort, by_patient=scorer.model.config.by_patient)
    predictions = {case: by_name[case.name] for case in cohort.cases}
    blank = {case.name: _NO_COVARIATES for case in cohort.cases if covariates.all_blank(case.name)}
    warnings = scorer.warnings(cohort.cases)
    warnings |= {scan: ". ".join(filter(None, [warnings.get(scan), blank[scan]])) for scan in blank}
    scored = Scored(
        cohort,
        predictions,
        scorer.model.config,
        scorer.recipe,
        scorer.settings,
        failures=failures,
        warnings=warnings,
        covariates=covariates,
    )
    results = publish(folder, scored, extras, report=report)
    if not predictions:
        raise InputError(f"No scan could be scored. {next(iter(failures.values()))}")
    return results
