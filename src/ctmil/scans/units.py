"""Judges whether values are Hounsfield units (HU), by where air and soft tissue lie among them.

The minimum cannot tell. Scanners pad the corners of a slice with a value far below air, whether or
not the rest has been rescaled.
"""

from collections.abc import Sequence
from enum import Enum, auto
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ctmil.errors import InputError
from ctmil.scans.scan import NO_AIR_HU, Notes

type Sample = NDArray[np.float32]

_SAMPLE_SLICES = 9
_SAMPLE_SIDE = 64
_FIELD_RADIUS = 0.95
"""As a share of half the image. Padding lies beyond the round field of view."""

_AIR = (-1150, NO_AIR_HU)
_BETWEEN_AIR_AND_FAT = (-990, -200)
_FAT = (NO_AIR_HU, -60)
_TISSUE = (-200, 200)
_UNSCALED_TISSUE = (880, 1130)
"""Where soft tissue lies when 1000 or 1024 has not been subtracted."""
_BESIDE_UNSCALED_TISSUE = ((550, 800), (1250, 1500))
_TWICE_SCALED_AIR = (-2150, -1900)
_TRACE = 0.002


class Scale(Enum):
    HOUNSFIELD = auto()
    NO_AIR = auto()
    """Soft tissue lies where it should, as in a cropped or clipped scan."""
    NO_TISSUE = auto()
    """Air lies where it should, and there is little else, as in a test object of foam."""
    SHIFTED = auto()


def sampled_slices(count: int) -> list[int]:
    return sorted({int((step + 0.5) * count / _SAMPLE_SLICES) for step in range(_SAMPLE_SLICES)})


def sample_of(image: NDArray[Any]) -> Sample:
    """Returns a few thousand values from inside a slice's field of view."""
    steps = [max(side // _SAMPLE_SIDE, 1) for side in image.shape]
    y, x = (
        (np.arange(0, side, step) + 0.5) / side * 2 - 1
        for side, step in zip(image.shape, steps, strict=True)
    )
    inside = np.hypot(y[:, None], x) <= _FIELD_RADIUS
    return np.asarray(image[:: steps[0], :: steps[1]][inside], np.float32)


def scale_of(values: Sample) -> Scale:
    def share(low: float, high: float) -> float:
        return float(np.mean((values >= low) & (values < high)))

    air, tissue, unscaled = share(*_AIR), share(*_TISSUE), share(*_UNSCALED_TISSUE)
    # Dense bone reaches the same values as unscaled soft tissue, but forms no peak there.
    peaked = unscaled > max(0.03, *(3 * share(*band) for band in _BESIDE_UNSCALED_TISSUE))
    if air > 2 * tissue and share(*_TWICE_SCALED_AIR) > (0.1 if tissue > _TRACE else 0.01):
        return Scale.SHIFTED
    if air < 0.005:
        # A crop that holds bone holds fat too. With nothing below it, the "tissue" is air.
        dense = share(700, np.inf)
        air_at_zero = dense > 0.005 > share(*_FAT)
        shifted = peaked or air_at_zero or tissue < 0.05 or dense > 0.5
        return Scale.SHIFTED if shifted else Scale.NO_AIR
    # Real air has a blurred edge. Padding that reaches into the field of view has none.
    if peaked and unscaled > tissue / 2 and share(*_BETWEEN_AIR_AND_FAT) == 0:
        return Scale.SHIFTED
    return Scale.HOUNSFIELD if tissue > _TRACE else Scale.NO_TISSUE


def check_units(
    path: Path, samples: Sequence[Sample], offset: float | None, notes: Notes, *, presumed: bool
) -> None:
    """Refuses values that are not HU. An offset is to be added whenever this returns.

    `presumed` says that the file itself suggests HU, so that it need not show any air.
    """
    values = np.concatenate(samples)
    stored = scale_of(values)
    scale = scale_of(values + np.float32(offset)) if offset else stored
    if scale is Scale.HOUNSFIELD or (scale is Scale.NO_TISSUE and presumed and not offset):
        return
    low, high = np.quantile(values, [0.02, 0.98])
    if stored is Scale.HOUNSFIELD:
        raise InputError(
            f"{path}: is already in Hounsfield units (HU), and the offset of {offset:g} would move "
            "air and tissue out of place. Read this scan with --offset 0."
        )
    if offset is None and (scale is Scale.SHIFTED or not presumed):
        raise InputError(
            f"{path}: the values are not in Hounsfield units (HU). Most lie from {low:.0f} to "
            f"{high:.0f}, and they hold no air near -1000 beside soft tissue near 0. If it is CT "
            "that was not rescaled, pass the number to add: --offset -1024 if air is near 0, or "
            "--offset -32768 if it is near 31768. If they are HU after all, pass --offset 0."
        )
    shift = offset or 0
    notes.warn(
        f"Most values lie from {low + shift:.0f} to {high + shift:.0f} HU, which does not show "
        "both air and soft tissue. The scan may be cropped or clipped, or its rescale or offset "
        "may be wrong."
    )


def refuse_offset_for_8_bits(path: Path, offset: float | None) -> None:
    if offset:
        raise InputError(
            f"{path}: holds 8-bit display values, which no offset turns into Hounsfield units. "
            "Read this scan with --offset 0."
        )
