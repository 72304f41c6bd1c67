"""Whether a volume that was made in another plane gives usable axial slices."""

from pathlib import Path

from ctmil.errors import InputError
from ctmil.scans.geometry import Geometry
from ctmil.scans.scan import Notes

_MAX_ASPECT = 2.5
_COARSEST_MM = 3.01


def check_axial_pixels(path: Path, geometry: Geometry, notes: Notes) -> None:
    """The gap between coronal or sagittal slices becomes one side of each axial pixel."""
    finer_mm, coarser_mm = sorted(geometry.pixel_spacing_mm)
    if coarser_mm <= _MAX_ASPECT * finer_mm:
        return
    size = f"{finer_mm:.3g} by {coarser_mm:.3g} mm"
    if coarser_mm > _COARSEST_MM:
        plane = "coronal" if geometry.pixel_spacing_mm[0] == coarser_mm else "sagittal"
        raise InputError(
            f"{path}: is {plane}, and its slices are too far apart to be resliced: the axial "
            f"pixels would be {size}. Export the axial series, or one with slices at most "
            f"{_COARSEST_MM:.0f} mm apart."
        )
    notes.warn(f"Resliced from another plane: axial pixels are {size}.")
