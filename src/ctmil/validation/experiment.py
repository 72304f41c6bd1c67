"""An experiment holds all that is settled before any network learns."""

from collections.abc import Sequence
from dataclasses import dataclass

from ctmil.cohort import Cohort
from ctmil.config.settings import Settings
from ctmil.methods.method import Method
from ctmil.model import ModelConfig
from ctmil.training.sources import BagSource
from ctmil.validation.splits import Fold


@dataclass(frozen=True)
class Experiment:
    settings: Settings
    """They are resolved, and repeat the run."""
    cohort: Cohort
    method: Method
    source: BagSource
    folds: Sequence[Fold]
    """These outer folds are scored."""
    config: ModelConfig
    """The model will have it, once its folds are added."""
    pretrained_on: Sequence[str]
    """The encoder saw the patients of these scored scans in pre-training."""
