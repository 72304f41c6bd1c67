"""What every writer asks of a map."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctmil.errors import InputError
from ctmil.scans.scan import Scan

type Draw = Callable[[slice], NDArray[np.float32]]
"""Gives the map of some slices. That of a whole long scan takes gigabytes."""

_ROUNDING = 1e-3


def checked(scan: Scan, maps: ArrayLike | Draw) -> Callable[[int], NDArray[np.float32]]:
    """Each slice's map by its index. An array is checked whole, before anything is written."""
    if callable(maps):
        return lambda index: maps(slice(index, index + 1))[0].clip(0, 1)
    values = np.asarray(maps, np.float32)
    if values.shape != scan.pixels.shape:
        raise InputError(
            f"{scan.name}: the map has shape {values.shape} and the scan {scan.pixels.shape}. "
            "Resample the map to the scan's grid."
        )
    if not -_ROUNDING <= values.min() <= values.max() <= 1 + _ROUNDING:
        raise InputError(f"{scan.name}: the map has values outside 0 to 1. Scale it to that range.")
    return lambda index: values[index].clip(0, 1)
