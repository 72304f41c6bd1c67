"""Scans and label volumes from any of the formats that hold a whole volume."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.scans import units
from ctmil.scans.formats import FORMATS, format_of
from ctmil.scans.formats.voxels import StoredVolume
from ctmil.scans.geometry import Geometry
from ctmil.scans.limits import EXPORT_AGAIN, MAX_HU, refusing
from ctmil.scans.reslicing import check_axial_pixels
from ctmil.scans.scan import AIR_HU, Notes, Scan, as_hounsfield

_NORMALISED_RANGE = 50


@dataclass(frozen=True, eq=False)
class LabelVolume:
    """A mask, or any other volume whose values are to stay as they are."""

    values: NDArray[Any] = field(repr=False)
    """[slice, row, column], in the order of `Scan.pixels`."""
    geometry: Geometry = field(repr=False)


def read_label_volume(path: Path | str) -> LabelVolume:
    """Reads a file in any volume format, with the limits that hold for scans."""
    stored = _open(Path(path), Notes())
    return LabelVolume(stored.geometry.layout.to_canonical(stored.values), stored.geometry)


def read_volume(name: str, path: Path, reading: Reading, notes: Notes) -> Scan:
    stored = _open(path, notes)
    geometry = stored.geometry
    check_axial_pixels(path, geometry, notes)
    pixels = _in_units(path, geometry.layout.to_canonical(stored.values), reading, notes)
    return Scan(
        np.ascontiguousarray(pixels),
        hounsfield=pixels.dtype != np.uint8,
        name=name,
        geometry=geometry,
        notes=notes.all,
        warnings=notes.warnings,
    )


def files_of(path: Path) -> tuple[Path, ...]:
    """Returns the file, and its data file if it is a detached header that has one."""
    known = format_of(path)
    if known is None or path.suffix.lower() != known.header_suffix:
        return (path,)
    try:
        with refusing(path, "the header is damaged"):
            return tuple(dict.fromkeys([path, known.reader.data_file(path)]))
    except InputError:
        return (path,)  # Reading the scan will say what is wrong.


def _open(path: Path, notes: Notes) -> StoredVolume:
    known = format_of(path)
    if known is None or known.kind != "volume":
        names = ", ".join(each.name for each in FORMATS if each.kind == "volume")
        raise InputError(f"{path}: is not a volume file. Save it in one of these formats: {names}.")
    with refusing(path, f"the {known.name} file is truncated or damaged"):
        stored: StoredVolume = known.reader.open_volume(path, notes)
    return stored


def _in_units(path: Path, values: NDArray[Any], reading: Reading, notes: Notes) -> NDArray[Any]:
    if values.dtype.kind == "f" and np.isnan(values.min()):
        notes.warn("Voxels that are not a number were read as air.")
        values = np.where(np.isnan(values), AIR_HU - (reading.offset or 0), values)
    low, high = float(values.min()), float(values.max())
    if high + min(reading.offset or 0, 0) > MAX_HU or high + max(reading.offset or 0, 0) <= AIR_HU:
        raise InputError(
            f"{path}: values from {low:g} to {high:g} are not CT in Hounsfield units. If they "
            f"are stored with an offset, pass what to add with --offset. Otherwise: {EXPORT_AGAIN}"
        )
    not_hu = f"{path}: values from {low:g} to {high:g} are not Hounsfield units (HU)."
    if low >= 0 and high <= 255:
        if reading.prewindowed and high > 1:
            units.refuse_offset_for_8_bits(path, reading.offset)
            return np.asarray(np.rint(values), np.uint8)
        raise InputError(
            f"{not_hu} If it is CT already windowed to 8 bits (0-255), pass --prewindowed; if it "
            "is a mask or normalised, give the original CT."
        )
    if low > -_NORMALISED_RANGE and high < _NORMALISED_RANGE:
        raise InputError(f"{not_hu} They look normalised: give the original CT.")
    samples = [units.sample_of(values[index]) for index in units.sampled_slices(len(values))]
    units.check_units(path, samples, reading.offset, notes, presumed=low < 0)
    return as_hounsfield(values, reading.offset or 0)
