"""The corrected labels are laid out as tables that `train` takes."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ctmil.cohort import words
from ctmil.cohort.corrections import COLUMNS
from ctmil.cohort.formulas import escaped
from ctmil.config.inputs import Table, Target
from ctmil.config.loading import changed, load_settings, to_toml
from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.viewer.annotations import Annotation
from ctmil.viewer.archive import Entry
from ctmil.viewer.run import Run

LABELS, SLICES, BOXES = "labels.csv", "slices.csv", "boxes.csv"
PATIENTS, CONFIG = "patients.csv", "config.toml"
_KEPT: dict[str, Any] = dict.fromkeys(["seed", "threshold", "reading"], True)
_KEPT |= {"preprocessing": {"windows"}, "validation": {"test_fold"}}


class Tables:
    """It keeps each scan's rows as text, so that a change lays out only that scan again."""

    def __init__(self, run: Run, folder: Path) -> None:
        self._run, self._folder, self._targets = run, folder, run.index.targets
        self._columns = list(run.index.entries[0].columns)
        self._headings = [target.column for target in self._targets]
        # A patient's label goes in a table of its own, where it is not taken for each scan's.
        self._patients: dict[str, list[str]] = {}
        self._patient_cells = _distinct(one.columns.get("patient", "") for one in run.index.entries)
        self._of_scans = [] if run.index.by_patient else self._headings
        self._classes = [_class_cells(target) for target in self._targets]
        self._rows: dict[str, tuple[str, str, str]] = {}
        self._plain_numbers: dict[str, bool] = {}
        # A scan whose label was removed in an earlier round is in no run, but it still counts.
        names = {entry.name for entry in run.index.entries}
        for name, counts in run.index.corrections.items():
            if name not in names:
                blanks = [""] * (len(self._of_scans) + len(self._columns))
                self._add(name, [*blanks, *counts], [], [])

    def update(
        self, entry: Entry, annotations: Sequence[Annotation], counts: Sequence[int]
    ) -> None:
        earlier = self._run.index.corrections.get(entry.name, (0, 0, 0))
        totals = [now + before or "" for now, before in zip(counts, earlier, strict=True)]
        columns = dict(entry.columns)
        if "patient" in columns:
            columns["patient"] = self._patient_cells[columns["patient"]]
        others = [columns[name] for name in self._columns]
        marked = sorted({index for own in annotations for index in own.slices})
        needed = marked or any(own.boxes for own in annotations)
        cells = self._run.slice_cells(entry) if needed else []
        self._plain_numbers[entry.name] = all(
            "." in cell or cell == str(index) for index, cell in enumerate(cells)
        )
        slices = [
            [cells[index], *self._cells(own.slices.get(index) for own in annotations), *others]
            + [""] * len(COLUMNS)
            for index in marked
        ]
        boxes = [
            [cells[index], _output(target, own.label), *edges]
            for target, own in zip(self._targets, annotations, strict=True)
            for index, *edges in own.boxes
        ]
        labels = self._cells(own.label for own in annotations)
        if self._run.index.by_patient:
            self._patients[columns["patient"]], labels = labels, []
        self._add(entry.name, [*labels, *others, *totals], slices, boxes)

    def files(self) -> dict[str, str | None]:
        """Returns each file's content, or None for a table that would add nothing."""
        labels, slices, boxes = ("".join(rows) for rows in zip(*self._rows.values(), strict=True))
        patients = [[patient, *cells] for patient, cells in self._patients.items()]
        headings = [*self._of_scans, *self._columns, *COLUMNS]
        of_boxes = ["scan", "slice", "target", "top", "left", "bottom", "right"]
        has_slices = slices.count("\n") > labels.count("\n")
        return {
            LABELS: _csv([["scan", *headings]]) + labels,
            SLICES: _csv([["scan", "slice", *headings]]) + slices if has_slices else None,
            PATIENTS: _csv([["patient", *self._headings], *patients]) if patients else None,
            BOXES: _csv([of_boxes]) + boxes if boxes else None,
            CONFIG: to_toml(self._settings(bool(boxes))),
        }

    def _add(
        self, name: str, own: list[Any], slices: list[list[Any]], boxes: list[list[Any]]
    ) -> None:
        self._rows[name] = (
            _csv([[name, *own]]),
            _csv([name, *row] for row in [["", *own], *slices]),
            _csv([name, *row] for row in boxes),
        )

    def _cells(self, classes: Iterable[int | None]) -> list[str]:
        pairs = zip(self._classes, classes, strict=True)
        return ["" if one is None else cells[one] for cells, one in pairs]

    def _settings(self, has_boxes: bool) -> Settings:
        """They are the run's, but for how the table is read: these tables have their own form."""
        own = self._run.settings
        pairs = zip(self._targets, self._classes, strict=True)
        table = Table(
            labels=self._headings,
            patient_column="patient" if "patient" in self._columns else None,
            slice_numbers="index" if all(self._plain_numbers.values()) else None,
            positive=[f"{one.column}={cells[1]}" for one, cells in pairs if len(cells) == 2]
            or None,
            unknown=["NA"],
        )
        boxes = str((self._folder / BOXES).absolute()) if has_boxes else None
        outlines = {**dict(own.outlines), "train_boxes": boxes}
        changes = {"task": "separate", "table": dict(table), "outlines": outlines}
        try:
            return changed(own, changes)
        except InputError:
            # The run's method cannot learn from boxes, so the default one takes its place.
            return load_settings(changes=own.model_dump(include=_KEPT) | changes)


def _distinct(patients: Iterable[str]) -> dict[str, str]:
    """Patients who are named after the scans `7` and `007` would be one patient in a table."""
    cells, taken = {}, set()
    for patient in dict.fromkeys(patients):
        cell = patient
        while words.identifier(cell) in taken:
            cell += " other"
        taken.add(words.identifier(cell))
        cells[patient] = cell
    return cells


def _class_cells(target: Target) -> Sequence[str]:
    """Two classes keep their names only where those say which is the finding."""
    named = not words.is_yes_no(target.classes) and words.background(target.classes) == 0
    return target.classes if named or len(target.classes) > 2 else ("0", "1")


def _output(target: Target, label: int | None) -> str:
    if len(target.classes) == 2 or label is None:
        return target.column
    return f"{target.column}={target.classes[label]}"


def _csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerows(
        [escaped(str(c)) for c in row] for row in rows
    )
    return text.getvalue()
