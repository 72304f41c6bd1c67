"""A finding is a peak of the evidence, with all that is connected to it above half its height."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from ctmil.findings.evidence import CellMap
from ctmil.preprocessing.crop import Floats

MOST_FINDINGS = 10
_LEAST_SCORE = 0.02
"""Only a scan's first finding may be weaker than this."""


@dataclass(frozen=True)
class Candidate:
    """This is a finding that a map proposes. Places are indices in `Scan.pixels`, ends included."""

    score: float
    first: int
    last: int
    peak_index: int
    peak: tuple[int, int] | None
    """It is the row and column. A model with one vector for each slice has none, and no `box`."""
    box: tuple[int, int, int, int] | None
    """Its edges are the top, left, bottom and right."""


@dataclass(frozen=True)
class _Region:
    peak_index: int
    height: float
    first: int
    cells: Floats
    """These are the region's slices, from `first` on. All other peaks are taken out of them."""


def find_candidates(evidence: CellMap) -> list[Candidate]:
    """Lists the findings, the strongest first. There is always at least one."""
    return [_describe(region, evidence) for region in _strongest(evidence)]


def label_volume(evidence: CellMap) -> NDArray[np.uint8]:
    """Gives each pixel of the scan the number of its finding, counted from 1, or else 0."""
    down, across = evidence.weights
    labels = np.zeros((len(evidence.cells), len(down), len(across)), np.uint8)
    for number, region in reversed(list(enumerate(_strongest(evidence), 1))):
        for index, cells in enumerate(region.cells, region.first):
            labels[index][_upper_half(down @ cells @ across.T, region.height)] = number
    return labels


def _strongest(evidence: CellMap) -> Iterator[_Region]:
    return islice(_regions(evidence.within_scan), MOST_FINDINGS)


def _regions(cells: Floats) -> Iterator[_Region]:
    from scipy import ndimage

    free, tops = cells.copy(), cells.max(axis=(1, 2))
    free_tops, least = tops.copy(), 0.0
    while (height := float(free_tops.max())) >= least:
        index, least = int(free_tops.argmax()), _LEAST_SCORE
        row, column = divmod(int(free[index].argmax()), cells.shape[2])
        gaps = np.flatnonzero(tops < height / 2)
        start, stop = (
            gaps[gaps < index].max(initial=-1) + 1,
            gaps[gaps > index].min(initial=len(tops)),
        )
        slab = cells[start:stop]
        parts, _ = ndimage.label(slab >= height / 2, np.ones((3, 3, 3)))
        own = parts == parts[index - start, row, column]
        # A peak whose region holds one that was taken before is only a shoulder of that one.
        is_new = free[start:stop][own].min() >= 0
        free[start:stop][own] = -1
        free_tops[start:stop] = free[start:stop].max(axis=(1, 2))
        if is_new:
            first, last = np.flatnonzero(own.any(axis=(1, 2)))[[0, -1]].tolist()
            slab, own = slab[first : last + 1], own[first : last + 1]
            kept = np.where(own | (slab < height / 2), slab, 0)
            yield _Region(index, height, int(start) + first, kept)


def _describe(region: _Region, evidence: CellMap) -> Candidate:
    from scipy import ndimage

    index = region.peak_index
    first, last = region.first, region.first + len(region.cells) - 1
    if not evidence.locates:
        return Candidate(region.height, first, last, index, None, None)
    # Where cells nearly tie, the hottest pixel need not lie beside the highest of them.
    near = ndimage.maximum_filter(region.cells[index - first], 3) >= region.height / 2
    around = evidence.cells[index : index + 1] * near
    peak_row, peak_column = evidence.transform.peaks(around, evidence.grid)[0].tolist()
    (top, bottom), (left, right) = (
        np.flatnonzero(_upper_half(weights @ region.cells.max(axis=others), region.height))[[0, -1]]
        for weights, others in zip(evidence.weights, [(0, 2), (0, 1)], strict=True)
    )
    box = min(top, peak_row), min(left, peak_column), max(bottom, peak_row), max(right, peak_column)
    top, left, bottom, right = map(int, box)
    peak = peak_row, peak_column
    return Candidate(region.height, first, last, index, peak, (top, left, bottom, right))


def _upper_half(pixels: Floats, height: float) -> NDArray[np.bool_]:
    """No pixel need lie at a cell's very centre, so the highest one always counts."""
    return np.asarray(pixels >= min(height / 2, float(pixels.max())))
