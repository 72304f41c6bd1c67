"""Which slice a table or a file name means by a UID or a number."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ctmil.cohort import names, words
from ctmil.config.inputs import SliceNumbers
from ctmil.errors import InputError
from ctmil.scans import ScanSummary
from ctmil.wording import listing

type Places = dict[str, dict[str, int]]
"""For each scan, the index in `Scan.pixels` of each cell that names one of its slices."""

_MEANINGS: dict[SliceNumbers, str] = {
    "instance": "instance numbers, as a DICOM viewer shows them",
    "index": "positions counted from 0 at the feet",
    "file": "the numbers in the file names",
}
_FILE_NAME = re.compile(r"(?:.*[/\\])?[^\W\d]*(?:[-_ ]|\d+[-_])*(\d+)")


def place_slices(
    cells: Mapping[str, Iterable[str]],
    summaries: Mapping[str, ScanSummary],
    numbers: SliceNumbers | None,
    where: object,
) -> Places:
    """Finds the slices that one table or folder names. `cells` and `summaries` are by scan.

    A cell that names no slice is left out. Without `numbers`, the meaning of plain numbers is
    worked out from all the cells together, and an `InputError` says if it stays in doubt.
    """
    distinct = {scan: set(own) for scan, own in cells.items()}
    numbers = numbers or settle_numbers(distinct, summaries, where)
    return {scan: place_cells(own, summaries[scan], numbers) for scan, own in distinct.items()}


def place_cells(
    cells: Iterable[str], summary: ScanSummary, numbers: SliceNumbers | None
) -> dict[str, int]:
    """Finds slices in one scan. None stands for the numbers that ctmil's results use."""
    uids = summary.sop_instance_uids or ()
    frames = Counter(uids)
    by_uid = {uid: index for index, uid in enumerate(uids) if uid and frames[uid] == 1}
    by_number, by_file = _indices(summary, numbers), _indices(summary, "file")

    def place(cell: str) -> int | None:
        stem = names.without_extension(cell)
        if stem in by_uid:
            return by_uid[stem]
        if (number := words.integer(cell)) is not None:
            return by_number.get(number)
        file = _FILE_NAME.fullmatch(stem) if stem != cell else None
        return by_file.get(int(file[1])) if file else None

    return {cell: index for cell in cells if (index := place(cell)) is not None}


def settle_numbers(
    cells: Mapping[str, Iterable[str]], summaries: Mapping[str, ScanSummary], where: object
) -> SliceNumbers | None:
    """Works out what the plain numbers among the cells are, or refuses to guess.

    Scans that are not DICOM have only one numbering, for which the answer is None.
    """
    named = {
        scan: found for scan, own in cells.items() if (found := _numbers(own, summaries[scan]))
    }
    # People also write 0 for "no slice", so a 0 on its own proves nothing.
    telling = {scan: found for scan, found in named.items() if found != {0}}
    from_zero = any(0 in found for found in telling.values())
    if not any(_has_dicom_numbers(summaries[scan]) for scan in named):
        if not from_zero and not _any_lacking(cells, summaries):
            _refuse_counting_from_one(named, summaries, where)
        return None

    def placed(numbers: SliceNumbers) -> dict[str, list[int | None]]:
        return {
            scan: list(map(_indices(summaries[scan], numbers).get, sorted(found)))
            for scan, found in (telling or named).items()
        }

    readings = {numbers: placed(numbers) for numbers in _MEANINGS}
    misses = {
        numbers: sum(None in indices for indices in places.values())
        for numbers, places in readings.items()
    }
    likely = [numbers for numbers in _MEANINGS if misses[numbers] == min(misses.values())]
    if not from_zero and telling:
        # A few scans with odd instance numbers must not turn a viewer's numbers into others.
        if "instance" not in likely and 2 * misses["instance"] <= len(telling):
            likely.insert(0, "instance")
        elif likely == ["index"]:
            raise InputError(
                f"{where}: the slice numbers are not the scans' instance numbers, and slice 0 is "
                "never named, so they may count from 0 or from 1. If they count from 0 at the "
                "feet, pass --slice-numbers index. Otherwise name the slices by instance number."
            )
    if differing := [numbers for numbers in likely if readings[numbers] != readings[likely[0]]]:
        raise _ambiguous([likely[0], *differing], where)
    return likely[0]


