"""Maps as NIfTI volumes."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from isal import igzip
from numpy.typing import ArrayLike, NDArray

from ctmil.scans.geometry import RAS_TO_LPS, Floats, Geometry
from ctmil.scans.maps.checking import Draw, checked
from ctmil.scans.scan import Scan

_EVEN_MM = 0.11
_MAX_UPSAMPLING = 8


def write_nifti_map(scan: Scan, maps: ArrayLike | Draw, path: Path | str) -> Path:
    """Writes a volume that lies on the scan in patient coordinates.

    A scan from a volume file gets its own voxel order and affine back. Other scans get an even,
    rectangular grid. Without geometry, the orientation is marked unknown.
    """
    from nibabel.nifti1 import Nifti1Image

    map_of, path, geometry = checked(scan, maps), Path(path), scan.geometry
    count, *shape = scan.pixels.shape
    if geometry is not None and geometry.stored_affine is None:
        volume, to_lps = _on_regular_grid(map_of, shape, geometry, scan.acquisition.thickness_mm)
    else:
        values = np.fromiter(map(map_of, range(count)), (np.float32, shape), count)
        volume, to_lps = values.T, np.eye(4)[:3]
        if geometry is not None and geometry.stored_affine is not None:
            volume, to_lps = geometry.layout.to_stored(values), geometry.stored_affine
    affine = RAS_TO_LPS @ np.vstack([to_lps, [0, 0, 0, 1]])
    image = Nifti1Image(volume, affine)
    image.header.set_xyzt_units("mm")
    image.set_sform(affine, "unknown" if geometry is None else "scanner")
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    # A qform cannot hold the shear of a scan's own affine, and would contradict the sform.
    if geometry is not None and np.allclose(axes.T @ axes, np.eye(3), atol=1e-4):
        image.set_qform(affine, "scanner")
    path.parent.mkdir(parents=True, exist_ok=True)
    zipped = path.suffix.lower() == ".gz"
    with igzip.open(path, "wb", compresslevel=1) if zipped else path.open("wb") as stream:
        image.to_stream(stream)
    return path


def _on_regular_grid(
    map_of: Callable[[int], NDArray[np.float32]],
    shape: list[int],
    geometry: Geometry,
    thickness_mm: float | None,
) -> tuple[NDArray[np.float32], Floats]:
    """Returns the volume as [column, row, slice], and its affine to LPS.

    Programs built on ITK refuse the shear of a tilted gantry. So each slice moves within its own
    plane, by whole pixels, to its place on a wider grid whose axes are at right angles.
    """
    chosen, gap_mm = _even_slices(geometry.positions_mm, thickness_mm or 1.0)
    in_plane = np.stack([geometry.row_step_mm, geometry.column_step_mm])
    moved_mm = geometry.origins_mm - geometry.origins_mm[0]
    shifts = np.rint(moved_mm @ np.linalg.pinv(in_plane)).astype(int)
    corner = shifts.min(axis=0)
    values = np.zeros((len(chosen), *(np.ptp(shifts, axis=0) + shape)), np.float32)
    for level, index in zip(values, chosen.tolist(), strict=True):
        top, left = shifts[index] - corner
        level[top : top + shape[0], left : left + shape[1]] = map_of(index)
    origin = geometry.origins_mm[0] + corner @ in_plane
    return values.T, np.column_stack([*in_plane[::-1], geometry.normal * gap_mm, origin])


def _even_slices(positions: Floats, thickness_mm: float) -> tuple[NDArray[np.intp], float]:
    """Returns the nearest slice at each level of an even grid, and the gap between levels."""
    count = len(positions)
    if count == 1:
        return np.zeros(1, np.intp), thickness_mm
    if np.abs(positions - np.linspace(positions[0], positions[-1], count)).max() > _EVEN_MM:
        needed = int(np.ceil(np.ptp(positions) / np.diff(positions).min() - 0.01)) + 1
        count = min(needed, _MAX_UPSAMPLING * count)
    levels = np.linspace(positions[0], positions[-1], count)
    return np.searchsorted((positions[1:] + positions[:-1]) / 2, levels), levels[1] - levels[0]
