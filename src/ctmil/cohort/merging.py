"""One scan's rows, merged into its labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import names, words
from ctmil.cohort.cases import class_members, output_spans
from ctmil.cohort.labels import Labels
from ctmil.config.inputs import Target
from ctmil.scans import ScanSummary
from ctmil.wording import listing, on_lines

Values = NDArray[np.float32]
_WHOLE_SCAN, _LACKING = -1, -2


@dataclass(frozen=True, eq=False)
class Merged:
    labels: Values
    slice_labels: Values | None
    columns: Mapping[str, str]
    faults: tuple[str, ...]
    """Each is a fatal problem's message."""


def merge_rows(name: str, summary: ScanSummary, labels: Labels, rows: Sequence[int]) -> Merged:
    places = _places(summary, labels, rows)
    lines = np.array([labels.lines[row] for row in rows])
    values = labels.values[list(rows)]
    faults = []
    if lacking := labels.labelled(np.asarray(rows)[places == _LACKING].tolist()):
        faults.append(_lacking(name, summary, labels, lacking))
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
            hint = "" if labels.per_slice else " If each row is a slice, pass --slice-column."
            faults.append(
                f"{labels.path}, {on_lines(lines[clashing[places]])}: conflicting "
                f"{target.column!r} labels for scan {name!r}. Keep the right ones.{hint}"
            )
            highest[clashing, span] = of_scan[span] = np.nan
        elif np.isnan(of_scan[span]).all():
            of_scan[span] = _implied(target, of_slices[:, span])
        elif _contradicts(target, of_scan[span], of_slices[:, span]):
            faults.append(
                f"{labels.path}, {on_lines(lines[places == _WHOLE_SCAN])}: the {target.column!r} "
                f"label of scan {name!r} conflicts with those of its slices. Correct one of them."
            )
    columns = {
        column: _one_value([cells[row] for row in rows], labels.per_slice)
        for column, cells in labels.columns.items()
    }
    slice_labels = None if np.isnan(of_slices).all() else of_slices
    return Merged(of_scan, slice_labels, columns, tuple(faults))


def _places(summary: ScanSummary, labels: Labels, rows: Sequence[int]) -> NDArray[np.intp]:
    """Each row's index in `Scan.pixels`."""
    by_number = {number: index for index, number in enumerate(summary.slice_numbers)}
    by_uid = defaultdict(list)
    for index, uid in enumerate(summary.sop_instance_uids or ()):
        by_uid[uid].append(index)

    def place(cell: str) -> int:
        if words.is_unknown(cell) and not cell.startswith("#"):  # #REF! once named a slice
            return _WHOLE_SCAN
        cell = names.without_extension(cell)
        if cell in by_uid:  # the frames of a multi-frame file share one UID
            whole = len(by_uid[cell]) == summary.shape[0]
            return by_uid[cell][0] if len(by_uid[cell]) == 1 else _WHOLE_SCAN if whole else _LACKING
        number = words.integer(cell)
        return _LACKING if number is None else by_number.get(number, _LACKING)

    def cell_of(row: int) -> str:
        number = labels.slices[row] if labels.slices is not None else ""
        uid = labels.uids[row] if labels.uids is not None else ""
        uid_suffices = by_uid and len(by_uid.get(uid, ())) <= 1 and not words.is_unknown(uid)
        return uid if uid_suffices or not number else number

    return np.array([place(cell_of(row)) for row in rows], np.intp)


def _lacking(name: str, summary: ScanSummary, labels: Labels, rows: Sequence[int]) -> str:
    start = f"{labels.path}, {on_lines(labels.lines[row] for row in rows)}: scan {name!r} has no"
    own = summary.slice_numbers
    cells = (labels.slices[row] for row in rows) if labels.slices is not None else ()
    named = {words.integer(names.without_extension(cell)) for cell in cells}
    if not (numbers := sorted(number for number in named - set(own) if number is not None)):
        return (
            f"{start} such slice. Name a slice by its number, or by the SOP instance UID of a "
            "file in the series that is read."
        )
    if own[0] == 0 and numbers == [len(own)]:
        remedy = "If the table counts from 1, subtract 1; slices run from feet to head."
    elif min(own) == 1 and numbers == [0]:
        remedy = "If the table counts from 0, use the numbers in the file names."
    else:
        remedy = "Correct the rows, or restore the missing files."
    return (
        f"{start} slice {listing(numbers, 8)}: its {len(own)} slices are numbered "
        f"{min(own)} to {max(own)}. {remedy}"
    )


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
    filled = sorted(set(cells) - {""})
    if len({words.word(cell) for cell in filled}) == 1:
        return filled[0]
    if per_slice and words.is_yes_no(filled):
        return next((cell for cell in filled if words.truth(cell)), filled[0] if filled else "")
    return ""
