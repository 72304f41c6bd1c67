"""One scan's rows, merged into its labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import names, slices, words
from ctmil.cohort.cases import class_members, output_spans
from ctmil.cohort.labels import Labels
from ctmil.config.inputs import SliceNumbers, Target
from ctmil.scans import ScanSummary
from ctmil.wording import on_lines

type Values = NDArray[np.float32]
_WHOLE_SCAN, _LACKING = -1, -2


@dataclass(frozen=True, eq=False)
class Merged:
    labels: Values
    slice_labels: Values | None
    columns: Mapping[str, str]
    faults: Mapping[str, str]
    """The message of each fatal problem, by its kind."""


def slice_cells(summary: ScanSummary, labels: Labels, rows: Sequence[int]) -> dict[int, str]:
    """Returns the cell that names each row's slice. Rows about the whole scan are left out."""
    frames = Counter(summary.sop_instance_uids or ())
    cells = {}
    for row in rows:
        number = labels.slices[row] if labels.slices is not None else ""
        uid = labels.uids[row] if labels.uids is not None else ""
        # The frames of a multi-frame file share one UID.
        uid_suffices = frames and frames[uid] <= 1 and not words.is_unknown(uid)
        cell = uid if uid_suffices or not number else number
        blank = words.is_unknown(cell) and not cell.startswith("#")  # #REF! once named a slice
        if not (blank or frames[names.without_extension(cell)] == summary.shape[0] > 1):
            cells[row] = cell
    return cells


def merge_rows(
    name: str,
    summary: ScanSummary,
    labels: Labels,
    rows: Sequence[int],
    numbers: SliceNumbers | None,
) -> Merged:
    cells = slice_cells(summary, labels, rows)
    found = slices.place_cells(set(cells.values()), summary, numbers)
    places = np.array(
        [found.get(cells[row], _LACKING) if row in cells else _WHOLE_SCAN for row in rows], np.intp
    )
    lines = np.array([labels.lines[row] for row in rows])
    values = labels.values[list(rows)]
    faults = {}
    if lacking := labels.labelled(np.asarray(rows)[places == _LACKING].tolist()):
        cause = slices.no_such_slice(name, [cells[row] for row in lacking], summary, numbers)
        where = on_lines(labels.lines[row] for row in lacking)
        faults["lacking"] = f"{labels.path}, {where}: {cause}"
    placed = places != _LACKING
    places, lines, values = places[placed], lines[placed], values[placed]

    # One row per slice and, last, one for the whole scan.
    highest = np.full((summary.shape[0] + 1, values.shape[1]), np.nan, np.float32)
    lowest = highest.copy()
    np.fmax.at(highest, places, values)
    np.fmin.at(lowest, places, values)
    of_slices, of_scan = highest[:-1], highest[-1].copy()

    for target, span in output_spans(labels.targets):
        clashing = np.asarray((lowest[:, span] < highest[:, span]).any(axis=1))
        if clashing.any():
            faults.setdefault(
                "conflict",
                f"{labels.path}, {on_lines(lines[clashing[places]])}: conflicting "
                f"{target.column!r} labels for scan {name!r}. {_conflict_remedy(labels, rows)}",
            )
            highest[clashing, span] = of_scan[span] = np.nan
        elif np.isnan(of_scan[span]).all():
            of_scan[span] = _implied(target, of_slices[:, span])
        elif _contradicts(target, of_scan[span], of_slices[:, span]):
            faults.setdefault(
                "contradiction",
                f"{labels.path}, {on_lines(lines[places == _WHOLE_SCAN])}: the {target.column!r} "
                f"label of scan {name!r} conflicts with those of its slices. Correct one of them.",
            )
    columns = {
        column: _one_value([cells[row] for row in rows], labels.per_slice)
        for column, cells in labels.columns.items()
    }
    slice_labels = None if np.isnan(of_slices).all() else of_slices
    return Merged(of_scan, slice_labels, columns, faults)


def _conflict_remedy(labels: Labels, rows: Sequence[int]) -> str:
    if labels.per_slice:
        return "Keep the right ones."
    counting = [
        column
        for column, cells in labels.columns.items()
        if len({words.integer(cells[row]) for row in rows} - {None}) == len(rows)
    ]
    option = f"--slice-column {counting[0]!r}" if counting else "--slice-column"
    return f"If each row is a slice, pass {option}. Otherwise keep the right ones."


def _no_finding(target: Target) -> int | None:
    return 0 if len(target.classes) == 2 else words.background(target.classes)


def _implied(target: Target, of_slices: Values) -> Values:
    """A scan has the one finding that its slices show, and none only if all are known clear."""
    member = class_members(of_slices)
    clear = _no_finding(target)
    shown = [index for index in np.flatnonzero(member.any(axis=0)) if index != clear]
    one_hot = np.full(len(target.classes), np.nan, np.float32)
    if len(shown) == 1:
        one_hot = np.eye(len(one_hot), dtype=np.float32)[shown[0]]
    elif clear is not None and member[:, clear].all():
        one_hot = np.eye(len(one_hot), dtype=np.float32)[clear]
    return one_hot[-len(target.outputs) :]


def _contradicts(target: Target, of_scan: Values, of_slices: Values) -> bool:
    member, stated = class_members(of_slices), int(class_members(of_scan).argmax())
    if stated == _no_finding(target):
        return bool(np.delete(member, stated, axis=1).any())
    return bool(member.any(axis=1).all() and not member[:, stated].any())


def _one_value(cells: Sequence[str], per_slice: bool) -> str:
    filled = sorted(cell for cell in set(cells) if cell == "-" or not words.is_unknown(cell))
    if len({words.word(cell) for cell in filled}) == 1:
        return filled[0]
    if per_slice and words.is_yes_no(filled):
        return next((cell for cell in filled if words.truth(cell)), filled[0] if filled else "")
    return ""
