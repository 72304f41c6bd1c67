"""What NRRD and MetaImage share: a text header, which SimpleITK interprets, and then voxels.

SimpleITK is not left to load the voxels. It would follow a header to any file on the machine, and
it returns a volume without an error when compressed MetaImage data are damaged.
"""

import os
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path, PureWindowsPath
from typing import Literal

import numpy as np

from ctmil.errors import InputError
from ctmil.scans.formats.voxels import StoredVolume, VoxelBlock
from ctmil.scans.limits import MAX_DEFLATE_RATIO, MAX_PADDING_BYTES, inflate

_MAX_HEADER_BYTES = 2**22
_ZLIB_OR_GZIP = 32 + 15


@dataclass(frozen=True)
class Storage:
    """Where and how a header says that its voxels are stored."""

    file: Path
    start: int | None
    """None means that the voxels are the last bytes of the file."""
    compressed: bool
    byte_order: Literal["<", ">"]


def header_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_MAX_HEADER_BYTES)


def file_beside(header: Path, stated: bytes) -> Path:
    """Returns the data file that a header names, which must lie in the header's own folder."""
    name = os.fsdecode(stated).strip().removeprefix("./")
    if name.upper().split()[:1] == ["LIST"] or "%" in name:
        raise InputError(
            f"{header}: keeps its voxels in a list of files. Save the volume as one file."
        )
    if PureWindowsPath(name).name != name or name == "..":
        raise InputError(
            f"{header}: names a data file outside its own folder, which is not opened. Put the "
            "data file beside the header, and give only its name in the header."
        )
    if not (header.parent / name).is_file():
        raise InputError(f"{header}: its data file {name!r} is missing. Put it beside the header.")
    return header.parent / name


def open_with_itk(path: Path, image_io: str, storage: Storage) -> StoredVolume:
    block = _claimed(path, image_io, storage)
    file_bytes = storage.file.stat().st_size
    start = max(file_bytes - block.size_bytes, 0) if storage.start is None else storage.start
    block.reserve((file_bytes - start) * (MAX_DEFLATE_RATIO if storage.compressed else 1))
    with storage.file.open("rb") as file:
        file.seek(start)
        if not storage.compressed:
            return block.read(file)
        data, whole = inflate(file, block.size_bytes + MAX_PADDING_BYTES, _ZLIB_OR_GZIP)
    if not whole:
        raise block.mismatch
    return block.read(BytesIO(data))


def _claimed(path: Path, image_io: str, storage: Storage) -> VoxelBlock:
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    count, channels = reader.GetDimension(), reader.GetNumberOfComponents()
    if count < 3:
        raise InputError(f"{path}: is a 2-D image, not a volume. Export the scan as a 3-D file.")
    steps = np.reshape(reader.GetDirection(), (count, count)) * reader.GetSpacing()
    one_voxel = SimpleITK.Image([1, 1, 1], reader.GetPixelID())
    return VoxelBlock(
        path,
        (*reader.GetSize(), *[channels] * (channels > 1)),
        SimpleITK.GetArrayViewFromImage(one_voxel).dtype.newbyteorder(storage.byte_order),
        np.column_stack([steps[:3, :3], reader.GetOrigin()[:3]]),
    )
