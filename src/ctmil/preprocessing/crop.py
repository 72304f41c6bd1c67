"""A crop says which part of a scan the network sees, and leads back to the scan's own pixels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ctmil.scans import Scan, body_mask

type Floats = NDArray[np.float32]

_OUTLINE_SLICES = 16
_OUTLINE_SIDE = 128
_MARGIN, _ORGAN_MARGIN = 1.03, 1.1
_LEAST_SHARE_OF_BODY = 0.7
"""Without this limit, a scan that only grazes the organ would be magnified beyond recognition."""


@dataclass(frozen=True)
class Grid:
    """A grid says where a map's cells look, in fractions of the prepared image's side."""

    first: float
    step: float

    @classmethod
    def even(cls, cells: Sequence[int]) -> Grid:
        """The cells, given as rows and columns, cover the whole image evenly."""
        return WHOLE_SLICE if max(cells) == 1 else cls(0.5 / max(cells), 1 / max(cells))


WHOLE_SLICE = Grid(0.5, 1e9)
"""Its one cell is so wide that the map is flat."""


@dataclass(frozen=True)
class Span:
    """These pixels are seen along one axis of a scan. They may reach past its edges."""

    start: int
    length: int
    limit: int

    def weights(self, grid: Grid, cells: int) -> Floats:
        """Returns [pixel, cell] for linear interpolation, fading to 0 beyond the outer cells."""
        fractions = (np.arange(self.limit) + 0.5 - self.start) / self.length
        distances = (fractions[:, None] - grid.first) / grid.step - np.arange(cells)
        seen = (fractions > 0) & (fractions < 1)
        return np.asarray(np.maximum(1 - np.abs(distances), 0) * seen[:, None], np.float32)


@dataclass(frozen=True)
class CropTransform:
    """The network sees this box of the scan, which is square in millimetres."""

    rows: Span
    columns: Span

    @classmethod
    def even(cls, cells: Sequence[int], pixels: Sequence[int]) -> CropTransform:
        """A grid has one step, so the axis with fewer cells reaches past the slice."""
        spans = zip(cells, pixels, strict=True)
        return cls(*(Span(0, round(side * max(cells) / count), side) for count, side in spans))

    def to_scan(self, maps: Floats, grid: Grid) -> Floats:
        """Turns [slice, cell row, cell column] into [slice, row, column] of `Scan.pixels`."""
        down, across = self._weights(maps, grid)
        return np.asarray(down @ maps @ across.T)

    def peaks(self, maps: Floats, grid: Grid) -> NDArray[np.intp]:
        """Finds the hottest pixel of each slice of `to_scan`, without making the whole map."""
        down, across = self._weights(maps, grid)
        rows, columns = _corners(down), _corners(across)
        hottest = (down[rows] @ maps @ across[columns].T).reshape(len(maps), -1).argmax(axis=1)
        return np.stack([rows[hottest // len(columns)], columns[hottest % len(columns)]], axis=1)

    def to_image(self, pixels: NDArray[np.uint8], size: int) -> NDArray[np.uint8]:
        """Cuts the box out of one slice of the scan, and resizes it."""
        rows, columns = self.rows, self.columns
        box = (columns.start, rows.start, columns.start + columns.length, rows.start + rows.length)
        view = Image.fromarray(pixels).crop(box)
        return np.asarray(view.resize((size, size), Image.Resampling.BILINEAR))

    def _weights(self, maps: Floats, grid: Grid) -> tuple[Floats, Floats]:
        return self.rows.weights(grid, maps.shape[1]), self.columns.weights(grid, maps.shape[2])


def _corners(weights: Floats) -> NDArray[np.intp]:
    """Returns the pixels beside each cell's centre. Between them a map is linear."""
    beside = weights.argmax(axis=0)[:, None] + np.array([-1, 0, 1])
    return np.unique(beside.clip(0, len(weights) - 1))


def choose_crop(
    scan: Scan, crop: bool, field_of_view_mm: float | None, organ: NDArray[np.bool_] | None = None
) -> CropTransform:
    shape = np.array(scan.pixels.shape[1:])
    spacing = np.array(scan.pixel_spacing_mm or (1.0, 1.0))
    low, high = _body_box(scan) if crop else (np.zeros(2), shape)
    side = ((high - low) * spacing).max() * (_MARGIN if crop else 1)
    if crop and organ is not None:
        inside = np.argwhere(organ.any(axis=0))
        low, high = inside.min(axis=0), inside.max(axis=0) + 1
        side = max(((high - low) * spacing).max() * _ORGAN_MARGIN, side * _LEAST_SHARE_OF_BODY)
    lengths = np.maximum(np.rint((field_of_view_mm or side) / spacing), 1)
    starts = (low + high - lengths) // 2
    return CropTransform(
        *(Span(*map(int, axis)) for axis in zip(starts, lengths, shape, strict=True))
    )


def _body_box(scan: Scan) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The box is taken from every slice, since the slice that is skipped could hold the finding."""
    from scipy import ndimage

    step = max(min(scan.pixels.shape[1:]) // _OUTLINE_SIDE, 1)
    slabs = np.array_split(scan.pixels[:, ::step, ::step], min(_OUTLINE_SLICES, len(scan.pixels)))
    outlines = np.stack([body_mask(slab.max(axis=0), scan.hounsfield) for slab in slabs])
    # A head rest can touch the body, but is far thinner.
    side = min(outlines.shape[1:]) // 40 * 2 + 1
    body = ndimage.grey_opening(outlines, size=(1, side, side)).any(axis=0)
    inside = np.argwhere(body if body.mean() > 0.02 else np.ones_like(body))
    return inside.min(axis=0) * step, (inside.max(axis=0) + 1) * step
