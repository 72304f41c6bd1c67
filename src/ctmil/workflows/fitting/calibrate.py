"""Calibrating a fold on its inner validation patients."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import Case, output_spans
from ctmil.config.inputs import Target
from ctmil.evaluation import (
    auroc,
    choose_threshold,
    fit_calibration,
    fit_multiclass_calibration,
)
from ctmil.model import Calibration, Description, Fold, Opinion
from ctmil.model.description import Blend
from ctmil.training.bags import known_slice_labels

_NEIGHBOUR_WEIGHTS = (0.0, 1 / 8, 1 / 4, 1 / 3)
_OVERVIEW_SHARES = (0.0, 0.25, 0.5)


def calibrate_fold(
    number: int, encoders: tuple[int, ...], opinions: Mapping[Case, Opinion], model: Description
) -> Fold:
    """`opinions` come from members that left those patients out."""
    labelled = model.slice_labelled
    of_scans = np.stack([case.labels for case in opinions])
    of_slices = np.concatenate([known_slice_labels(case, labelled) for case in opinions])
    scan_blend = _scan_blend(list(opinions.values()), of_scans)

    def slice_logits(blend: Blend) -> NDArray[np.float32]:
        return np.concatenate([blend.slice_logits(opinion) for opinion in opinions.values()])

    choices = [
        Blend(overview=tuple(share * np.array(scan_blend.overview)), neighbours=(weight,))
        for share in (_OVERVIEW_SHARES if any(scan_blend.overview) else [0])
        for weight in (_NEIGHBOUR_WEIGHTS if model.network.smooth_slices else [0])
    ]
    merits = [list(map(_auroc, slice_logits(choice).T, of_slices.T)) for choice in choices]
    best = [choices[index] for index in np.argmax(merits, axis=0)]
    slice_blend = Blend(
        overview=tuple(blend.overview[output] for output, blend in enumerate(best)),
        neighbours=tuple(blend.neighbours[0] for blend in best),
    )
    scan_logits = np.stack([scan_blend.scan_logits(opinion) for opinion in opinions.values()])
    return Fold(
        number=number,
        encoders=encoders,
        # A scan can hold slices of several classes.
        scans=_calibrate(scan_logits, of_scans, model.targets, [not one for one in labelled]),
        slices=_calibrate(slice_logits(slice_blend), of_slices, model.targets, labelled),
        scan_blend=scan_blend,
        slice_blend=slice_blend,
    )


def _scan_blend(opinions: Sequence[Opinion], labels: NDArray[np.float32]) -> Blend:
    """The two scores are added as log odds, each calibrated alone, so a weak one counts little."""
    own = np.stack([opinion.scan_logits for opinion in opinions], axis=1)
    overview = np.stack([opinion.overview for opinion in opinions], axis=1)
    return Blend(
        overview=tuple(
            fit_calibration(b, truth)[0] / fit_calibration(a, truth)[0]
            if _auroc(b, truth) > 0.5
            else 0
            for a, b, truth in zip(own, overview, labels.T, strict=True)
        )
    )


def _auroc(scores: NDArray[np.float32], labels: NDArray[np.float32]) -> float:
    return auroc(labels, scores, np.zeros(len(labels)), draws=0).value or 0.0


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