def implied_numbers(column: str) -> SliceNumbers | None:
    """Reads the meaning of the numbers from a column name such as `InstanceNumber`."""
    name = words.folded(column)
    return "instance" if "instance" in name else "file" if name.startswith("file") else None


def no_such_slice(
    scan: str, cells: Iterable[str], summary: ScanSummary, numbers: SliceNumbers | None
) -> str:
    """Says why the cells name no slice of the scan. It never repeats a UID."""
    wanted = sorted(_numbers(cells, summary))
    if not wanted:
        return (
            f"scan {scan!r} has no such slice. Name a slice by its number, or by the SOP instance "
            "UID of a file in the series that is read."
        )
    if not (own := _indices(summary, numbers)):
        return (
            f"scan {scan!r} has no {numbers} numbers that tell its slices apart. Count its slices "
            "from 0 at the feet, and pass --slice-numbers index."
        )
    remedy = "Correct the rows, or restore the missing files."
    if _has_dicom_numbers(summary):
        remedy = (
            f"They were read as {_MEANINGS[numbers or 'index']}. Correct the rows, or choose "
            "another meaning with --slice-numbers instance|index|file."
        )
    elif min(own) == 0 and wanted == [len(own)]:
        remedy = "If the table counts from 1, subtract 1; slices run from feet to head."
    elif min(own) == 1 and wanted == [0]:
        remedy = "If the table counts from 0, pass --slice-numbers index."
    return (
        f"scan {scan!r} has no slice {listing(wanted, 8)}: its {len(own)} slices are numbered "
        f"{min(own)} to {max(own)}. {remedy}"
    )


def _indices(summary: ScanSummary, numbers: SliceNumbers | None) -> dict[int, int]:
    """Maps each of the scan's numbers of this kind to an index in `Scan.pixels`."""
    own: Sequence[int] | None = summary.slice_numbers
    if numbers == "index":
        own = range(summary.shape[0])
    elif numbers == "instance":
        own = summary.instance_numbers
    elif numbers == "file" and (summary.sop_instance_uids or summary.file_numbers):
        own = summary.file_numbers
    return {number: index for index, number in enumerate(own or ())}


def _has_dicom_numbers(summary: ScanSummary) -> bool:
    return bool(summary.instance_numbers or summary.file_numbers)


def _numbers(cells: Iterable[str], summary: ScanSummary) -> set[int]:
    plain = set(cells).difference(summary.sop_instance_uids or ())
    return {number for cell in plain if (number := words.integer(cell)) is not None}


def _any_lacking(cells: Mapping[str, Iterable[str]], summaries: Mapping[str, ScanSummary]) -> bool:
    return any(set(own) - set(place_cells(own, summaries[s], None)) for s, own in cells.items())


def _refuse_counting_from_one(
    named: Mapping[str, set[int]], summaries: Mapping[str, ScanSummary], where: object
) -> None:
    """A table that counts from 1 and never reaches a last slice would be off by one unnoticed."""
    from_zero = [scan for scan in named if min(summaries[scan].slice_numbers) == 0]
    if 2 * sum(1 in named[scan] for scan in from_zero) > len(named):
        raise InputError(
            f"{where}: slice 1 is named in most scans, but never slice 0, and these scans count "
            "their slices from 0. If the table counts from 1, subtract 1. If it counts from 0 at "
            "the feet, pass --slice-numbers index."
        )


def _ambiguous(likely: Sequence[SliceNumbers], where: object) -> InputError:
    return InputError(
        f"{where}: the slice numbers could be {', or '.join(_MEANINGS[one] for one in likely)}. "
        "These are different slices. Say which is meant with "
        f"{' or '.join(f'--slice-numbers {one}' for one in likely)}."
    )
