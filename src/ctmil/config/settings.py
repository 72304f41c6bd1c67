"""Every setting of a run. The presets are TOML files that change these defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ctmil.config.inputs import Reading, Section, Table
from ctmil.config.windows import Window

Fraction = Annotated[float, Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Task = Literal["separate", "any", "first", "first-alone"]

EMBEDDINGS = "embeddings"
"""The `trunk.name` of a model that takes the user's embeddings."""
OWN_PREFIX = "module:"
"""Starts the `trunk.name` of a module that the user brought."""


class Preprocessing(Section):
    """From a scan to square 8-bit images."""

    windows: tuple[Window, ...] = Field(default=(), max_length=3)
    """One per channel. For 8-bit scans, the one window in which they were saved."""
    default_window: Window | None = None
    """Used when `windows` is empty. Without it, the anatomy decides."""
    size: int = Field(default=256, ge=32, le=2048)
    crop: bool = False
    """Show the square around the body, and not the whole image."""
    field_of_view_mm: PositiveFloat | None = None
    """Show a square of this side, so that all scans have one pixel size."""

    @field_validator("windows", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        if isinstance(value, str):
            numeric = not any(character.isalpha() or character == "/" for character in value)
            return [value] if numeric else value.split(",")
        if isinstance(value, list | tuple) and value and isinstance(value[0], int | float):
            return [value]
        return value


class Trunk(Section):
    """The image network."""

    name: str = "resnet18.a1_in1k"
    weights: str = "pretrained"
    """`pretrained`, `random`, a local file, or what `pretrain` wrote."""
    frozen: bool = True
    stages: PositiveInt = 1
    """How many of the last stages are joined into the map."""
    fine_map: bool = False
    """Add the stage before the last and density histograms, at twice the resolution."""
    patch_size: Annotated[int, Field(ge=16)] | None = None
    """Encode each patch of this side on its own."""
    int8: bool = False
    """Round the weights to 8 bits, and compute in integers on a CPU that has VNNI."""
    normalise: bool = True
    """Shift and scale the input as the pretrained weights expect."""
    allow_seen_scans: bool = False
    """Score scans on which the encoder was pre-trained, and record that in the results."""

    @property
    def own(self) -> bool:
        return self.name.startswith(OWN_PREFIX)


class Network(Section):
    """What follows the trunk."""

    standardise: bool | None = None
    """Scale each feature over the training patients. Without a value: if the trunk is frozen."""
    width: PositiveInt | None = None
    """Project the trunk's features to this many."""
    hilo: bool = False
    high_fraction: Fraction = 0.5
    heads: PositiveInt = 16
    hilo_window: PositiveInt = 2
    hilo_residual: bool = False
    instance: Literal["position", "slice"] = "position"
    """With the LSTM it is always the slice."""
    lstm: bool = False
    window_slices: PositiveInt = 5
    lstm_width: PositiveInt = 256
    pooling: Literal["attention", "mean", "max", "detector"] = "attention"
    spotter: bool = False
    """Give the detector a small network's view of the pixels, and a map twice as fine."""
    overview: bool = False
    """Beside the detector, score the scan's mean feature, as far as inner validation bears out."""
    attention_width: PositiveInt = 128
    smooth_slices: bool = False
    """Blend each slice's logit with its neighbours', as far as inner validation bears out."""
    neutral_start: bool = False
    """Start from even attention and zero logits."""


class Training(Section):
    """Adam on bags."""

    epochs: PositiveInt | None = None
    """Without a value, it follows from the size of the cohort."""
    learning_rate: PositiveFloat = 1e-3
    attention_rate_factor: PositiveFloat = 1.0
    trunk_rate_factor: PositiveFloat = 1.0
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    scans_per_step: PositiveInt = 1
    slices_per_step: PositiveInt = 1
    steps_per_epoch: PositiveInt | None = None
    """End each epoch after this many steps."""
    mirror: bool = False
    """Swap left and right in half of the steps."""
    planted_per_scan: NonNegativeInt | None = None
    """Slices with a made-up lesion, for the detector. Without a value, the cohort decides."""
    spotter_steps: PositiveInt | None = None
    """Without a value, they follow from the size of the cohort."""
    positive_share: Fraction = 0.35
    """The share of a positive scan's slices that the detector takes as positive."""
    class_weights: bool = True
    keep: Literal["last", "best"] = "last"
    """`best` is the epoch with the least loss on the inner validation patients."""
    patience: PositiveInt | None = None


class Validation(Section):
    """Outer folds are scored. Inner folds split the rest, to stop and to calibrate."""

    folds: int = Field(default=5, ge=2)
    fold_seed: Seed | None = None
    """Draws the outer folds. Without it, the run's seed does."""
    test_fold: str | None = None
    """Score this fold alone, as a fixed test set."""
    inner_folds: int = Field(default=5, ge=2)
    members: PositiveInt | None = None
    """Networks per outer fold, each leaving out another inner fold. Without a value: one for
    every inner fold if the trunk is frozen, which is cheap, and otherwise just one."""


class Pretraining(Section):
    """PCRL on patches."""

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


class Hardware(Section):
    """Changes nothing beyond rounding."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    chunk_slices: PositiveInt | None = None


class Settings(Section):
    """All that decides a run, apart from the scans and the table."""

    preset: str = "auto"
    seed: Seed = 0
    task: Task = "separate"
    """How several label columns become targets."""
    skip_unreadable: bool = False
    reading: Reading = Reading()
    table: Table = Table()
    preprocessing: Preprocessing = Preprocessing()
    trunk: Trunk = Trunk()
    network: Network = Network()
    training: Training = Training()
    validation: Validation = Validation()
    pretraining: Pretraining = Pretraining()
    hardware: Hardware = Hardware()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size, patch_size = self.preprocessing.size, self.trunk.patch_size
        if patch_size and size % patch_size:
            raise ValueError(
                f"preprocessing.size ({size}) must be a multiple of "
                f"trunk.patch_size ({patch_size})."
            )
        network = self.network
        if network.pooling == "detector" and (
            network.hilo or network.lstm or network.instance == "slice" or not self.trunk.fine_map
        ):
            raise ValueError(
                "The detector needs trunk.fine_map, and takes no HiLo, LSTM or slice instances. "
                "For those, use another --preset or set network.pooling=attention."
            )
        if patch_size and self.trunk.fine_map:
            raise ValueError(
                "trunk.fine_map is for whole slices. For patches, use --preset patch-mil."
            )
        if self.trunk.int8 and (not self.trunk.frozen or self.pretraining.steps):
            raise ValueError("trunk.int8 is for a frozen trunk. Set trunk.int8=false.")
        if (self.validation.members or 1) > self.validation.inner_folds:
            raise ValueError("validation.members cannot exceed validation.inner_folds.")
        return self
