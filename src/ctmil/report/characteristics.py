"""Table 1 describes the patients and their scans, by class and by split."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ctmil.cohort import Case, Cohort, output_spans, words
from ctmil.cohort.cases import class_members
from ctmil.config.inputs import Target
from ctmil.evaluation.covariates import categories
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.subgroups import BLANK, Characteristic, divide, measurements
from ctmil.report.tables import INDENT, Table
from ctmil.scans import ScanSummary

type Groups = Mapping[str, Sequence[Case]]
"""These are the table's columns."""

_MOST_COLUMNS = 10
_MOST_TARGETS = 12
_NOTE = "IQR is the interquartile range, and SD the standard deviation."
_SEVERAL_SCANS = (
    "Percentages are of the column's patients, or of its scans where a row says so. A patient "
    "with scans in several columns counts in each."
)
_ACQUISITION: dict[str, Callable[[ScanSummary], float | None]] = {
    "Slices per scan": lambda scan: scan.shape[0],
    "Slice thickness (mm)": lambda scan: scan.acquisition.thickness_mm,
    "Slice spacing (mm)": lambda scan: scan.slice_gap_mm,
    "Pixel spacing (mm)": lambda scan: scan.pixel_spacing_mm and sum(scan.pixel_spacing_mm) / 2,
    "Tube voltage (kVp)": lambda scan: scan.acquisition.kvp,
    "Tube current (mA)": lambda scan: scan.acquisition.tube_current_ma,
}


def characteristics_tables(
    cohort: Cohort, described: Sequence[Characteristic], test_fold: int | None
) -> list[Table]:
    """Gives Table 1 and, for cross-validation, the same by fold."""
    target, cases = cohort.targets[0], cohort.cases
    splits = splits_of(cohort, test_fold)
    groups: dict[str, Sequence[Case]] = {"All": cases} if len(splits) == 1 else {}
    for split, members in splits.items():
        classes = by_class(target, members)
        if len(splits) > 1:
            groups[f"{split}: all"] = members
        if len(classes) * len(splits) < _MOST_COLUMNS:
            groups |= {f"{split}: {k.lower()}" if split else k: v for k, v in classes.items()}
    labels = _labels(cohort)
    by_split = " and split" * (len(splits) > 1)
    caption = f"Characteristics of the patients and scans, by {target.name}{by_split}"
    shown = labels[1:] if len(groups) > len(splits) else labels
    tables = [_table(caption, groups, [*shown, *described], cohort)]
    if test_fold is None and 1 < len(cohort.fold_names) <= _MOST_COLUMNS:
        folds = {
            f"Fold {name}": [case for case in cases if case.fold == fold]
            for fold, name in cohort.fold_names.items()
        }
        caption = "Characteristics of the patients and scans, by fold"
        tables.append(_table(caption, folds, [*labels, *described], cohort))
    return tables


def splits_of(cohort: Cohort, test_fold: int | None) -> Groups:
    if test_fold is None:
        return {"": cohort.cases}
    return {
        name: [case for case in cohort.cases if (case.fold == test_fold) == tested]
        for name, tested in (("Development", False), ("Test", True))
    }


def by_class(target: Target, cases: Sequence[Case]) -> Groups:
    """Divides the cases by the cohort's first target."""
    names = [class_of(target, case.labels[: len(target.outputs)]) or "Unknown" for case in cases]
    order = dict.fromkeys([*class_names(target), *names])
    return {one: [c for c, name in zip(cases, names, strict=True) if name == one] for one in order}


def class_names(target: Target) -> Sequence[str]:
    return ("Negative", "Positive") if words.is_yes_no(target.classes) else target.classes


def class_of(target: Target, labels: np.ndarray) -> str:
    member = class_members(labels)
    return class_names(target)[int(member.argmax())] if member.any() else ""


def _labels(cohort: Cohort) -> list[Characteristic]:
    return [
        Characteristic(
            target.name, {c.name: class_of(target, c.labels[span]) for c in cohort.cases}
        )
        for target, span in output_spans(cohort.targets[:_MOST_TARGETS])
    ]


def _table(
    caption: str, groups: Groups, described: Sequence[Characteristic], cohort: Cohort
) -> Table:
    rows = [
        ["Patients, n", *(f"{len({c.patient for c in own}):,}" for own in groups.values())],
        ["Scans, n", *(f"{len(own):,}" for own in groups.values())],
    ]
    for one in described:
        rows += _describe(one, groups, cohort.cases)
    for name, of in _ACQUISITION.items():
        values = [np.array([of(case.summary) for case in own], float) for own in groups.values()]
        if not np.isnan(np.concatenate(values)).all():
            rows.append([f"{name}, median (IQR)", *map(_median, values)])
    makers = {case.name: case.summary.acquisition.maker or "" for case in cohort.cases}
    if any(makers.values()):
        rows += _describe(Characteristic("Manufacturer", makers), groups, cohort.cases)
    several = len({case.patient for case in cohort.cases}) < len(cohort.cases)
    note = " ".join(filter(None, [_NOTE, _SEVERAL_SCANS * several, cohort.patient_caveat]))
    return Table(caption, ["Characteristic", *groups], rows, note)


def _describe(one: Characteristic, groups: Groups, cases: Sequence[Case]) -> list[list[str]]:
    """Counts patients, unless the value differs between one patient's scans."""
    scans, cells = [case.name for case in cases], [one.cells[case.name] for case in cases]
    said = {(case.patient, words.word(cell)) for case, cell in zip(cases, cells, strict=True)}
    by_scan = len(said) > len({case.patient for case in cases})
    members = [
        list({case.name if by_scan else case.patient: case.name for case in own}.values())
        for own in groups.values()
    ]
    name, rows = one.name + " (by scan)" * by_scan, []
    if (numbers := measurements(one.name, cells, one.cuts)) is not None:
        value = dict(zip(scans, numbers, strict=True))
        values = [np.array([value[scan] for scan in own]) for own in members]
        rows.append([f"{name}, median (IQR)", *map(_median, values)])
        rows.append([f"{INDENT}Mean ± SD", *map(_mean, values)])
        levels = divide(one.name, cells, one.cuts)
        levels = {k: v for k, v in levels.items() if one.cuts or k == BLANK}
    else:
        rows.append([f"{name}, n (%)", *[""] * len(groups)])
        levels = divide(one.name, categories(cells))
    level_of = {scans[index]: level for level, indices in levels.items() for index in indices}
    counts = [Counter(level_of.get(scan) for scan in own) for own in members]
    for level in sorted(levels, key=BLANK.__eq__):
        shares = [_share(count[level], count.total()) for count in counts]
        rows.append([INDENT + ("Missing" if level == BLANK else level), *shares])
    return rows


def _share(count: int, total: int) -> str:
    return f"{count:,} ({count / total:.0%})" if total else "–"


def _median(values: Floats) -> str:
    if np.isnan(values).all():
        return "–"
    low, middle, high = map(_rounded, np.nanquantile(values, [0.25, 0.5, 0.75]))
    return f"{middle} ({low} to {high})"


def _mean(values: Floats) -> str:
    known = values[~np.isnan(values)]
    return f"{_rounded(known.mean())} ± {_rounded(known.std(ddof=1))}" if len(known) > 1 else "–"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"
