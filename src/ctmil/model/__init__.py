"""A model is an ensemble of networks, with their preprocessing and calibration."""

from ctmil.model.config import ModelConfig
from ctmil.model.model import Model, load
from ctmil.model.prediction import Prediction

Description = ModelConfig

__all__ = ["Description", "Model", "ModelConfig", "Prediction", "load"]
