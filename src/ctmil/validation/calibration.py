"""A fold is calibrated on its members' inner validation predictions."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ctmil.cohort import Case
from ctmil.evaluation import auroc
from ctmil.model.config import Blend, FoldConfig, ValidationScores
from ctmil.tasks import Calibration, Labels, Tasks
from ctmil.tasks.platt import fit_platt
from ctmil.training.member import Logits
from ctmil.validation.splits import Fold

_NEIGHBOUR_WEIGHTS = (0.0, 1 / 8, 1 / 4, 1 / 3)
_OVERVIEW_SHARES = (0.0, 0.25, 0.5)


def calibrate_fold(
    fold: Fold,
    tasks: Tasks,
    logits: Mapping[Case, Logits],
    encoders: tuple[int, ...],
    smooth_slices: bool,
) -> FoldConfig:
    """The `logits` of each scan come from the member that left its patient out."""
    cases, outputs = list(logits), list(logits.values())
    labels = np.stack([case.labels for case in cases])
    scan_blend = _scan_blend(outputs, labels, [case.patient for case in cases])
    slice_labels = np.concatenate([tasks.slice_targets(case) for case in cases])
    slice_blend = _slice_blend(outputs, slice_labels, scan_blend, smooth_slices)
    scans = np.stack([scan_blend.scan_logits(output) for output in outputs])
    slices = _slice_logits(slice_blend, outputs)
    of_scans, of_slices = [], []
    for task in tasks:
        samples = (task.scan_sample(cases), task.scan_sample(fold.training))
        of_scans.append(task.calibrate_scans(scans[:, task.span], *samples))
        samples = (task.slice_sample(cases), task.slice_sample(fold.training))
        of_slices.append(task.calibrate_slices(slices[:, task.span], *samples))
    calibration = Calibration.concatenate(of_scans)
    return FoldConfig(
        number=fold.number,
        encoders=encoders,
        slice_labelled=fold.slice_labelled,
        scans=calibration,
        slices=Calibration.concatenate(of_slices),
        scan_blend=scan_blend,
        slice_blend=slice_blend,
        validation=validation_scores(calibration, scans, labels),
    )


def validation_scores(
    calibration: Calibration, logits: NDArray[np.float32], labels: Labels
) -> tuple[ValidationScores, ...]:
    """The arrays are [scan, output]. A new calibration's thresholds are the prevalences."""
    probabilities = calibration.probabilities(torch.from_numpy(logits)).numpy()
    return tuple(
        map(ValidationScores.of, probabilities.T, labels.T, calibration.thresholds, strict=True)
    )


def _scan_blend(outputs: Sequence[Logits], labels: Labels, patients: Sequence[str]) -> Blend:
    """The two scores are added as log odds, each calibrated alone, so a weak one counts little.

    The overview is left out unless its AUROC's 95% interval lies above chance. With few patients
    it often seems to help by telling the patients apart.
    """
    own = np.stack([output.scan_logits for output in outputs], axis=1)
    overview = np.stack([output.overview for output in outputs], axis=1)
    return Blend(
        overview=tuple(
            fit_platt(b, truth)[0] / fit_platt(a, truth)[0]
            if (auroc(truth, b, patients).low or 0) > 0.5
            else 0
            for a, b, truth in zip(own, overview, labels.T, strict=True)
        )
    )


def _slice_blend(outputs: Sequence[Logits], labels: Labels, scans: Blend, smooth: bool) -> Blend:
    """Each output takes the blend that ranks its slices best."""
    choices = [
        Blend(overview=tuple(share * np.array(scans.overview)), neighbours=(weight,))
        for share in (_OVERVIEW_SHARES if any(scans.overview) else [0])
        for weight in (_NEIGHBOUR_WEIGHTS if smooth else [0])
    ]
    merits = [
        list(map(_auroc, _slice_logits(choice, outputs).T, labels.T, strict=True))
        for choice in choices
    ]
    best = [choices[index] for index in np.argmax(merits, axis=0)]
    return Blend(
        overview=tuple(blend.overview[output] for output, blend in enumerate(best)),
        neighbours=tuple(blend.neighbours[0] for blend in best),
    )


def _slice_logits(blend: Blend, outputs: Sequence[Logits]) -> NDArray[np.float32]:
    return np.concatenate([blend.slice_logits(output) for output in outputs])


def _auroc(scores: NDArray[np.float32], labels: Labels) -> float:
    return auroc(labels, scores, np.zeros(len(labels))).value or 0.0
