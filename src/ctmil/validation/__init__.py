"""Nested cross-validation splits the patients, fits, calibrates and predicts."""

from ctmil.validation.cross_validation import CrossValidated, cross_validate
from ctmil.validation.experiment import Experiment
from ctmil.validation.splits import Fold, locked_test_fold, make_fold, make_folds

__all__ = [
    "CrossValidated",
    "Experiment",
    "Fold",
    "cross_validate",
    "locked_test_fold",
    "make_fold",
    "make_folds",
]
