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
    if not -_ROUNDING <= values.min() <= values.max() <= 1 + _ROUNDING:
        raise InputError(f"{scan.name}: the map has values outside 0 to 1. Scale it to that range.")
    return values.clip(0, 1)
