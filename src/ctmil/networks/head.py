"""A head follows the trunk with a neck, context across slices, and a pooling."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ctmil.networks.hilo import HiLo
from ctmil.networks.lstm import spread_windows
from ctmil.networks.pooling import GatedAttention, Pooling
from ctmil.networks.scaling import Scaling, feature_scale

type Context = Callable[[int], Any]
"""Given the number of features, it builds a module that looks across slices.

The module has a `width`, and turns [slice, feature] into [slice or window, width].
"""


@dataclass(frozen=True)
class HeadOutput:
    bag_logits: Tensor
    """[bag, output]"""
    slice_logits: Tensor
    """[slice, output], with the slices of all bags in a row."""
    instance_scores: tuple[Tensor, ...]
    """Each bag has [slice or window, position, 2, output]: see `Pooling.score_instances`."""


class Head(nn.Module):
    """It classifies bags of feature maps. Each part is built from the number of its features.

    `forward_features` treats each slice on its own and leaves little of it, so that a scan can pass
    through in chunks. `forward_bags` then looks across slices.
    """

    mean: Tensor
    scale: Tensor

    def __init__(
        self,
        features: int,
        pooling: Callable[[int], Pooling] = GatedAttention,
        *,
        standardise: bool = False,
        width: int | None = None,
        hilo: Callable[[int], HiLo] | None = None,
        hilo_residual: bool = False,
        context: Sequence[Context] = (),
        whole_slices: bool = False,
    ) -> None:
        super().__init__()
        self.standardise, self.hilo_residual = standardise, hilo_residual
        self.whole_slices = whole_slices or bool(context)
        if standardise:
            self.register_buffer("mean", torch.zeros(features))
            self.register_buffer("scale", torch.ones(features))
        self.projection = nn.Linear(features, width) if width else None
        width = width or features
        self.norm = nn.LayerNorm(width) if hilo and hilo_residual else nn.Identity()
        self.hilo = hilo(width) if hilo else None
        self.context = nn.Sequential()
        for build in context:
            self.context.append(module := build(width))
            width = module.width
        self.pooling = pooling(width)

    def forward(self, maps: Tensor, lengths: Sequence[int] | None = None) -> HeadOutput:
        """`maps` is [slice, row, column, feature]: bags of `lengths` slices, one after another."""
        return self.forward_bags(self.forward_features(maps), lengths)

    def forward_features(self, maps: Tensor) -> Tensor:
        if self.whole_slices and not self.hilo:
            # What follows is linear, so the mean may come first.
            maps = maps.mean(dim=(1, 2), keepdim=True, dtype=torch.float32)
        if self.standardise:
            # Features about to be rounded may have offsets that only subtracting them first keeps.
            rounded = maps.dtype == torch.float32 and torch.is_autocast_enabled(maps.device.type)
            if not (rounded or self.whole_slices or self.projection or self.hilo):
                scaling = Scaling(self.mean, self.scale)
                return self.pooling.score_instances(maps.flatten(1, 2), scaling)
            maps = (maps - self.mean.to(maps.dtype)).mul_(self.scale.to(maps.dtype))
        if self.projection:
            maps = self.projection(maps)
        if self.hilo:
            attended = self.hilo(self.norm(maps))
            maps = maps + attended if self.hilo_residual else attended
        instances = maps.flatten(1, 2)
        if self.whole_slices:
            instances = instances.mean(dim=1, keepdim=True, dtype=torch.float32)
        return instances if self.context else self._score_instances(instances)

    def forward_slices(self, features: Tensor, lengths: Sequence[int] | None = None) -> Tensor:
        """Returns just the slices' logits, which spares the work on each bag."""
        if self.context:
            return self.forward_bags(features, lengths).slice_logits
        return self.pooling.pool(features).logits

    def forward_bags(self, features: Tensor, lengths: Sequence[int] | None = None) -> HeadOutput:
        bags = features.split(list(lengths)) if lengths else (features,)
        if self.context:
            scores = tuple(self._score_instances(self.context(bag[:, 0]))[:, None] for bag in bags)
            spread = map(spread_windows, scores, [bag.shape[0] for bag in bags], strict=True)
            slice_logits = torch.cat([slices[:, 0, 1] for slices in spread])
        else:
            scores, slice_logits = bags, self.forward_slices(features)
        instances = [bag.flatten(0, 1) for bag in scores]
        if len(bags) == 1:
            pooled = self.pooling.pool(instances[0][None])
        else:
            present = [bag.new_ones(len(bag), dtype=torch.bool) for bag in instances]
            pooled = self.pooling.pool(pad_sequence(instances, True), pad_sequence(present, True))
        return HeadOutput(pooled.logits, slice_logits, scores)

    def standardise_by(self, mean: Tensor, deviation: Tensor) -> None:
        self.mean.copy_(mean)
        self.scale.copy_(feature_scale(deviation))

    def _score_instances(self, instances: Tensor) -> Tensor:
        """A few instances are scored in float32, since in bfloat16 scans' logits would tie."""
        exact = torch.autocast(instances.device.type, enabled=False)
        with exact if self.whole_slices else nullcontext():
            return self.pooling.score_instances(instances)
