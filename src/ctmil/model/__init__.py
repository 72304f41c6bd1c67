"""Networks with their preprocessing and calibration."""

from ctmil.model.description import Calibration, Description, Fold, smooth
from ctmil.model.member import Member, Opinion, encode, scan_logits, spot
from ctmil.model.model import Model, load
from ctmil.model.prediction import Prediction

__all__ = [
    "Calibration",
    "Description",
    "Fold",
    "Member",
    "Model",
    "Opinion",
    "Prediction",
    "encode",
    "load",
    "scan_logits",
    "smooth",
    "spot",
]
