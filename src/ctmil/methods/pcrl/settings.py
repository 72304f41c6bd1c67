"""These are the `pretraining` settings."""

from typing import Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from ctmil.config.inputs import Section
from ctmil.methods.settings import Fraction


class Pretraining(Section):
    steps: NonNegativeInt = 0
    """In `train`, more than 0 pre-trains inside each fold."""
    batch_patches: int = Field(default=256, ge=2)
    optimiser: Literal["sgd", "adam"] = "sgd"
    learning_rate: PositiveFloat = 0.005
    momentum: Fraction = 0.9
    weight_decay: NonNegativeFloat = 1e-4
    queue_size: PositiveInt = 16384
    temperature: PositiveFloat = 0.2
    encoder_momentum: Fraction = 0.999
    reconstruct_key: bool = True
    second_pass: bool = False
    keep_constant_patches: bool = False
