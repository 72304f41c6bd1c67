"""NIfTI volumes."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from isal import igzip
from nibabel.nifti1 import Nifti1Header
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from ctmil.errors import InputError
from ctmil.scans.formats.voxels import StoredVolume, VoxelBlock, check_affine
from ctmil.scans.geometry import RAS_TO_LPS, Floats, Layout
from ctmil.scans.limits import EXPORT_AGAIN, MAX_DEFLATE_RATIO
from ctmil.scans.scan import Notes

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}


def open_volume(path: Path, notes: Notes) -> StoredVolume:
    zipped = path.name.lower().endswith(".gz")
    with igzip.open(path) if zipped else path.open("rb") as stream:
        header = _header(path, stream)
        sizes = tuple(int(size) for size in header.get_data_shape())
        block = VoxelBlock(path, sizes, header.get_data_dtype(), _affine(path, header, notes))
        if block.dtype.itemsize * 8 != header["bitpix"]:
            raise block.mismatch
        start = max(int(header["vox_offset"]), header.single_vox_offset)
        block.reserve(path.stat().st_size * (MAX_DEFLATE_RATIO if zipped else 1) - start)
        stream.seek(start)
        stored = block.read(stream)
    slope, intercept = header.get_slope_inter()
    if slope is None or (slope, intercept) == (1, 0):
        return stored
    return replace(stored, values=stored.values * np.float32(slope) + np.float32(intercept))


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
    check_affine(path, forms[0][:3])
    if len({Layout.of(form[:3, :3].T) for form in forms}) > 1:
        notes.warn("The qform and the sform disagree on the orientation. The sform was used.")
    return np.asarray((RAS_TO_LPS @ forms[0])[:3] * _MM_PER_UNIT.get(header["xyzt_units"] & 7, 1))
