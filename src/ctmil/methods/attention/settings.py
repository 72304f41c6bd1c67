"""Attention MIL adds these keys to the `network` and `training` settings."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from ctmil.config.inputs import Section
from ctmil.methods.settings import Architecture, Fraction


class AttentionArchitecture(Architecture):
    hilo: bool = False
    high_fraction: Fraction = 0.5
    heads: PositiveInt = 16
    hilo_window: PositiveInt = 2
    hilo_residual: bool = False
    instance: Literal["position", "slice"] = "position"
    """With context across slices, it is always the slice."""
    lstm: bool = False
    window_slices: PositiveInt = 5
    lstm_width: PositiveInt = 256
    attention_width: PositiveInt = 128
    neutral_start: bool = False
    """The network starts from even attention and zero logits."""
    locate: bool = True
    """The maps say where in a slice the network looked. Otherwise they only rank the slices."""


class AttentionTraining(Section):
    attention_rate_factor: PositiveFloat = 1.0
