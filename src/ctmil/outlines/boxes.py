"""Boxes, from a table or from Pascal VOC files such as Lung-PET-CT-Dx has."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ctmil.cohort import read_table, words
from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.outlines.naming import Naming
from ctmil.outlines.outline import Outlines
from ctmil.scans.limits import refusing
from ctmil.scans.outline import Outline
from ctmil.wording import counted, quoted

_EDGES = ("top", "left", "bottom", "right")
_VOC_EDGES = ("ymin", "xmin", "ymax", "xmax")


def read_box_table(path: Path, naming: Naming, encoding: str | None, into: Outlines) -> None:
    table = read_table(path, expected=["scan", "slice", *_EDGES], encoding=encoding)
    findings = table["target"] if table.find("target") else [""] * len(table)
    columns = (table[name] for name in ("scan", "slice", *_EDGES))
    rows = [
        (f"{path}, line {line}", finding, scan, number, edges)
        for line, finding, scan, number, *edges in zip(table.lines, findings, *columns, strict=True)
        if not all(map(words.is_unknown, edges))
    ]
    owners = naming.scans(row[2] for row in rows)
    strays = [row[2] for row in rows if row[2] not in owners]
    into.remarks += naming.remark_on_strays(path, strays, bool(owners))
    rows = [row for row in rows if row[2] in owners]
    if others := {row[1] for row in rows if row[1] and not naming.output(row[1])}:
        rows = [row for row in rows if row[1] not in others]
        text = f"the column 'target' names {quoted(sorted(others), 5)}, and the findings are "
        text += f"{quoted(naming.outputs, 8)}."
        if not rows:
            raise InputError(f"{path}: {text} Use these names, or remove the column.")
        into.remarks.append(f"{path.name}: {text} Those boxes are left out.")
    named = [(owners[scan], number, where) for where, _, scan, number, _ in rows]
    for row, index in zip(rows, naming.slice_indices(named, path), strict=True):
        where, finding, scan, _, edges = row
        shape = owners[scan].summary.shape[1:]
        into.add(owners[scan], index, _box(edges, shape, naming.output(finding), where))


def read_voc_boxes(source: Path, naming: Naming, reading: Reading, into: Outlines) -> None:
    """Each file is named after the SOP instance UID of its slice."""
    paths = sorted(source.rglob("[!.]*.[xX][mM][lL]")) if source.is_dir() else [source]
    by_case = defaultdict(list)
    for path in paths:
        if place := naming.slices_by_uid.get(path.stem):
            by_case[place[0]].append((place[1], path))
    if not by_case:
        raise InputError(
            f"{source}: no XML file is named after the SOP instance UID of a slice that was read. "
            "Give the annotations of these DICOM series, or a table of boxes."
        )
    if strays := len(paths) - sum(map(len, by_case.values())):
        into.remarks.append(
            f"{source.name}: left out {counted(strays, 'XML file')} for slices that are in none of "
            "the series that were read."
        )
    for case, files in by_case.items():
        geometry = case.read(reading).geometry
        assert geometry is not None
        for index, path in files:
            with refusing(path.parent, "an XML file is damaged"):
                objects = ElementTree.parse(path).findall("object")
            for one in objects:
                # The corners are in the file's own pixels, which the reader may have turned.
                mask = np.zeros((1, *case.summary.shape[1:]), bool)
                stored = geometry.layout.to_stored(mask)[0]
                edges = [one.findtext(f"bndbox/{edge}", "").strip() for edge in _VOC_EDGES]
                where = f"{path.parent}, slice {case.summary.slice_numbers[index]}"
                _box(edges, stored.shape, None, where).paint(stored)
                output = naming.output(one.findtext("name", ""))
                into.add(case, index, Outline.of(mask[0], output).as_box())


def _box(cells: Sequence[str], shape: Sequence[int], output: str | None, where: str) -> Outline:
    rows, columns = shape
    edges = [number for cell in cells if (number := words.number(cell)) is not None]
    # A box that ends within the first pixel is in fractions of the image.
    if len(edges) == len(cells) and max(edges) > 1:
        top, left, bottom, right = map(round, edges)
        # An edge one past the image is how many tools write a box that reaches its border.
        if 0 <= top <= bottom <= rows and 0 <= left <= right <= columns:
            top, left = min(top, rows - 1), min(left, columns - 1)
            height, width = min(bottom + 1, rows) - top, min(right + 1, columns) - left
            return Outline(top, left, height, width, None, output)
    raise InputError(
        f"{where}: {quoted(cells)} is not a box within the scan's {rows}×{columns} pixels. "
        "Give top, left, bottom and right as pixel indices, counted from 0."
    )
