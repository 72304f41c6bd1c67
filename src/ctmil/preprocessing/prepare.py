"""Scans are windowed and resampled to the images that a network takes."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ConfigDict

from ctmil.config.inputs import Section
from ctmil.config.windows import Window
from ctmil.errors import InputError
from ctmil.preprocessing.crop import CropTransform, choose_crop
from ctmil.scans import Scan, ScanSummary

_WIDEST_VIEW = 8
"""A field of view may be this many times the scan's own."""


@dataclass(frozen=True)
class Prepared:
    images: NDArray[np.uint8]
    """[slice, channel, size, size]"""
    transform: CropTransform


def apply_window(hounsfield: NDArray[Any], level: float, width: float) -> NDArray[np.uint8]:
    """Returns 255 · clip((HU − level + width/2) / width, 0, 1), rounded."""
    values = hounsfield.astype(np.float32)
    values *= 255 / width
    values += 128 - level * 255 / width
    return values.clip(0, 255, out=values).astype(np.uint8)


class Recipe(Section):
    """A model stores this preprocessing. Its fields mean what the settings of those names do."""

    # The files that earlier releases exported also name a default window.
    model_config = ConfigDict(extra="ignore")

    windows: tuple[Window, ...] = ()
    size: int = 256
    crop: bool = False
    field_of_view_mm: float | None = None
    eight_bit: bool = False
    """8-bit images are known to show what the windows show."""
    within: bool = False
    """All that lies outside the scan's organ mask is set to 0, and nothing else is."""

    @property
    def channels(self) -> int:
        return max(len(self.windows), 1)

    def given(self, window: Window) -> Self:
        """Returns a recipe for both kinds of scan, given the window that the 8-bit ones have."""
        if self.windows and self.windows != (window,):
            raise InputError(
                f"The model was trained with the window {' and '.join(map(str, self.windows))}, "
                f"which --window cannot change to {window}. Leave it out for scans in Hounsfield "
                "units. For 8-bit images, train with the one window in which they were saved."
            )
        return self.model_copy(update={"windows": (window,), "eight_bit": True})

    def check(self, name: str, scan: Scan | ScanSummary) -> None:
        if scan.hounsfield and not self.windows:
            raise InputError(
                f"{name}: the scan is in Hounsfield units, but the model was trained on 8-bit "
                "images whose window it does not know. Name that window with --window."
            )
        if not scan.hounsfield and not self.eight_bit:
            raise InputError(
                f"{name}: the scan is 8-bit, but the model was trained on Hounsfield units with "
                f"the window {' and '.join(map(str, self.windows))}. Give it the original scan "
                "or, if the images were saved in the model's one window, say so with --window."
            )
        if self.field_of_view_mm and scan.pixel_spacing_mm is None:
            raise InputError(
                f"{name}: the scan has no pixel spacing, which preprocessing.field_of_view_mm "
                "needs. Use DICOM or NIfTI, or train without that setting."
            )

    def check_within(self, name: object, given: bool) -> None:
        if given != self.within:
            how, remedy = ("with", "Give them") if self.within else ("without", "Leave them out")
            raise InputError(
                f"{name}: the model was trained {how} organ masks (--within). {remedy} here too."
            )

    def prepare(self, scan: Scan, slices: slice = slice(None)) -> Prepared:
        self.check(scan.name, scan)
        _check_values(scan)
        organ = scan.organ if self.within else None
        if self.within and (organ is None or not organ.any()):
            raise InputError(
                f"{scan.name}: the model looks only within an organ, and this scan's mask is "
                "missing or empty. Give the mask with --within."
            )
        transform = choose_crop(scan, self.crop, self.field_of_view_mm, organ)
        rows, columns = transform.rows, transform.columns
        if max(rows.length, columns.length) > _WIDEST_VIEW * max(rows.limit, columns.limit):
            raise InputError(
                f"{scan.name}: with a pixel spacing of {scan.pixel_spacing_mm} mm the scan would "
                "be a speck in the view. Check its spacing and preprocessing.field_of_view_mm."
            )
        windows = [window.for_scan(scan.header_window) for window in self.windows]
        wanted = scan.pixels[slices]
        images = np.empty((len(wanted), self.channels, self.size, self.size), np.uint8)
        for pixels, image in zip(wanted, images, strict=True):
            for channel in range(self.channels):
                grey = apply_window(pixels, *windows[channel]) if scan.hounsfield else pixels
                image[channel] = transform.to_image(grey, self.size)
        if organ is not None:
            for mask, image in zip(organ[slices], images, strict=True):
                _confine(image, transform.to_image(mask * np.uint8(255), self.size) > 0)
        return Prepared(images, transform)


def _confine(image: NDArray[np.uint8], organ: NDArray[np.bool_]) -> None:
    """A mask often leaves out a lesion in the organ's midst or at its very edge. Both are kept."""
    from scipy import ndimage

    kept = ndimage.binary_fill_holes(ndimage.maximum_filter(organ, len(organ) // 256 * 2 + 1))
    image[:] = np.maximum(image, 1) * kept


def _check_values(scan: Scan) -> None:
    """The readers guarantee this; a `Scan` made by hand may not."""
    if not scan.hounsfield and scan.pixels.dtype != np.uint8:
        raise InputError(f"{scan.name}: without Hounsfield units the pixels must be uint8.")
    if scan.pixels.dtype.kind == "f" and not np.isfinite(scan.pixels).all():
        raise InputError(f"{scan.name}: some pixels are not numbers. Set them to -1024, as air.")
