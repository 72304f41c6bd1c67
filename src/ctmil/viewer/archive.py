"""`viewer.zip` holds what `view` needs of a run: an index, and a record for each scored scan.

It holds no pixel, and no identifier from a header.
"""

import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from ctmil.cohort.cases import class_members, output_spans
from ctmil.config.inputs import Reading, Target
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.viewer import Record
from ctmil.runtime.files import atomic
from ctmil.scans.limits import refusing

ARCHIVE = "viewer.zip"
_INDEX = "index.json"
_UNKNOWN_CLASS = ord("0") - 1

type Box = tuple[int, int, int, int, int]
"""A box is the slice's index, and then its top, left, bottom and right pixels."""


class Given(BaseModel):
    """The run had these labels for one target of one scan. A class is given by its position."""

    model_config = ConfigDict(frozen=True)

    label: int | None = None
    slices: str = ""
    """One character for each slice keeps an index of a million slices quick to read."""
    boxes: tuple[Box, ...] = ()

    @property
    def slice_classes(self) -> dict[int, int]:
        known = (pair for pair in enumerate(map(ord, self.slices)) if pair[1] != _UNKNOWN_CLASS)
        return {index: code - _UNKNOWN_CLASS - 1 for index, code in known}


class Entry(BaseModel):
    """An entry is one scan of the run."""

    name: str
    content_hash: str | None = None
    route: tuple[str, ...] | None = None
    """It leads from the folder of scans to this one: see `locating.route_to`."""
    columns: dict[str, str] = {}
    """The corrected tables repeat these cells, such as the patient and the fold."""
    given: tuple[Given, ...]
    """There is one for each target."""
    outlined: bool = False
    probabilities: tuple[float, ...] = ()
    """There is one for each output, unless the scan served only for training."""
    predicted: tuple[bool, ...] = ()
    slice_numbers: tuple[int, ...] = ()
    """They are given only for a scan that `slices.csv` lacks."""


class Index(BaseModel):
    format: Literal[1] = 1
    root: str | None = None
    """The scans were in this folder."""
    reading: Reading
    recipe: Recipe
    targets: tuple[Target, ...]
    """Each `column` is the heading under which the corrected tables hold the target."""
    palette: list[list[int]]
    corrections: dict[str, tuple[int, ...]] = {}
    """The run's own table counted these changes already."""
    by_patient: bool = False
    """A label is a patient's, and holds for all their scans together."""
    entries: list[Entry]

    @property
    def outputs(self) -> list[str]:
        return [output for target in self.targets for output in target.outputs]


def given_labels(
    targets: Iterable[Target],
    labels: NDArray[np.float32],
    slice_labels: NDArray[np.float32] | None,
    boxes: Mapping[int, Iterable[Box]],
) -> tuple[Given, ...]:
    """Takes labels as a `Case` has them, and the boxes by the position of their output."""

    def classes(values: NDArray[np.float32]) -> list[int]:
        member = class_members(np.atleast_2d(values))
        return list(np.where(member.any(axis=1), member.argmax(axis=1), -1).tolist())

    found = []
    for _, span in output_spans(list(targets)):
        (label,) = classes(labels[span]) if len(labels) else (-1,)
        slices = [] if slice_labels is None else classes(slice_labels[:, span])
        text = "".join(chr(_UNKNOWN_CLASS + 1 + one) for one in slices).rstrip(chr(_UNKNOWN_CLASS))
        own = {box for output in range(span.start, span.stop) for box in boxes.get(output, ())}
        found.append(Given(label=None if label < 0 else label, slices=text, boxes=sorted(own)))
    return tuple(found)


def write_archive(folder: Path, index: Index, records: Iterable[tuple[int, Record]]) -> None:
    """`records` come with the position of their entry."""
    with atomic(folder / ARCHIVE) as partial, zipfile.ZipFile(partial, "w") as archive:

        def add(name: str, text: str) -> None:
            # A member without a date lets equal runs give equal files.
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)

        add(_INDEX, json.dumps(index.model_dump(mode="json")))
        for number, record in records:
            add(f"{number}.json", json.dumps(record, separators=(",", ":")))


class Archive:
    def __init__(self, folder: Path) -> None:
        self._path = folder / ARCHIVE
        self.index = Index.model_validate(self._read(_INDEX))

    def record(self, number: int) -> Record:
        return self._read(f"{number}.json")

    def _read(self, name: str) -> Record:
        with (
            refusing(self._path, "it is damaged"),
            zipfile.ZipFile(self._path) as archive,
        ):
            return dict(json.loads(archive.read(name)))
