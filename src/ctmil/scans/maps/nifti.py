"""Maps as NIfTI volumes."""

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

    A NIfTI scan gets its own voxel order and affine back. NIfTI cannot hold uneven gaps, so such
    slices are repeated on a finer, even grid. Without geometry, the orientation is marked unknown.
    """
    from nibabel.nifti1 import Nifti1Image

    map_of, path, geometry = checked(scan, maps), Path(path), scan.geometry
    chosen, to_lps = np.arange(len(scan.pixels)), np.eye(4)[:3]
    if geometry is not None and geometry.nifti_affine is None:
        chosen, step = _even_slices(geometry, scan.acquisition.thickness_mm or 1.0)
        columns = [geometry.column_step_mm, geometry.row_step_mm, step, geometry.origins_mm[0]]
        to_lps = np.column_stack(columns)
    slices = map(map_of, chosen.tolist())
    values = np.fromiter(slices, (np.float32, scan.pixels.shape[1:]), len(chosen))
    volume = values.T
    if geometry is not None and geometry.nifti_affine is not None:
        volume, to_lps = geometry.layout.to_stored(values), geometry.nifti_affine
    affine = RAS_TO_LPS @ np.vstack([to_lps, [0, 0, 0, 1]])
    image = Nifti1Image(volume, affine)
    image.header.set_xyzt_units("mm")
    image.set_sform(affine, "unknown" if geometry is None else "scanner")
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    # A qform cannot hold the shear of a tilted gantry, and would contradict the sform.
    if geometry is not None and np.allclose(axes.T @ axes, np.eye(3), atol=1e-4):
        image.set_qform(affine, "scanner")
    path.parent.mkdir(parents=True, exist_ok=True)
    zipped = path.suffix.lower() == ".gz"
    with igzip.open(path, "wb", compresslevel=1) if zipped else path.open("wb") as stream:
        image.to_stream(stream)
    return path


def _even_slices(geometry: Geometry, thickness_mm: float) -> tuple[NDArray[np.intp], Floats]:
    """The nearest slice at each level of an even grid, and the step between levels."""
    positions = geometry.positions_mm
    if len(positions) == 1:
        return np.zeros(1, np.intp), geometry.normal * thickness_mm
    count = len(positions)
    if np.abs(positions - np.linspace(positions[0], positions[-1], count)).max() > _EVEN_MM:
        needed = int(np.ceil(np.ptp(positions) / np.diff(positions).min() - 0.01)) + 1
        count = min(needed, _MAX_UPSAMPLING * count)
    levels = np.linspace(positions[0], positions[-1], count)
    chosen = np.searchsorted((positions[1:] + positions[:-1]) / 2, levels)
    return chosen, (geometry.origins_mm[-1] - geometry.origins_mm[0]) / (count - 1)
