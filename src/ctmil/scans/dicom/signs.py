"""Repairs signed pixels under a header that calls them unsigned, as in parts of the RSNA set."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctmil.scans.dicom.header import Frame
from ctmil.scans.dicom.pixels import PixelReader
from ctmil.scans.scan import AIR_HU, NO_AIR_HU

_NARROW_BITS = 12


def mislabelled(frames: Sequence[Frame], reader: PixelReader) -> set[Frame]:
    """Returns the frames that show air only if their pixels are signed."""
    suspects = [frame for frame in frames if _cannot_hold_air(frame, reader)]
    sample = suspects[:: max(len(suspects) // 3, 1)]
    return set(suspects) if any(_air_wraps(frame, reader) for frame in sample) else set()


def read_as_signed(frame: Frame, reader: PixelReader) -> NDArray[Any]:
    values = reader.stored(frame, signed=True)
    return (
        _with_metal_restored(values)
        if reader.encodings[frame.header].bits == _NARROW_BITS
        else values
    )


def _cannot_hold_air(frame: Frame, reader: PixelReader) -> bool:
    slope, intercept = frame.rescale or (1.0, 0.0)
    encoding = reader.encodings[frame.header]
    wide_enough = encoding.bits >= _NARROW_BITS
    return not encoding.signed and wide_enough and slope == 1 and intercept > NO_AIR_HU


def _air_wraps(frame: Frame, reader: PixelReader) -> bool:
    values = reader.stored(frame, signed=True)
    return bool(np.mean((values > -1100) & (values < -900)) > 0.02)


def _with_metal_restored(values: NDArray[Any]) -> NDArray[Any]:
    """In 12 bits, 2048 to 3071 HU look like values below air. What surrounds them tells which.

    Padding reaches a corner, and noise lies in air. Metal and the densest bone lie in tissue.
    """
    from scipy import ndimage

    doubtful = values < AIR_HU
    if not doubtful.any():
        return values
    regions, count = ndimage.label(doubtful)
    around = np.where(doubtful, 0, np.where(values > NO_AIR_HU, 1, -1))
    votes = ndimage.convolve(around, np.ones((3, 3), int), mode="constant")
    dense = np.bincount(regions[doubtful], votes[doubtful], count + 1) > 0
    dense[regions[[0, 0, -1, -1], [0, -1, 0, -1]]] = False
    return np.where(dense[regions], values + 2**_NARROW_BITS, values)
