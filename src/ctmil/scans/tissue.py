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
_QUANTILES = (np.arange(32) + 0.5) / 32
_OUTSIDE_SLABS = 4
_OUTSIDE_CELLS = 8
_ABOVE_AIR_HU = -900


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
    body_aspect: float | None
    """Its width over its depth."""
    quantiles: tuple[float, ...]
    """Of the body's values, evenly spaced."""
    outside: tuple[float, ...]
    """See `measure_outside`."""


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
    depth, width = body.any(axis=(0, 2)).sum(), body.any(axis=(0, 1)).sum()
    rows_mm, columns_mm = scan.pixel_spacing_mm or (1.0, 1.0)
    return Tissue(
        body_fraction=float(body.mean()),
        body_width_mm=width_mm,
        lung_fraction=fraction(-950, _BODY_HU),
        bone_fraction=fraction(_BONE_HU, np.inf),
        fat_fraction=fraction(*_FAT_HU),
        median=float(np.median(values if values.size else sample)),
        body_aspect=float(width * columns_mm / (depth * rows_mm)) if values.size else None,
        quantiles=tuple(np.quantile(values if values.size else sample, _QUANTILES).tolist()),
        outside=tuple(measure_outside(scan, step).round(5).tolist()),
    )


def measure_outside(scan: Scan, step: int) -> NDArray[np.float64]:
    """What any slice shows beyond the body: the highest and the mean density above air in each
    cell of a grid, the same for the whole image, and the level and spread of the air."""
    from scipy import ndimage

    air, dense = (_ABOVE_AIR_HU, 1000) if scan.hounsfield else (_BODY_GREY, 255)
    rows, columns = scan.pixels.shape[1:]
    shown, clear = np.zeros((rows, columns), np.float32), np.ones((rows, columns), bool)
    for slab in np.array_split(scan.pixels, min(_OUTSIDE_SLABS, len(scan.pixels))):
        brightest = slab.max(axis=0)
        body = body_mask(brightest[::step, ::step], scan.hounsfield)
        # The margin keeps the skin's blurred edge, which is anatomy, out of it.
        beyond = ~ndimage.maximum_filter(body, max(min(body.shape) // 40, 1) * 2 + 3)
        beyond = beyond.repeat(step, axis=0).repeat(step, axis=1)[:rows, :columns]
        np.maximum(shown, beyond * (brightest.astype(np.float32) - air) / (dense - air), out=shown)
        clear &= beyond
    edges = [np.arange(_OUTSIDE_CELLS) * side // _OUTSIDE_CELLS for side in (rows, columns)]
    highest, total = (
        fold.reduceat(fold.reduceat(shown, edges[1], axis=1), edges[0]).ravel()
        for fold in (np.maximum, np.add)
    )
    means = total * total.size / shown.size
    middle = scan.pixels[len(scan.pixels) // 2, ::step, ::step]
    empty = middle[(clear & (shown == 0))[::step, ::step]]
    level = [empty.mean(dtype=float), empty.std(dtype=float)] if empty.size else [0.0, 0.0]
    return np.concatenate([highest, means, [highest.max(), means.mean()], level])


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
