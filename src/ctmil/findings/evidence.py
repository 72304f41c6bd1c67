"""A map is kept in the network's own cells, which are far fewer than the scan's pixels."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ctmil.preprocessing.crop import WHOLE_SLICE, CropTransform, Floats, Grid

if TYPE_CHECKING:
    from ctmil.model import Prediction


@dataclass(frozen=True)
class CellMap:
    cells: Floats
    """[slice, cell row, cell column] run from 0 to 1."""
    transform: CropTransform
    grid: Grid

    @classmethod
    def of_evidence(cls, prediction: Prediction, target: str) -> CellMap:
        """These are the cells that `Prediction.maps` spreads over the pixels."""
        finding = prediction.finding(target)
        cells = finding.heat * finding.slice_scores[:, None, None].astype(np.float32)
        return cls(cells, prediction.transform, prediction.grid)

    @classmethod
    def of_attention(cls, prediction: Prediction, target: str) -> CellMap:
        """Divides the raw weights by the largest in their bag.

        The bag is the slice where slices were labelled. Pooling over whole slices gives flat maps.
        """
        finding = prediction.finding(target)
        shape = finding.heat.shape
        if finding.weights.shape[1] == 1:
            weights, bag = np.broadcast_to(finding.slice_weights[:, None, None], shape), None
        else:
            weights = finding.weights.reshape(shape)
            bag = None if finding.slices_predicted is None else (1, 2)
        largest = np.maximum(weights.max(axis=bag, keepdims=True), np.finfo(np.float32).tiny)
        return cls(weights / largest, prediction.transform, prediction.grid)

    @property
    def locates(self) -> bool:
        return self.grid != WHOLE_SLICE

    @cached_property
    def weights(self) -> tuple[Floats, Floats]:
        """They are [pixel, cell], for the rows and for the columns."""
        _, rows, columns = self.cells.shape
        down, across = self.transform.rows, self.transform.columns
        return down.weights(self.grid, rows), across.weights(self.grid, columns)

    @cached_property
    def within_scan(self) -> Floats:
        """A crop may reach past the scan's edges, and the cells that lie there are 0."""
        down, across = (weights.any(axis=0) for weights in self.weights)
        return np.asarray(self.cells * np.outer(down, across), np.float32)

    def draw(self, slices: slice = slice(None)) -> Floats:
        """Returns these slices in the shape of `Scan.pixels`."""
        return self.transform.to_scan(self.cells[slices], self.grid)
