"""Calibrating a fold on its inner validation patients."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ctmil.cohort import Case, output_spans
from ctmil.config.inputs import Target
from ctmil.evaluation import (
    choose_threshold,
    fit_calibration,
    fit_multiclass_calibration,
    within_scan_auroc,
)
from ctmil.model import Calibration, Description, Fold, Opinion
from ctmil.model.description import smooth
from ctmil.training.bags import known_slice_labels

_SMOOTHINGS = (0.0, 1 / 8, 1 / 4, 1 / 3)


def calibrate_fold(
    number: int, encoders: tuple[int, ...], opinions: Mapping[Case, Opinion], model: Description
) -> Fold:
    """`opinions` come from members that left those patients out."""
    labelled = model.slice_labelled
    scans = _calibrate(
        np.stack([opinion.scan_logits for opinion in opinions.values()]),
        np.stack([case.labels for case in opinions]),
        model.targets,
        # A scan can hold slices of several classes.
        exclusive=[not by_slice for by_slice in labelled],
    )
    labels = np.concatenate([known_slice_labels(case, labelled) for case in opinions])

    def logits(weights: ArrayLike) -> NDArray[np.float32]:
        return np.concatenate([smooth(one.slice_logits, weights) for one in opinions.values()])

    choices = _SMOOTHINGS if model.network.smooth_slices else _SMOOTHINGS[:1]
    merits = [list(map(_auroc, logits(choice).T, labels.T)) for choice in choices]
    smoothing = tuple(choices[best] for best in np.argmax(merits, axis=0))
    slices = _calibrate(logits(smoothing), labels, model.targets, exclusive=labelled)
    return Fold(number=number, encoders=encoders, scans=scans, slices=slices, smoothing=smoothing)


def _auroc(scores: NDArray[np.float32], labels: NDArray[np.float32]) -> float:
    return within_scan_auroc(labels, scores, np.zeros(len(labels)), draws=1).value or 0.0


def _calibrate(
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
