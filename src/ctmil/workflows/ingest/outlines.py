"""The outlines that shape a model are read once, and then travel with their cases."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ctmil.cohort import Case, Cohort, Problem
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.outlines import OutlineReader
from ctmil.wording import counted, quoted


def attach_outlines(cohort: Cohort, settings: Settings) -> Cohort:
    """What is wrong with the outlines joins the cohort's problems."""
    if not (cohort.cases and any(dict(settings.outlines).values())):
        return cohort
    try:
        if cohort.embedding_shape:
            raise InputError("--within is for scans. Embeddings have no pixels to leave out.")
        cohort = _with_lesions(cohort, settings)
        cases = with_organs(cohort.cases, settings)
        # Scans with and without a mask would look unlike, which could give their class away.
        if settings.outlines.within and (lacking := [c.name for c in cases if not c.organ]):
            raise InputError(
                f"{settings.outlines.within}: the organ mask is missing or empty for "
                f"{counted(len(lacking), 'scan')} ({quoted(lacking, 5)}). --within needs one for "
                "every scan. Add the masks, or leave those scans out of the table."
            )
    except InputError as error:
        return replace(cohort, problems=(*cohort.problems, Problem(str(error), fatal=True)))
    return replace(cohort, cases=tuple(cases))


def with_organs(cases: Sequence[Case], settings: Settings) -> Sequence[Case]:
    if not (cases and (folder := settings.outlines.within)):
        return cases
    organs = OutlineReader(cases, (), settings.reading, settings.table).organs(Path(folder))
    return [replace(case, organ=organs.of_scan(case)) for case in cases]


def _with_lesions(cohort: Cohort, settings: Settings) -> Cohort:
    given = settings.outlines.train_masks, settings.outlines.train_boxes
    if not any(given):
        return cohort
    reader = OutlineReader(cohort.cases, cohort.targets, settings.reading, settings.table)
    lesions = reader.lesions(*(Path(path) if path else None for path in given))
    if not lesions:
        raise InputError(f"{given[0]}: every mask is empty. Lesions must be marked by non-zeros.")
    cases = tuple(replace(case, outlines=lesions.of_scan(case)) for case in cohort.cases)
    outlined = [case for case in cases if case.outlines]
    remarks = [
        *lesions.remarks,
        f"Training has outlines on {counted(sum(len(c.outlines) for c in outlined), 'slice')} of "
        f"{counted(len({case.patient for case in outlined}), 'patient')}.",
    ]
    if doubtful := [case.name for case in outlined if _contradicts(case, cohort.outputs)]:
        remarks.append(
            f"Some outlines lie on slices or scans that the table calls negative "
            f"({quoted(doubtful, 5)}). The table counts, so those outlines are left out."
        )
    problems = (*cohort.problems, *(Problem(remark, fatal=False) for remark in remarks))
    return replace(cohort, cases=cases, problems=problems)


def _contradicts(case: Case, outputs: Sequence[str]) -> bool:
    return any(
        not case.may_show(index, outline, outputs).any()
        for index, own in case.outlines.items()
        for outline in own
    )
