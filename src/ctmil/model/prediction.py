"""What a model says about one scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ctmil.errors import InputError, nearest
from ctmil.model.cells import WHOLE_SLICE
from ctmil.preprocessing.placement import Floats, Grid, Placement


@dataclass(frozen=True)
class Finding:
    """For one target, or one class of a target with several."""

    probability: float
    predicted: bool
    threshold: float | None
    """A probability at or above it is positive. None where the likeliest class is the decision."""
    slice_scores: NDArray[np.float64] = field(repr=False)
    """From 0 to 1 and comparable between scans. With slice labels they are probabilities."""
    slices_predicted: NDArray[np.bool_] | None = field(repr=False)
    """None unless the model learned from slice labels."""
    slice_threshold: float | None
    """As `threshold`, for the slices. None too without `slices_predicted`."""
    weights: Floats = field(repr=False)
    """[slice or LSTM window, position]: raw pooling weights, which sum to 1 in any scan."""
    slice_weights: Floats = field(repr=False)
    """A slice's weight, or the mean of the windows that cover it."""
    heat: Floats = field(repr=False)
    """[slice, cell row, cell column]: where to look within each slice, from 0 to 1."""


@dataclass(frozen=True)
class Prediction:
    """`target` may be left out wherever the model has just one."""

    findings: Mapping[str, Finding]
    placement: Placement = field(repr=False)
    grid: Grid = field(repr=False)

    @property
    def probabilities(self) -> dict[str, float]:
        return {target: finding.probability for target, finding in self.findings.items()}

    @property
    def slice_scores(self) -> dict[str, NDArray[np.float64]]:
        return {target: finding.slice_scores for target, finding in self.findings.items()}

    @property
    def locates(self) -> bool:
        """False with one vector for each slice: the maps are flat, and `peaks` mean nothing."""
        return self.grid != WHOLE_SLICE

    def finding(self, target: str | None = None) -> Finding:
        if target is None and len(self.findings) == 1:
            return next(iter(self.findings.values()))
        if target is None or target not in self.findings:
            raise InputError(f"Name one of the targets. {nearest(target or '', self.findings)}")
        return self.findings[target]

    def maps(self, target: str | None = None, slices: slice = slice(None)) -> Floats:
        """Evidence from 0 to 1 in the shape of `Scan.pixels`, on one scale for all scans."""
        finding = self.finding(target)
        evidence = finding.heat * finding.slice_scores[:, None, None].astype(np.float32)
        return self.placement.to_scan(evidence[slices], self.grid)

    def peaks(self, target: str | None = None) -> NDArray[np.intp]:
        """[slice, 2]: the row and column of the hottest pixel of each slice's map."""
        return self.placement.peaks(self.finding(target).heat, self.grid)
