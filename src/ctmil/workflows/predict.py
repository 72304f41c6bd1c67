"""`ctmil predict` applies a model to new scans."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from torch import nn

from ctmil.cohort import Surveyed, assemble
from ctmil.cohort.sources import search_sources
from ctmil.errors import InputError
from ctmil.model import Prediction
from ctmil.runtime.executor import once
from ctmil.runtime.files import claim, fingerprint, refuse_if_taken
from ctmil.scans import ScanSource
from ctmil.scans.embeddings import Inputs
from ctmil.workflows.command import command
from ctmil.workflows.extras import Extras, MapOptions, PredictOptions, split_extras
from ctmil.workflows.ingest.evaluation import refuse_without_pixels
from ctmil.workflows.ingest.survey import file_stamps, remarks, survey, tell
from ctmil.workflows.options import PathLike
from ctmil.workflows.publishing.publish import publish
from ctmil.workflows.publishing.results import Results, Scored
from ctmil.workflows.scoring import Scorer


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
    # They are known before any scan is read, so a taken folder is refused before the work.
    files = fingerprint([_stamp(source, scorer) for source in sources])
    with claim(folder, fingerprint("predict", scorer.fingerprint, files)):
        return _write(folder, scorer, scorer.score(sources), search.skipped, extras, report)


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
    extras: Extras,
    report: bool,
) -> Results:
    failures = {found.source.name: found.error for found, _ in outcomes if found.error}
    by_name = {found.source.name: prediction for found, prediction in outcomes if prediction}
    read = [found for found, prediction in outcomes if prediction]
    cohort = assemble(read, None, folds=None, seed=0, skipped=skipped)
    tell(remarks(cohort))
    predictions = {case: by_name[case.name] for case in cohort.cases}
    scored = Scored(
        cohort,
        predictions,
        scorer.model.config,
        scorer.recipe,
        scorer.settings,
        failures=failures,
        warnings=scorer.warnings(cohort.cases),
    )
    results = publish(folder, scored, extras, report=report)
    if not predictions:
        raise InputError(f"No scan could be scored. {next(iter(failures.values()))}")
    return results
