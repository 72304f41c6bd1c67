"""What every writer asks of a map."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctmil.errors import InputError
from ctmil.scans.scan import Scan

_ROUNDING = 1e-3


def checked(scan: Scan, maps: ArrayLike) -> NDArray[np.float32]:
    values = np.asarray(maps, np.float32)
    if values.shape != scan.pixels.shape:
        raise InputError(
            f"{scan.name}: the map has shape {values.shape} and the scan {scan.pixels.shape}. "
            "Resample the map to the scan's grid."
        )
    low, high = values.min(), values.max()
    if not -_ROUNDING <= low <= high <= 1 + _ROUNDING:
        raise InputError(f"{scan.name}: the map has values outside 0 to 1. Scale it to that range.")
    # A long scan's map takes gigabytes, so it is not copied without need.
    return values if low >= 0 and high <= 1 else values.clip(0, 1)
