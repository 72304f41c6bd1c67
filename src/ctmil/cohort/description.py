"""The cohort by class, where a difference in how the classes were scanned shows at a glance."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median

from ctmil.cohort import words
from ctmil.cohort.cases import Case, Cohort, class_members, output_spans
from ctmil.wording import listing

NOT_KNOWN = "-"


def describe(cohort: Cohort) -> list[dict[str, str]]:
    """A row for all the scans, then one for each class, with the same keys in each.

    Scans are grouped by their scan label. Measures read "median (least to most)".
    """
    rows = [_row("all", cohort.cases)]
    for target, span in output_spans(cohort.targets):
        members = [(case, class_members(case.labels[span])) for case in cohort.cases]
        for index, name in enumerate(target.classes):
            cases = [case for case, member in members if member[index]]
            # In an inverted column, the table's 0 is the target's 1.
            shown = index if words.is_yes_no(target.classes) else name
            rows.append(_row(f"{target.name} = {shown}", cases))
        if unknown := [case for case, member in members if not member.any()]:
            rows.append(_row(f"{target.name} unknown", unknown))
    return rows


def _row(name: str, cases: Sequence[Case]) -> dict[str, str]:
    summaries = [case.summary for case in cases]
    acquisitions = [summary.acquisition for summary in summaries]
    spacings = [summary.pixel_spacing_mm for summary in summaries]
    return {
        "class": name,
        "patients": str(len({case.patient for case in cases})),
        "scans": str(len(cases)),
        "slices": str(sum(summary.shape[0] for summary in summaries)),
        # A NIfTI file records no thickness, only the distance between slices.
        "thickness (mm)": _spread(s.acquisition.thickness_mm or s.slice_gap_mm for s in summaries),
        "spacing (mm)": _spread(sum(spacing) / 2 for spacing in spacings if spacing),
        "maker": _tally(acquisition.maker for acquisition in acquisitions),
        "kernel": _tally(acquisition.kernel for acquisition in acquisitions),
        "tube current (mA)": _spread(acquisition.tube_current_ma for acquisition in acquisitions),
    }


def _spread(values: Iterable[float | None]) -> str:
    if not (known := [value for value in values if value is not None]):
        return NOT_KNOWN
    middle, least, most = (f"{round(pick(known), 2):g}" for pick in (median, min, max))
    return middle if least == most else f"{middle} ({least} to {most})"


def _tally(names: Iterable[str | None]) -> str:
    counts = Counter(name or "unknown" for name in names)
    if set(counts) <= {"unknown"}:
        return NOT_KNOWN
    commonest = sorted(counts, key=lambda name: (-counts[name], name))
    return listing((f"{name} ({counts[name]})" for name in commonest), 3)
