"""A member is one trained network of an ensemble. This module has the one route that scores it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Self

import torch
from torch import Tensor, nn

from ctmil.config.settings import Training
from ctmil.networks import Encoder
from ctmil.preprocessing.crop import CropTransform
from ctmil.runtime.device import Runtime, upload
from ctmil.runtime.executor import side_by_side
from ctmil.tasks import Tasks


@dataclass(frozen=True)
class Bag:
    """A bag is one scan as a model takes it. Its parts are computed or read when they are asked."""

    features: Callable[[Encoder], Tensor]
    """It returns that encoder's maps, [slice, row, column, feature]."""
    images: Callable[[], Tensor]
    transform: CropTransform

    @classmethod
    def of(cls, inputs: Tensor, transform: CropTransform, runtime: Runtime) -> Self:
        """`inputs` are the prepared images, or the embeddings."""
        return cls(lambda encoder: encoder.encode_scan(inputs, runtime), lambda: inputs, transform)


@dataclass(frozen=True)
class Logits:
    """A member gives these for one scan, uncalibrated. The last axis of each is the output."""

    scan_logits: Tensor
    overview: Tensor
    """It is a second score of the whole scan, which validation may blend in, or else 0."""
    slice_logits: Tensor


@dataclass(frozen=True)
class MemberOutput(Logits):
    """Beside its logits, a member says where in the scan it looked."""

    salience: Tensor
    """[slice, output] is the log of how much each slice stands out in this scan."""
    weights: Tensor
    """[slice or window, position, output] are the pooling's weights, which sum to 1."""
    heat: Tensor
    """[slice, row, column, output] says where to look within each slice, from 0 to 1."""


class MILModel(nn.Module):
    """It is the part of a member that follows the encoder. Each method has its own kind."""

    looks_across_slices = False
    """Its slices cannot be taught one by one."""
    maps_by_gradient = False
    """Its heat is Grad-CAM, which an exported graph cannot hold."""

    @abstractmethod
    def forward(
        self, maps: Tensor, from_pixels: Tensor | None, tasks: Tasks, runtime: Runtime
    ) -> MemberOutput:
        """Scores one scan. Export traces this, so it must take a symbolic number of slices."""

    @abstractmethod
    def forward_features(self, maps: Tensor) -> Tensor:
        """Does the work that treats each slice on its own, and can therefore be cut into chunks."""

    @abstractmethod
    def standardise_by(self, mean: Tensor, deviation: Tensor) -> None:
        """Takes the statistics of each feature over the training patients."""

    def rate_factor(self, parameter: str, settings: Training) -> float:
        """Returns what the learning rate is multiplied by for the parameter of this name."""
        return 1

    @classmethod
    def read_pixels(
        cls, networks: Sequence[Self], bag: Bag, runtime: Runtime
    ) -> Sequence[Tensor | None]:
        """Returns each network's `from_pixels`. They are read together, to share the work."""
        return [None] * len(networks)


@dataclass(frozen=True, eq=False)
class Member:
    encoder: Encoder
    network: MILModel
    tasks: Tasks


def score_members(members: Sequence[Member], bag: Bag, runtime: Runtime) -> list[MemberOutput]:
    """Validation, prediction and export all score a scan here. The results are on the CPU."""
    networks = [member.network for member in members]
    from_pixels = dict(zip(members, networks[0].read_pixels(networks, bag, runtime), strict=True))

    def score(maps: Tensor, member: Member) -> MemberOutput:
        output = member.network(maps.detach(), from_pixels[member], member.tasks, runtime)
        return MemberOutput(*(part.detach().cpu() for part in vars(output).values()))

    outputs: list[MemberOutput] = []
    for encoder, sharing in groupby(members, lambda member: member.encoder):
        maps = bag.features(encoder).to(runtime.device)
        spread = side_by_side if maps.is_cpu and not torch.compiler.is_exporting() else map
        outputs += spread(partial(score, maps), sharing)
    return outputs


def smooth(logits: Tensor, weights: float | Sequence[float]) -> Tensor:
    """Blends [slice, output] along the slices. The first and last stand in for their gaps."""
    padded = torch.cat([logits[:1], logits, logits[-1:]])
    return logits + (padded[:-2] + padded[2:] - 2 * logits) * upload(weights, logits.device)


def stretch(heat: Tensor) -> Tensor:
    """Scales each slice from its own lowest to its highest. One without contrast is evenly 1."""
    low = heat.amin(dim=(1, 2), keepdim=True)
    span = heat.amax(dim=(1, 2), keepdim=True) - low
    return torch.where(span > 0, (heat - low) / span, 1)
