"""A finding's side, position and size are measured in the patient."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ctmil.findings.candidates import Candidate
from ctmil.scans import ScanSummary

Side = Literal["right", "left", "midline"]

_MIDLINE_MM = 5


@dataclass(frozen=True)
class Measures:
    """The position is the peak's, in DICOM patient coordinates. The size is that of the box."""

    side: Side | None = None
    x_mm: float | None = None
    y_mm: float | None = None
    z_mm: float | None = None
    width_mm: float | None = None
    height_mm: float | None = None
    length_mm: float | None = None


def measure(candidate: Candidate, summary: ScanSummary) -> Measures:
    """Nothing can be measured in a scan without a geometry."""
    if summary.placement is None:
        return Measures()
    geometry = summary.placement.geometry
    positions = geometry.positions_mm[[candidate.first, candidate.last]]
    one_slice_mm = summary.slice_gap_mm or summary.acquisition.thickness_mm
    length_mm = one_slice_mm and round(float(np.ptp(positions)) + one_slice_mm, 1)
    if candidate.peak is None or candidate.box is None:
        return Measures(length_mm=length_mm)
    top, left, bottom, right = candidate.box
    rows_mm, columns_mm = geometry.pixel_spacing_mm
    position = geometry.to_lps(candidate.peak_index, *candidate.peak)
    x_mm, y_mm, z_mm = position.round(1).tolist()
    # Patients lie off centre, and a volume's origin may be its corner, so x = 0 says nothing.
    leftward_mm = position[0] - summary.placement.midline_x_mm
    return Measures(
        "midline" if abs(leftward_mm) <= _MIDLINE_MM else "left" if leftward_mm > 0 else "right",
        x_mm,
        y_mm,
        z_mm,
        round((right - left + 1) * columns_mm, 1),
        round((bottom - top + 1) * rows_mm, 1),
        length_mm,
    )
