"""NIfTI volumes."""

import math
from contextlib import nullcontext, suppress
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError
from numpy.typing import NDArray

from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.scans.geometry import RAS_TO_LPS, Floats, Geometry, Layout
from ctmil.scans.limits import (
    EXPORT_AGAIN,
    MAX_DEFLATE_RATIO,
    MAX_HU,
    check_size,
    refusing,
    reserve_memory,
)
from ctmil.scans.scan import AIR_HU, NO_AIR_HU, Notes, Scan, as_hounsfield

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}
_CHUNK_BYTES = 2**24
_NORMALISED_RANGE = 50


def read_nifti(name: str, path: Path, reading: Reading, notes: Notes) -> Scan:
    zipped = path.name.lower().endswith(".gz")
    with (
        refusing(path, "the NIfTI file is truncated or damaged"),
        igzip.open(path) if zipped else path.open("rb") as stream,
    ):
        header = _header(path, stream)
        shape = _shape(path, header)
        geometry = _geometry(_affine(path, header, notes), shape)
        check_size(path, *(shape[axis] for axis in geometry.layout.axes))
        room = path.stat().st_size * (MAX_DEFLATE_RATIO if zipped else 1)
        stored = geometry.layout.to_canonical(_voxels(path, stream, header, shape, room))
        slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        stored = stored * np.float32(slope) + np.float32(intercept)
    pixels = _in_units(path, stored, reading, notes)
    finer_mm, coarser_mm = sorted(geometry.pixel_spacing_mm)
    if coarser_mm > 2.5 * finer_mm:
        notes.warn(
            f"Resliced from another plane: axial pixels are {finer_mm:.3g} by {coarser_mm:.3g} mm."
        )
    return Scan(
        np.ascontiguousarray(pixels),
        hounsfield=pixels.dtype != np.uint8,
        name=name,
        geometry=geometry,
        notes=notes.all,
        warnings=notes.warnings,
    )


def _header(path: Path, stream: BufferedIOBase) -> Nifti1Header:
    """Without its extensions, which may claim any length."""
    block = stream.read(Nifti2Header.sizeof_hdr)
    kinds: dict[bytes, type[Nifti1Header]] = {b"n+1": Nifti1Header, b"n+2": Nifti2Header}
    for magic, kind in kinds.items():
        if len(block) >= kind.sizeof_hdr:
            header = kind(block[: kind.sizeof_hdr], check=False)
            if header["magic"] == magic and header["sizeof_hdr"] == kind.sizeof_hdr:
                return header
    raise InputError(f"{path}: is truncated or not NIfTI: it has no valid header. {EXPORT_AGAIN}")


def _shape(path: Path, header: Nifti1Header) -> tuple[int, ...]:
    shape = tuple(int(size) for size in header.get_data_shape())
    if math.prod(shape[3:]) != 1:
        raise InputError(
            f"{path}: is {len(shape)}-D ({'×'.join(map(str, shape))}): several time points or "
            "channels, not one volume. Save the one you want as a 3-D file."
        )
    return (*shape, 1, 1)[:3]


def _affine(path: Path, header: Nifti1Header, notes: Notes) -> Floats:
    """From voxel indices to LPS in mm."""
    forms = [header.get_sform()] if header["sform_code"] > 0 else []
    if header["qform_code"] > 0:
        # The standard reads any qfac but -1 as 1.
        header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
        with suppress(HeaderDataError, ValueError) if forms else nullcontext():
            forms.append(header.get_qform())
    if not forms:
        raise InputError(
            f"{path}: the orientation is unknown (qform_code and sform_code are 0), so left and "
            "right could be swapped. Convert it again from DICOM, for example with dcm2niix."
        )
    lengths = np.linalg.norm(forms[0][:3, :3], axis=0)
    if not (
        np.isfinite(forms).all()
        and lengths.min() > 0
        and abs(np.linalg.det(forms[0][:3, :3] / lengths)) > 0.2
    ):
        raise InputError(f"{path}: the orientation matrix is impossible. {EXPORT_AGAIN}")
    if len({Layout.of(form[:3, :3].T) for form in forms}) > 1:
        notes.warn("The qform and the sform disagree on the orientation. The sform was used.")
    return np.asarray((RAS_TO_LPS @ forms[0])[:3] * _MM_PER_UNIT.get(header["xyzt_units"] & 7, 1))


