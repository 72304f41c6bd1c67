"""Evaluation computes figures and their intervals: arrays go in, and numbers come out."""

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
    "multiclass_metrics",
    "paired_differences",
    "within_scan_auroc",
]
