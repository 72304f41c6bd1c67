"""The flow diagram follows the scans from those that were found to those that were scored."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from ctmil.cohort import Case, Cohort
from ctmil.cohort.cases import Absence
from ctmil.report.characteristics import by_class, splits_of
from ctmil.report.figures import Chart, shortened
from ctmil.report.rendering import render
from ctmil.wording import counted

# Lengths are in points, so that the diagram is 127 mm wide and its text is 9 pt.
_WIDTH, _BOX, _LINE, _PADDING, _GAP = 360, 172, 12, 7, 18
_LINE_CHARACTERS = 35
_MOST_CLASSES = 8
_REASONS = {
    Absence.NO_ROW: "not in the table",
    Absence.NO_LABEL: "without a label",
    Absence.NO_SCAN: "listed, but not found",
}


@dataclass(frozen=True)
class _Box:
    left: float
    top: float
    lines: Sequence[str]
    """The first is the heading."""

    @property
    def height(self) -> float:
        return len(self.lines) * _LINE + 2 * _PADDING

    @property
    def bottom(self) -> float:
        return self.top + self.height


def exclusion_counts(cohort: Cohort) -> list[str]:
    reasons = Counter(_REASONS.get(one.reason, "unreadable") for one in cohort.exclusions)
    return [f"{count:,} {reason}" for reason, count in reasons.most_common()]


def draw_flow(cohort: Cohort, test_fold: int | None) -> Chart:
    left, right, middle = 1, _WIDTH - _BOX - 1, 1 + _BOX / 2
    considered = len(cohort.cases) + len(cohort.exclusions)
    found = _box(left, 1, "Considered", counted(considered, "scan"))
    reasons = exclusion_counts(cohort) or ["none"]
    excluded = _box(right, found.bottom + _GAP / 2, "Excluded", *reasons)
    included = _box(left, excluded.bottom + _GAP / 2, "Included", *_counts(cohort, cohort.cases))
    arrows = [
        f"M{middle} {found.bottom}V{included.top}",
        f"M{middle} {excluded.top + excluded.height / 2}H{right}",
    ]
    top, ends = included.bottom + 1.5 * _GAP, []
    if test_fold is not None:
        splits = zip((left, right), splits_of(cohort, test_fold).items(), strict=True)
        ends = [_box(at, top, f"{name} set", *_counts(cohort, own)) for at, (name, own) in splits]
    elif cohort.fold_names:
        heading = f"{len(cohort.fold_names)}-fold cross-validation"
        ends = [
            _box(left, top, heading, "Each was scored once, by a model fitted on the other folds")
        ]
    else:
        ends = [_box(left, top, "Test set", "All were scored by the saved model")]
    fork = included.bottom + _GAP / 2
    arrows += [f"M{middle} {included.bottom}V{fork}H{end.left + _BOX / 2}V{top}" for end in ends]
    values = {
        "boxes": [found, excluded, included, *ends],
        "arrows": arrows,
        "width": _WIDTH,
        "height": max(end.bottom for end in ends) + 1,
        "box_width": _BOX,
        "line": _LINE,
        "padding": _PADDING,
    }
    return Chart("flow", "flow", "Flow of patients and scans", render("flow.svg", values).encode())


def _box(left: float, top: float, *lines: str) -> _Box:
    return _Box(left, top, [part for one in lines for part in textwrap.wrap(one, _LINE_CHARACTERS)])


def _counts(cohort: Cohort, cases: Sequence[Case]) -> list[str]:
    def patients(own: Sequence[Case]) -> str:
        return counted(len({case.patient for case in own}), "patient")

    target, whose = cohort.targets[0], f" of {patients(cases)}" * cohort.patients_identified
    classes = [
        f"{shortened(name)}: {patients(own) if cohort.by_patient else counted(len(own), 'scan')}"
        for name, own in by_class(target, cases).items()
    ]
    by_target = [f"By {shortened(target.name)}:", *classes] * (len(classes) <= _MOST_CLASSES)
    return [counted(len(cases), "scan") + whose, *by_target]
