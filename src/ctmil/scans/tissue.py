"""The body's outline, what it is made of, and which part of the body that suggests."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from ctmil.scans.scan import Scan

Anatomy = Literal["head", "chest", "abdomen", "unknown"]

_BODY_HU = -500
_BODY_GREY = 10
_BONE_HU = 250
_FAT_HU = (-150, -30)
_SAMPLE_SLICES = 9
_SAMPLE_SIDE = 128


class Tissue(BaseModel):
    """Measured on a subsample. Lung, bone and fat are fractions of the body, and 0 without HU."""

    model_config = ConfigDict(frozen=True)

    body_fraction: float
    """Of the image."""
    body_width_mm: float | None
    """From right to left, in the median slice."""
    lung_fraction: float
    bone_fraction: float
    fat_fraction: float
    median: float


def body_mask(image: NDArray[Any], hounsfield: bool) -> NDArray[np.bool_]:
    """The filled outline of the body in one slice, without the couch, head rest or lettering."""
    from scipy import ndimage

    dense = image > (_BODY_HU if hounsfield else _BODY_GREY)
    # Thin shells go first: a hollow couch would otherwise be filled and pass for a body.
    side = max(min(image.shape) // 128 * 2 + 1, 3) if min(image.shape) >= 96 else 1
    solid = ndimage.maximum_filter(ndimage.minimum_filter(dense, side), side)
    parts, count = ndimage.label(solid)
    if count == 0:
        return np.zeros(image.shape, bool)
    areas = np.bincount(parts.ravel())
    areas[0] = 0
    kept = (areas >= areas.max() / 4)[parts]
    # The thin wall between a lung and the air may not have survived, so regrow before filling.
    kept = dense & ndimage.maximum_filter(kept, 2 * side - 1)
    spaces, _ = ndimage.label(np.pad(~kept, 1, constant_values=True))
    return np.asarray(spaces[1:-1, 1:-1] != spaces[0, 0])


def measure_tissue(scan: Scan) -> Tissue:
    slices, rows, columns = scan.pixels.shape
    step = max(min(rows, columns) // _SAMPLE_SIDE, 1)
    chosen = np.unique(((np.arange(_SAMPLE_SLICES) + 0.5) * slices / _SAMPLE_SLICES).astype(int))
    sample = scan.pixels[chosen, ::step, ::step]
    body = np.stack([body_mask(image, scan.hounsfield) for image in sample])
    values = sample[body]

    def fraction(low: float, high: float) -> float:
        if not (scan.hounsfield and values.size):
            return 0.0
        return float(np.mean((values >= low) & (values < high)))

    width_mm = None
    if scan.pixel_spacing_mm is not None and values.size:
        widths = body.any(axis=1).sum(axis=1)
        width_mm = float(np.median(widths[widths > 0]) * step * scan.pixel_spacing_mm[1])
    return Tissue(
        body_fraction=float(body.mean()),
        body_width_mm=width_mm,
        lung_fraction=fraction(-950, _BODY_HU),
        bone_fraction=fraction(_BONE_HU, np.inf),
        fat_fraction=fraction(*_FAT_HU),
        median=float(np.median(values if values.size else sample)),
    )


def judge_anatomy(tissue: Tissue) -> Anatomy:
    """A head is narrow, bony and lean; a chest holds lung; an abdomen is wide and holds neither."""
    width_mm = tissue.body_width_mm
    if tissue.body_fraction < 0.02:
        return "unknown"
    if tissue.lung_fraction > 0.12 and (width_mm is None or width_mm > 200):
        return "chest"
    narrow = tissue.fat_fraction < 0.15 if width_mm is None else width_mm < 220
    if narrow:
        return "head" if tissue.bone_fraction > 0.06 else "unknown"
    if tissue.fat_fraction > 0.05 and tissue.bone_fraction < 0.12:
        return "abdomen"
    return "unknown"