def _geometry(affine: Floats, shape: tuple[int, ...]) -> Geometry:
    layout = Layout.of(affine[:, :3].T)
    origin, steps = affine[:, 3], []
    for axis, flipped in zip(layout.axes, layout.flips, strict=True):
        if flipped:
            origin = origin + affine[:, axis] * (shape[axis] - 1)
        steps.append(-affine[:, axis] if flipped else affine[:, axis])
    # Clamped, because the size is checked only once the layout tells slices from rows.
    slices = np.arange(min(shape[layout.axes[0]], 2**16))
    return Geometry(origin + np.outer(slices, steps[0]), steps[1], steps[2], layout, affine)


def _voxels(
    path: Path, stream: BufferedIOBase, header: Nifti1Header, shape: tuple[int, ...], room: int
) -> NDArray[Any]:
    dtype = header.get_data_dtype()
    if dtype.kind not in "iuf":
        raise InputError(f"{path}: holds colour or complex values, not CT. Export it in HU.")
    start = max(int(header["vox_offset"]), header.single_vox_offset)
    size = math.prod(shape) * dtype.itemsize
    mismatch = InputError(
        f"{path}: truncated or damaged: the header claims {size:,} bytes of voxels, which is not "
        f"what the file holds. {EXPORT_AGAIN}"
    )
    if start + size > room or dtype.itemsize * 8 != header["bitpix"]:
        raise mismatch
    reserve_memory(math.prod(shape), dtype.itemsize)
    stream.seek(start)
    data = np.empty(size, np.uint8)
    for at in range(0, size, _CHUNK_BYTES):
        chunk = data[at : at + _CHUNK_BYTES]
        if stream.readinto(chunk.data) != chunk.size:
            raise mismatch
    # Reading to the end is also what makes gzip verify its checksum.
    if stream.read(1):
        raise mismatch
    return np.asarray(data.view(dtype).reshape(shape, order="F"))


def _in_units(path: Path, values: NDArray[Any], reading: Reading, notes: Notes) -> NDArray[Any]:
    if values.dtype.kind == "f" and np.isnan(values.min()):
        notes.warn("Voxels that are not a number were read as air.")
        values = np.where(np.isnan(values), AIR_HU, values)
    low, high = float(values.min()), float(values.max())
    if high + min(reading.offset or 0, 0) > MAX_HU or high <= AIR_HU:
        raise InputError(f"{path}: values from {low:g} to {high:g} are not CT. {EXPORT_AGAIN}")
    not_hu = f"{path}: values from {low:g} to {high:g} are not Hounsfield units (HU)."
    if low >= 0 and high <= 255:
        if reading.prewindowed and high > 1:
            return np.asarray(np.rint(values), np.uint8)
        raise InputError(
            f"{not_hu} If it is CT already windowed to 8 bits (0-255), pass --prewindowed; if it "
            "is a mask or normalised, give the original CT."
        )
    if low >= 0:
        if reading.offset is None:
            raise InputError(
                f"{not_hu} If it is CT stored with an offset, pass what to add, such as "
                "--offset -1024."
            )
        return as_hounsfield(values.astype(np.float32) + np.float32(reading.offset))
    if low > -_NORMALISED_RANGE and high < _NORMALISED_RANGE:
        raise InputError(f"{not_hu} They look normalised: give the original CT.")
    if low > NO_AIR_HU:
        notes.warn(f"No value is below {low:g} HU. The volume may have been clipped to a window.")
    return as_hounsfield(values)
