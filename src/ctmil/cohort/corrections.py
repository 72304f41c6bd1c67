"""The tables that `ctmil view` writes count what was changed after a model had been seen."""

from collections.abc import Mapping
from dataclasses import replace

from ctmil.cohort import words
from ctmil.cohort.table import TextTable
from ctmil.wording import counted

COLUMNS = ("changed_labels", "changed_slice_labels", "changed_boxes")

type Corrections = Mapping[str, tuple[int, ...]]
"""Each scan that was changed has one count for each of `COLUMNS`."""


def take_corrections(text: TextTable) -> tuple[TextTable, Corrections]:
    """Takes the counts out of the table, where they could pass for labels.

    They are read from every row, because a scan whose label was removed is in no cohort.
    """
    found = [text.find(name) for name in COLUMNS]
    if not any(found):
        return text, {}
    scans = text.cells[text.find("scan") or next(iter(text.cells))]
    columns = [text.cells[name] if name else [""] * len(text) for name in found]
    counts = {
        scan: tuple(words.integer(cell) or 0 for cell in cells)
        for scan, *cells in zip(scans, *columns, strict=True)
        if any(cells)
    }
    others = {name: cells for name, cells in text.cells.items() if name not in found}
    return replace(text, cells=others), counts


def corrections_caution(corrections: Corrections) -> list[str]:
    """Words the caution for the report, if there is one."""
    if not any(map(any, corrections.values())):
        return []
    labels, slices, boxes = map(sum, zip(*corrections.values(), strict=True))
    parts = [counted(labels, "scan label"), counted(slices, "slice label")]
    parts = [*parts, f"{boxes:,} box{'es' * (boxes != 1)}"]
    *others, last = [part for part, n in zip(parts, (labels, slices, boxes), strict=True) if n]
    listed = f"{', '.join(others)} and {last}" if others else last
    return [
        f"{listed} {'was' if labels + slices + boxes == 1 else 'were'} changed after the model "
        "was seen. Changes that follow a model flatter its figures, so confirm these on scans "
        "that were labelled without it."
    ]
