"""Evidence maps, written back in the formats that scans come in.

`maps` is [slice, row, column], from 0 to 1, on the grid of `Scan.pixels`, or else a function
that draws it for a `slice` of the slices.
"""

from ctmil.scans.maps.dicom import write_dicom_findings, write_dicom_map
from ctmil.scans.maps.nifti import write_nifti_map
from ctmil.scans.maps.png import write_png_overlays

__all__ = ["write_dicom_findings", "write_dicom_map", "write_nifti_map", "write_png_overlays"]
