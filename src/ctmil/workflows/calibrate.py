"""Calibrating a fold on its inner validation patients."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import output_spans
from ctmil.config.inputs import Target
from ctmil.evaluation import choose_threshold, fit_calibration, fit_multiclass_calibration
from ctmil.model import Calibration


def calibrate(
    logits: NDArray[np.float32],
    labels: NDArray[np.float32],
    targets: Sequence[Target],
    exclusive: Sequence[bool],
) -> Calibration:
    """Arrays are [row, output]. `exclusive` says, by output, whether a row has just one class."""
    slopes, intercepts, ranges = list[float](), list[float](), []
    for _, span in output_spans(targets):
        if span.stop - span.start > 1 and exclusive[span.start]:
            slope, shifts = fit_multiclass_calibration(logits[:, span], labels[:, span])
            fits = [(slope, shift) for shift in shifts]
            ranges.append((span.start, span.stop))
        else:
            fits = list(map(fit_calibration, logits[:, span].T, labels[:, span].T))
        slopes += [slope for slope, _ in fits]
        intercepts += [intercept for _, intercept in fits]
    calibration = Calibration(
        slopes=tuple(slopes), intercepts=tuple(intercepts), thresholds=(), exclusive=tuple(ranges)
    )
    thresholds = map(choose_threshold, calibration.probabilities(logits).T, labels.T)
    return calibration.model_copy(update={"thresholds": tuple(thresholds)})
