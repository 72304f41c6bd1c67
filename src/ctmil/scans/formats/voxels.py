"""The block of voxels that follows the header in every volume format."""

import math
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctmil.errors import InputError
from ctmil.scans.geometry import Floats, Geometry, Layout
from ctmil.scans.limits import (
    EXPORT_AGAIN,
    MAX_PADDING_BYTES,
    check_size,
    is_padding,
    reserve_memory,
)

_CHUNK_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class StoredVolume:
    """What the reader of a volume format returns."""

    values: NDArray[Any]
    """[i, j, k], with the file's own scaling applied."""
    geometry: Geometry


@dataclass(frozen=True, eq=False)
class VoxelBlock:
    """What a header claims. Building one refuses a claim that cannot be a CT volume."""

    path: Path
    sizes: tuple[int, ...]
    """Along each axis, the fastest first."""
    dtype: np.dtype[Any]
    affine: Floats
    """[3, 4]: from (i, j, k) to LPS in mm."""

    def __post_init__(self) -> None:
        if math.prod(self.sizes[3:]) != 1:
            raise InputError(
                f"{self.path}: is {len(self.sizes)}-D ({'×'.join(map(str, self.sizes))}): several "
                "time points or channels, not one volume. Save the one you want as a 3-D file."
            )
        if self.dtype.kind not in "iuf":
            raise InputError(
                f"{self.path}: holds colour or complex values, not CT. Export it in HU."
            )
        check_affine(self.path, self.affine)
        check_size(self.path, *(self.shape[axis] for axis in Layout.of(self.affine[:, :3].T).axes))

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.sizes, 1, 1)[:3]

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def mismatch(self) -> InputError:
        return InputError(
            f"{self.path}: truncated or damaged: the header claims {self.size_bytes:,} bytes of "
            f"voxels, which is not what the file holds. {EXPORT_AGAIN}"
        )

    def reserve(self, room_bytes: int) -> None:
        """Waits for memory, unless the file can hold only `room_bytes` and so is refused."""
        if self.size_bytes > room_bytes:
            raise self.mismatch
        reserve_memory(math.prod(self.shape), self.dtype.itemsize)

    def read(self, stream: BufferedIOBase) -> StoredVolume:
        """Reads from where the stream stands. Only padding may follow the voxels."""
        data = np.empty(self.size_bytes, np.uint8)
        for at in range(0, data.size, _CHUNK_BYTES):
            chunk = data[at : at + _CHUNK_BYTES]
            if stream.readinto(chunk.data) != chunk.size:
                raise self.mismatch
        # Reading to the end is also what makes gzip verify its checksum.
        if not is_padding(stream.read(MAX_PADDING_BYTES + 1), data.size // max(self.shape)):
            raise self.mismatch
        values = data.view(self.dtype).reshape(self.shape, order="F")
        return StoredVolume(values, Geometry.of_affine(self.affine, self.shape))


def check_affine(path: Path, affine: Floats) -> None:
    lengths = np.linalg.norm(affine[:, :3], axis=0)
    if not (
        np.isfinite(affine).all()
        and lengths.min() > 0
        and abs(np.linalg.det(affine[:, :3] / lengths)) > 0.2
    ):
        raise InputError(f"{path}: the orientation matrix is impossible. {EXPORT_AGAIN}")
    # The signs differ between libraries, which take the identity in RAS or in LPS.
    if np.array_equal(np.abs(affine), np.eye(4)[:3]):
        raise InputError(
            f"{path}: the orientation is unknown: its affine is the identity, which programs write "
            "when they save a bare array. Slices could be taken along the wrong axis, or left "
            "swapped with right. Save it again with the original scan's affine, or convert it "
            "from DICOM, for example with dcm2niix."
        )
