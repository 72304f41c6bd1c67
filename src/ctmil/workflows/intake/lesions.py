"""Masks and boxes that say where lesions lie. They score the maps, and teach no model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ctmil.cohort import Case, match_names, read_table, words
from ctmil.cohort.names import is_uid, without_extension
from ctmil.errors import InputError
from ctmil.scans.geometry import RAS_TO_LPS, Layout
from ctmil.scans.limits import refusing
from ctmil.wording import counted, quoted

Mask = NDArray[np.bool_]

_EDGES = ("top", "left", "bottom", "right")
_PICTURES = (".png", ".bmp", ".tif", ".tiff")
_VOLUMES = (".nii", ".nii.gz")
_MASK_SUFFIX = re.compile(r"[_-](mask|seg|segmentation|label)$", re.IGNORECASE)


@dataclass(frozen=True)
class Outline:
    """The lesion pixels of one slice, packed so that a cohort's outlines stay small."""

    top: int
    left: int
    height: int
    width: int
    bits: bytes | None
    """None for a box."""

    @classmethod
    def of(cls, mask: Mask) -> "Outline":
        rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
        part = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        height, width = part.shape
        return cls(int(rows[0]), int(columns[0]), height, width, np.packbits(part).tobytes())

    def paint(self, mask: Mask) -> None:
        part = mask[self.top : self.top + self.height, self.left : self.left + self.width]
        if self.bits is None:
            part[:] = True
        else:
            bits = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=part.size)
            part |= bits.reshape(part.shape) == 1


class Lesions:
    """By scan name and index in `Scan.pixels`. A slice without an outline is not thereby clear."""

    def __init__(self, cases: Sequence[Case], masks: Path | None, boxes: Path | None) -> None:
        self._cases = cases
        self._outlines: dict[str, dict[int, list[Outline]]] = defaultdict(dict)
        self.remarks: list[str] = []
        if masks is not None:
            self._read_masks(masks)
        if boxes is not None:
            self._read_boxes(boxes)

    def slices(self, case: Case) -> list[int]:
        return sorted(self._outlines.get(case.name, ()))

    def mask(self, case: Case, index: int) -> Mask:
        mask = np.zeros(case.summary.shape[1:], bool)
        for outline in self._outlines.get(case.name, {}).get(index, ()):
            outline.paint(mask)
        return mask

    def _add(self, case: Case, index: int, outline: Outline) -> None:
        self._outlines[case.name].setdefault(index, []).append(outline)

    def _read_masks(self, folder: Path) -> None:
        places = {
            file: _mask_place(file, folder)
            for file in sorted(folder.rglob("*"))
            if file.name.lower().endswith(_PICTURES + _VOLUMES) and not file.name.startswith(".")
        }
        if not places:
            raise InputError(
                f"{folder}: no masks here (--masks). Give a folder of <scan>_<slice>.png, "
                "<scan>/<slice>.png or <scan>.nii.gz files."
            )
        owners = self._owners(folder, (scan for scan, _ in places.values()))
        for file, (scan, number) in places.items():
            if (case := owners.get(scan)) is None:
                continue
            with refusing(file, "the mask is damaged"):
                masks = _read_volume(file) if number is None else _read_picture(file)[None]
            expected = case.summary.shape if number is None else (1, *case.summary.shape[1:])
            if masks.shape != expected:
                raise InputError(
                    f"{file}: the mask has shape {masks.shape}, where scan {case.name!r} needs "
                    f"{expected}. Save it on the scan's own grid."
                )
            first = 0 if number is None else _slice_index(case, number, str(file))
            for index in np.flatnonzero(masks.any(axis=(1, 2))):
                self._add(case, first + int(index), Outline.of(masks[index]))

    def _read_boxes(self, path: Path) -> None:
        table = read_table(path, expected=["scan", "slice", *_EDGES])
        columns = (table[name] for name in ("scan", "slice", *_EDGES))
        rows = [
            (f"{path}, line {line}", scan, number, edges)
            for line, scan, number, *edges in zip(table.lines, *columns, strict=True)
            if not all(map(words.is_unknown, edges))
        ]
        owners = self._owners(path, (scan for _, scan, _, _ in rows))
        for where, scan, number, edges in rows:
            if case := owners.get(scan):
                self._add(case, _slice_index(case, number, where), _box(case, edges, where))

    def _owners(self, path: Path, names: Iterable[str]) -> dict[str, Case]:
        fits = match_names(dict.fromkeys(names), [case.source for case in self._cases])
        owners = {name: self._cases[fit[0]] for name, fit in fits.items() if len(fit) == 1}
        strays = ["(a UID)" if is_uid(name) else name for name in fits if name not in owners]
        if not owners:
            raise InputError(
                f"{path}: no outline names one of the scans (found: {quoted(strays, 3)}). "
                f"The scans are named like {quoted((case.name for case in self._cases), 3)}."
            )
        if strays:
            self.remarks.append(
                f"{path.name}: no single scan fits {counted(len(strays), 'name')} "
                f"({quoted(strays, 5)}). Those outlines are left out."
            )
        return owners


def _mask_place(file: Path, folder: Path) -> tuple[str, str | None]:
    """The scan's name, and the slice's unless the file is a volume."""
    name = _MASK_SUFFIX.sub("", without_extension(file.relative_to(folder).as_posix()))
    if file.name.lower().endswith(_VOLUMES):
        return name, None
    if not (parts := re.fullmatch(r"(.+)[_/]([0-9.]+)", name)):
        raise InputError(f"{file}: the name gives no scan and slice. Name it <scan>_<slice>.png.")
    return parts[1], parts[2]


def _read_picture(file: Path) -> Mask:
    with Image.open(file) as image:
        if len(image.getbands()) == 1:
            return np.asarray(np.asarray(image) != 0)
        colours = np.asarray(image.convert("RGBA"))
    return np.asarray(colours[..., :3].any(axis=-1) & (colours[..., 3] > 0))


def _read_volume(file: Path) -> Mask:
    from nibabel.nifti1 import Nifti1Image

    image = Nifti1Image.from_filename(file)
    layout = Layout.of((RAS_TO_LPS @ np.asarray(image.affine))[:3, :3].T)
    return layout.to_canonical(np.asanyarray(image.dataobj).reshape(image.shape[:3]) > 0)


def _slice_index(case: Case, cell: str, where: str) -> int:
    numbers, uids = case.summary.slice_numbers, case.summary.sop_instance_uids or ()
    if uids.count(cell) == 1:
        return uids.index(cell)
    if (number := words.integer(cell)) is None or number not in numbers:
        raise InputError(
            f"{where}: scan {case.name!r} has no such slice. Its slices are numbered "
            f"{min(numbers)} to {max(numbers)}."
        )
    return numbers.index(number)


def _box(case: Case, cells: Sequence[str], where: str) -> Outline:
    _, rows, columns = case.summary.shape
    edges = [number for cell in cells if (number := words.number(cell)) is not None]
    # A box that ends within the first pixel is in fractions of the image.
    if len(edges) == len(cells) and max(edges) > 1:
        top, left, bottom, right = map(round, edges)
        # An edge one past the image is how many tools write a box that reaches its border.
        if 0 <= top <= bottom <= rows and 0 <= left <= right <= columns:
            return Outline(top, left, bottom - top + 1, right - left + 1, None)
    raise InputError(
        f"{where}: {quoted(cells)} is not a box within the {rows}×{columns} pixels of scan "
        f"{case.name!r}. Give top, left, bottom and right as pixel indices, counted from 0."
    )
