"""This is the interface between a method and the rest of ctmil."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch

from ctmil.cohort import Case
from ctmil.config.settings import Settings, Training
from ctmil.methods.settings import Architecture
from ctmil.networks import Encoder
from ctmil.preprocessing.crop import Grid
from ctmil.training.member import Member, MILModel
from ctmil.training.objective import BagObjective, TrainingData
from ctmil.training.sources import BagSource
from ctmil.training.trainer import Trainer
from ctmil.training.views import View


@dataclass(frozen=True)
class Encoding:
    """The Methods paragraph says this of what comes before a method's network."""

    clause: str
    """It reads like "Each slice was encoded by a resnet18 trunk"."""
    cells: str
    """It names the cells of the maps, such as "patches"."""
    slice_labelled: bool
    smoothed: bool


class Method(ABC):
    """A method is made from its network's settings, whether for a new run or a saved model."""

    architecture_type: ClassVar[type[Architecture]]
    mirrored: ClassVar[View] = BagObjective.mirrored
    """It is the view of that name in the method's objective."""

    def __init__(self, network: Mapping[str, Any]) -> None:
        """It keeps those keys of the `network` section that are its own."""
        own = self.architecture_type.model_fields
        self.architecture = self.architecture_type(**{k: network[k] for k in own if k in network})

    @abstractmethod
    def build(self, encoder: Encoder, outputs: int) -> MILModel:
        """Returns a new network, with random weights, for the maps of this encoder."""

    @abstractmethod
    def fit(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        """Trains the member in place, with `trainer.fit` on an objective of the method's own.

        It leaves the validation patients to the trainer and to `settle`.
        """

    def settle(self, member: Member, data: TrainingData, trainer: Trainer) -> None:
        """Makes any choice that rests on the validation patients, after `fit`.

        Members that have the same training patients are fitted once, and each is then settled.
        """
        return

    @abstractmethod
    def objective(self, member: Member, data: TrainingData, trainer: Trainer) -> BagObjective:
        """Returns the loss on which a trained member goes on learning from new labels."""

    @abstractmethod
    def describe_network(self, encoding: Encoding) -> str:
        """Returns sentences for the Methods paragraph."""

    def describe_training(self, settings: Training) -> str:
        """Returns what the Methods paragraph adds to its sentence on the optimiser."""
        return ""

    def describe_plan(self, settings: Training) -> list[str]:
        """Returns what the plan that a run prints adds to the usual parts."""
        return []

    @classmethod
    def resolve(cls, settings: Settings, cases: Sequence[Case]) -> dict[str, Any]:
        """Returns values for the method's own open settings. No label may decide them."""
        return {}

    def prepare(self, source: BagSource, settings: Training) -> None:
        """Asks the source for every view that `fit` will read."""
        source.inputs()
        if self.architecture.standardise:
            source.features()
        if settings.mirror:
            source.inputs(self.mirrored)

    def locate_cells(self, encoder: Encoder) -> Grid:
        """Says where the cells of the network's heat lie in the prepared image."""
        return encoder.locate_cells()

    def standardise(self, member: Member, data: TrainingData) -> None:
        """Gives the network the statistics of the training patients' features."""
        if self.architecture.standardise:
            moments = [data.source.features()[case].moments for case in data.training]
            count, total, squares = torch.stack(moments).sum(dim=0)
            mean = total / count
            deviation = (squares / count - mean.square()).clamp(min=0).sqrt()
            member.network.standardise_by(mean, deviation)
