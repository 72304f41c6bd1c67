"""Nested cross-validation splits the patients, fits, calibrates and predicts."""

from ctmil.validation.cross_validation import CrossValidated, cross_validate, predict_held_out
from ctmil.validation.experiment import Experiment
from ctmil.validation.splits import Fold, make_folds

__all__ = [
    "CrossValidated",
    "Experiment",
    "Fold",
    "cross_validate",
    "make_folds",
    "predict_held_out",
]
