"""A prediction is what a model says about one scan."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ctmil.errors import InputError, nearest
from ctmil.preprocessing.crop import WHOLE_SLICE, CropTransform, Floats, Grid


@dataclass(frozen=True)
class Finding:
    """It is the result for one target, or for one class of a target with several."""

    probability: float
    predicted: bool
    threshold: float | None
    """A probability at or above it is positive. It is None if the likeliest class decides."""
    slice_scores: NDArray[np.float64] = field(repr=False)
    """They run from 0 to 1 and compare between scans. With slice labels they are probabilities."""
    slices_predicted: NDArray[np.bool_] | None = field(repr=False)
    """It is None unless the model learned from slice labels."""
    slice_threshold: float | None
    """It is the `threshold` of the slices, and None too without `slices_predicted`."""
    weights: Floats = field(repr=False)
    """[slice or LSTM window, position] are the raw pooling weights, which sum to 1 in any scan."""
    slice_weights: Floats = field(repr=False)
    """Each is a slice's weight, or the mean of the windows that cover it."""
    heat: Floats = field(repr=False)
    """[slice, cell row, cell column] says where to look within each slice, from 0 to 1."""
    share: float = 1.0
    """Where a patient's scans are one bag, this scan has this share of the pooling's weights."""


@dataclass(frozen=True)
class Prediction:
    """`target` may be left out wherever the model has just one."""

    findings: Mapping[str, Finding]
    transform: CropTransform = field(repr=False)
    grid: Grid = field(repr=False)

    @property
    def probabilities(self) -> dict[str, float]:
        return {target: finding.probability for target, finding in self.findings.items()}

    @property
    def slice_scores(self) -> dict[str, NDArray[np.float64]]:
        return {target: finding.slice_scores for target, finding in self.findings.items()}

    @property
    def locates(self) -> bool:
        """With one vector for each slice, the maps are flat and `peaks` mean nothing."""
        return self.grid != WHOLE_SLICE

    def finding(self, target: str | None = None) -> Finding:
        if target is None and len(self.findings) == 1:
            return next(iter(self.findings.values()))
        if target is None or target not in self.findings:
            raise InputError(f"Name one of the targets. {nearest(target or '', self.findings)}")
        return self.findings[target]

    def maps(self, target: str | None = None, slices: slice = slice(None)) -> Floats:
        """Returns evidence from 0 to 1 in the shape of `Scan.pixels`. All scans share a scale."""
        finding = self.finding(target)
        evidence = finding.heat * finding.slice_scores[:, None, None].astype(np.float32)
        return self.transform.to_scan(evidence[slices], self.grid)

    def peaks(self, target: str | None = None) -> NDArray[np.intp]:
        """Returns the row and column of the hottest pixel of each slice's map."""
        return self.transform.peaks(self.finding(target).heat, self.grid)
