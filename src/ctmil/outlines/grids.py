"""Putting marked voxels on a scan's own grid, by their position in the patient."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ctmil.errors import InputError
from ctmil.scans import Geometry, Scan
from ctmil.scans.outline import Mask, Outline

_PIXEL_TOLERANCE = 0.2
_SLICE_TOLERANCE_MM = 0.2


def onto_scan(
    volume: Mask, geometry: Geometry, scan: Scan, output: str | None, path: Path
) -> Iterator[tuple[int, Outline]]:
    """Yields the outlines of a mask that covers a part of the scan's grid, in any order.

    Tools save such masks to spare space. A mask on any other grid is refused, because it was
    probably drawn on another scan.
    """
    refusal = InputError(
        f"{path}: the mask has shape {volume.shape}, and its voxels do not lie on those of scan "
        f"{scan.name!r}, which has shape {scan.pixels.shape}. Save it on the scan's own grid."
    )
    if (own := scan.geometry) is None:
        raise refusal
    to_pixels = np.linalg.inv(np.stack([own.row_step_mm, own.column_step_mm, own.normal]))
    steps = np.stack([geometry.row_step_mm, geometry.column_step_mm]) @ to_pixels
    if not np.allclose(np.linalg.norm(steps[:, :2], axis=1), 1, atol=0.01):
        raise refusal
    for frame in np.flatnonzero(volume.any(axis=(1, 2))):
        points = geometry.to_lps(frame, *np.nonzero(volume[frame]))
        index = int(np.abs(own.positions_mm - points[0] @ own.normal).argmin())
        places = (points - own.origins_mm[index]) @ to_pixels
        pixels = np.rint(places[:, :2]).astype(int)
        if (
            np.abs(places[:, 2]).max() > _SLICE_TOLERANCE_MM
            or np.abs(places[:, :2] - pixels).max() > _PIXEL_TOLERANCE
            or not ((pixels >= 0) & (pixels < scan.pixels.shape[1:])).all()
        ):
            raise refusal
        mask = np.zeros(scan.pixels.shape[1:], bool)
        mask[tuple(pixels.T)] = True
        yield index, Outline.of(mask, output)
