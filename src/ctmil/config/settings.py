"""These are all the settings of a run. The presets are TOML files that change the defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ctmil.config.inputs import OutlineFiles, Reading, Section, Table
from ctmil.config.threshold import BALANCED, Threshold
from ctmil.config.windows import Window
from ctmil.errors import nearest
from ctmil.methods import METHODS
from ctmil.methods.attention.settings import AttentionArchitecture, AttentionTraining
from ctmil.methods.dense.settings import DenseArchitecture, DenseTraining, refuse_conflicts
from ctmil.methods.pcrl.settings import Pretraining

Seed = Annotated[int, Field(ge=0, lt=2**32)]
Combination = Literal["separate", "any", "first", "first-alone"]

USUAL_EPOCHS = 14
"""Without `training.epochs`, a cohort of ordinary size is trained for this many."""
EMBEDDINGS = "embeddings"
"""This is the `trunk.name` of a model that takes the user's embeddings."""
OWN_PREFIX = "module:"
"""This starts the `trunk.name` of a module that the user brought."""


class Preprocessing(Section):
    """A scan is turned into square 8-bit images."""

    windows: tuple[Window, ...] = Field(default=(), max_length=3)
    """Each is a channel. For 8-bit scans, it is the one window in which they were saved."""
    default_window: Window | None = None
    """It is used when `windows` is empty. Without it, the anatomy decides."""
    size: int = Field(default=256, ge=32, le=2048)
    crop: bool = False
    """The network sees the square around the body, and not the whole image."""
    field_of_view_mm: PositiveFloat | None = None
    """The network sees a square of this side, so that all scans have one pixel size."""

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
    """The trunk is the network that encodes each image."""

    name: str = "resnet18.a1_in1k"
    weights: str = "pretrained"
    """They are `pretrained`, `random`, a local file, or what `pretrain` wrote."""
    frozen: bool = True
    stages: PositiveInt = 1
    """This many of the last stages are joined into the map."""
    fine_map: bool = False
    """The stage before the last and density histograms are added, at twice the resolution."""
    patch_size: Annotated[int, Field(ge=16)] | None = None
    """Each patch of this side is encoded on its own."""
    normalise: bool = True
    """The input is shifted and scaled as the pretrained weights expect."""
    allow_seen_scans: bool = False
    """Scans on which the encoder was pre-trained are scored, and the results record that."""

    @property
    def own(self) -> bool:
        return self.name.startswith(OWN_PREFIX)


class Network(DenseArchitecture, AttentionArchitecture):
    """This section holds the keys of every method, and `pooling` chooses the one that runs."""

    pooling: str = "attention"
    smooth_slices: bool = False
    """Each slice's logit is blended with its neighbours', as far as inner validation bears out."""

    @field_validator("pooling")
    @classmethod
    def _registered(cls, name: str) -> str:
        if name not in METHODS:
            raise ValueError(f"There is no pooling {name!r}. {nearest(name, METHODS)}")
        return name


class Training(DenseTraining, AttentionTraining):
    """Every method trains with Adam on batches of bags."""

    epochs: PositiveInt | None = None
    """Without a value, it follows from the number of a fold's training scans."""
    learning_rate: PositiveFloat = 1e-3
    trunk_rate_factor: PositiveFloat = 1.0
    weight_decay: NonNegativeFloat = 0.0
    schedule: Literal["cosine", "constant"] = "cosine"
    scans_per_step: PositiveInt = 1
    slices_per_step: PositiveInt = 1
    steps_per_epoch: PositiveInt | None = None
    """Each epoch ends after this many steps."""
    mirror: bool = False
    """Left and right are swapped in half of the steps."""
    class_weights: bool = True
    keep: Literal["last", "best"] = "last"
    """`best` is the epoch with the least loss on the inner validation patients."""
    patience: PositiveInt | None = None


class Validation(Section):
    """Outer folds are scored. Inner folds split the rest, to stop and to calibrate."""

    folds: int = Field(default=5, ge=2)
    fold_seed: Seed | None = None
    """It draws the outer folds. Without it, the run's seed does."""
    test_fold: str | None = None
    """This fold alone is scored, as a fixed test set. A fold named `test` is by default."""
    training_share: float = Field(default=1, gt=0, le=1)
    """Each fold learns from this share of its training patients, as for a learning curve."""
    inner_folds: int = Field(default=5, ge=2)
    members: PositiveInt | None = None
    """Each outer fold has this many networks, and each leaves out another inner fold. By default
    every inner fold has one if the trunk is frozen, which is cheap. Otherwise there is just one."""
    reuse_folds: bool = False
    """The other outer folds serve as inner folds, if they are as many and are alike. Members of
    two folds then have the same training patients, and are trained once."""
    ensemble: Literal["all", "one-a-fold"] = "all"
    """These members score new scans. A model of one fold always uses all."""

    @property
    def inner_parts(self) -> int:
        """The training patients are cut into this many parts, so that each member has its own."""
        return max(self.inner_folds, self.members or 1)


class Hardware(Section):
    """These settings change nothing beyond rounding."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    chunk_slices: PositiveInt | None = None


class Settings(Section):
    """They hold all that decides a run, apart from the scans and the table."""

    preset: str = "auto"
    seed: Seed = 0
    task: Combination = "separate"
    """It says how several label columns become targets."""
    threshold: str = BALANCED
    """This rule chooses the probability from which a scan is called positive."""
    skip_unreadable: bool = False
    reading: Reading = Reading()
    table: Table = Table()
    outlines: OutlineFiles = OutlineFiles()
    preprocessing: Preprocessing = Preprocessing()
    trunk: Trunk = Trunk()
    network: Network = Network()
    training: Training = Training()
    validation: Validation = Validation()
    pretraining: Pretraining = Pretraining()
    hardware: Hardware = Hardware()

    def without_hardware(self) -> Self:
        """A run is known by these, so that it can be resumed on other hardware."""
        return self.model_copy(update={"hardware": Hardware()})

    @field_validator("threshold")
    @classmethod
    def _is_a_rule(cls, text: str) -> str:
        Threshold.parse(text)
        return text

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size, patch_size = self.preprocessing.size, self.trunk.patch_size
        if patch_size and size % patch_size:
            raise ValueError(
                f"preprocessing.size ({size}) must be a multiple of "
                f"trunk.patch_size ({patch_size})."
            )
        refuse_conflicts(self)
        if patch_size and self.trunk.fine_map:
            raise ValueError(
                "trunk.fine_map is for whole slices. For patches, use --preset patch-mil."
            )
        return self
