"""A model is an ensemble of networks, with their preprocessing and calibration."""

from ctmil.model.config import ModelConfig
from ctmil.model.model import Model, load
from ctmil.model.prediction import Prediction

__all__ = ["Model", "ModelConfig", "Prediction", "load"]
