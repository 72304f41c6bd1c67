"""Every scan is read once, to learn what it is before any work is done on it."""

import errno
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ctmil.cohort import Cohort, Labels, Surveyed, assemble
from ctmil.cohort.combining import combine_targets
from ctmil.cohort.sources import search_sources
from ctmil.config.inputs import Reading
from ctmil.config.settings import Combination, Settings
from ctmil.errors import InputError, MachineError
from ctmil.preprocessing.choice import choose_recipe
from ctmil.preprocessing.prepare import Recipe
from ctmil.runtime.cache import cache_path, cache_root
from ctmil.runtime.executor import agree, map_scans
from ctmil.runtime.files import fingerprint, write_text
from ctmil.runtime.progress import say
from ctmil.scans import Scan, ScanSource, ScanSummary, summarise
from ctmil.scans.embeddings import Inputs, read_embeddings, summarise_embeddings
from ctmil.scans.outline import outlines_hash
from ctmil.wording import listing
from ctmil.workflows.ingest.outlines import attach_outlines

_REMARKS_SHOWN = 12
_SCANS_NAMED = 5


type Keep = Callable[[Scan, ScanSummary], object]


def gather(
    scans: Inputs,
    labels: Labels | None,
    settings: Settings,
    *,
    split: bool,
    with_scans: Path | str | None = None,
    tasks: Sequence[Combination] = (),
    keep: Keep | None = None,
) -> Cohort:
    """Returns the cohort with its problems listed, not raised. `split` gives each patient a fold.

    `tasks` are those that the caller will apply, if not the settings' own. `keep` is shown each
    scan that has to be read, unless the table names only others.
    """
    search = search_sources(scans, with_scans, settings.reading.series)
    sources = search.sources
    agree(fingerprint([(source.name, str(source.path)) for source in sources]), "scans")
    # Images that are confined to an organ cannot be prepared before its masks are read.
    named = set() if settings.outlines.within else {source.name for source in sources}
    if keep and named and labels and labels.scans:
        fits = labels.fits(sources).values()
        named = {sources[index].name for fit in fits for index in fit}

    def read(source: ScanSource) -> Surveyed:
        return survey(source, settings.reading, keep if source.name in named else None)

    fold_seed = settings.validation.fold_seed
    cohort = assemble(
        map_scans("Checking scans", sources, read, lambda found: found, ahead=4),
        labels,
        folds=settings.validation.folds if split else None,
        seed=settings.seed if fold_seed is None else fold_seed,
        skip_unreadable=settings.skip_unreadable,
        tasks=tasks or [settings.task],
        skipped=search.skipped,
    )
    return combine_targets(attach_outlines(cohort, settings), settings.task)


def admit(cohort: Cohort) -> None:
    """Stops on the fatal problems, and otherwise tells of the rest."""
    cohort.raise_if_fatal()
    tell(remarks(cohort))
    if cohort.fold_names and cohort.patient_caveat:
        say(cohort.patient_caveat)


def recipe_for(settings: Settings, cohort: Cohort) -> Recipe:
    """With embeddings, a recipe only says in which window the report shows their scans."""
    if cohort.embedding_shape:
        return Recipe(windows=settings.preprocessing.windows)
    recipe = choose_recipe(settings.preprocessing, [case.summary for case in cohort.cases])
    refuse_unfit(recipe, cohort)
    return recipe.model_copy(update={"within": bool(settings.outlines.within)})


def refuse_unfit(recipe: Recipe, cohort: Cohort) -> None:
    for case in cohort.cases:
        if not case.summary.embedded:
            recipe.check(case.name, case.summary)


def remarks(cohort: Cohort) -> list[str]:
    """Lists the problems that stop nothing, and then what the reader said of the scans."""
    scans_by_note = defaultdict(list)
    for case in cohort.cases:
        for note in case.summary.notes:
            scans_by_note[note].append(case.name)
    return [problem.message for problem in cohort.problems if not problem.fatal] + [
        f"{listing(scans, _SCANS_NAMED)}: {note}" for note, scans in scans_by_note.items()
    ]


def tell(lines: Sequence[str]) -> None:
    for line in lines[:_REMARKS_SHOWN]:
        say(line)
    if len(lines) > _REMARKS_SHOWN:
        say(f"... and {len(lines) - _REMARKS_SHOWN} more remarks, which `ctmil check` lists.")


def cohort_fingerprint(cohort: Cohort) -> str:
    return fingerprint(
        cohort.targets,
        [
            (
                case.name,
                case.patient,
                case.fold,
                case.summary.input_hash,
                case.summary.pixel_spacing_mm,
                case.summary.header_window,
                case.labels.tolist(),
                None if case.slice_labels is None else fingerprint(case.slice_labels.tolist()),
                *map(outlines_hash, (case.outlines, case.organ)),
            )
            for case in cohort.cases
        ],
    )


def file_stamps(source: ScanSource) -> str:
    """Changes when the files do. A file that cannot be reached is left for the reader to name."""
    stamps = []
    for file in source.files:
        with suppress(OSError):
            state = file.stat()
            # The change time moves even when a copy keeps the old modification time.
            stamps.append(
                (str(file.absolute()), state.st_size, state.st_mtime_ns, state.st_ctime_ns)
            )
    return fingerprint(source.name, stamps)


def survey(source: ScanSource, reading: Reading, keep: Keep | None = None) -> Surveyed:
    """Only an `InputError` is the scan's fault. A fault of the machine stops the command."""
    try:
        if source.embeddings is None:
            return Surveyed(source, _summary(source, reading, keep))
        file = source.embeddings if isinstance(source.embeddings, Path) else source.name
        values = read_embeddings(source.embeddings, file)
        scan = _summary(source, reading, None) if source.files else None
        return Surveyed(source, summarise_embeddings(source, values, scan))
    except InputError as error:
        return Surveyed(source, None, str(error))


def _summary(source: ScanSource, reading: Reading, keep: Keep | None) -> ScanSummary:
    entry = cache_path("summaries", file_stamps(source), reading, [*ScanSummary.model_fields])
    with suppress(OSError, ValueError):
        return ScanSummary.model_validate_json(entry.read_bytes())
    summary = summarise(scan := source.read(reading))
    try:
        write_text(entry, summary.model_dump_json(exclude={"embedded"}))
        if keep:
            # A scan that does not suit is refused later, and only if it is used.
            with suppress(InputError):
                keep(scan, summary)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise  # The command words a full disk, wherever it strikes.
        raise MachineError(
            f"The cache in {cache_root()} cannot be written: {error.strerror}. "
            "Set CTMIL_CACHE to a folder that can."
        ) from error
    return summary
