"""Evaluation turns arrays into metrics, intervals and calibration."""

from ctmil.evaluation.calibration import (
    choose_threshold,
    fit_calibration,
    fit_multiclass_calibration,
)
from ctmil.evaluation.intervals import Estimate
from ctmil.evaluation.metrics import (
    auroc,
    binary_metrics,
    multiclass_metrics,
    paired_differences,
    within_scan_auroc,
)

__all__ = [
    "Estimate",
    "auroc",
    "binary_metrics",
    "choose_threshold",
    "fit_calibration",
    "fit_multiclass_calibration",
    "multiclass_metrics",
    "paired_differences",
    "within_scan_auroc",
]
