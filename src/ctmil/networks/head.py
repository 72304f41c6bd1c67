"""Everything after the trunk: neck, context and pooling."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ctmil.config.settings import Network
from ctmil.errors import InputError
from ctmil.networks.hilo import HiLo
from ctmil.networks.lstm import WindowLSTM, spread_windows
from ctmil.networks.pooling import GatedAttention, MaxPooling, MeanPooling, Pooling
from ctmil.networks.scaling import Scaling


@dataclass(frozen=True)
class Scores:
    bag_logits: Tensor
    """[bag, output]"""
    slice_logits: Tensor
    """[slice, output], the slices of all bags in a row."""
    ratings: tuple[Tensor, ...]
    """For each bag, [slice or LSTM window, position, 2, output]: see `Pooling.rate`."""


class Head(nn.Module):
    """Classifies bags of feature maps.

    `describe` treats each slice on its own and leaves little of it, so a scan can pass through in
    chunks. `score` then looks across slices.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, features: int, outputs: int, settings: Network) -> None:
        super().__init__()
        self.settings = settings
        self.whole_slices = settings.lstm or settings.instance == "slice"
        if settings.standardise:
            self.register_buffer("mean", torch.zeros(features))
            self.register_buffer("scale", torch.ones(features))
        width = settings.width or features
        self.projection = nn.Linear(features, width) if settings.width else nn.Identity()
        self.hilo = self.lstm = None
        if settings.hilo:
            if width % settings.heads:
                raise InputError(
                    f"HiLo cannot share {width} features among {settings.heads} heads. "
                    "Set network.width to a multiple of network.heads."
                )
            self.norm = nn.LayerNorm(width) if settings.hilo_residual else nn.Identity()
            self.hilo = HiLo(width, settings.heads, settings.high_fraction, settings.hilo_window)
        if settings.lstm:
            self.lstm = WindowLSTM(width, settings.lstm_width, settings.window_slices)
            width = settings.lstm_width
        self.pooling = _pooling(width, outputs, settings)

    def forward(self, maps: Tensor, lengths: Sequence[int] | None = None) -> Scores:
        """`maps` is [slice, row, column, feature]: bags of `lengths` slices, one after another."""
        return self.score(self.describe(maps), lengths)

    def describe(self, maps: Tensor) -> Tensor:
        if self.whole_slices and not self.hilo:
            # What follows is linear, so the mean may come first.
            maps = maps.mean(dim=(1, 2), keepdim=True, dtype=torch.float32)
        if self.settings.standardise:
            # Features about to be rounded may have offsets that only subtracting them first keeps.
            rounded = maps.dtype == torch.float32 and torch.is_autocast_enabled(maps.device.type)
            if not (rounded or self.whole_slices or self.settings.width or self.hilo):
                return self.pooling.rate(maps.flatten(1, 2), Scaling(self.mean, self.scale))
            maps = (maps - self.mean.to(maps.dtype)).mul_(self.scale.to(maps.dtype))
        maps = self.projection(maps)
        if self.hilo:
            attended = self.hilo(self.norm(maps))
            maps = maps + attended if self.settings.hilo_residual else attended
        instances = maps.flatten(1, 2)
        if self.whole_slices:
            instances = instances.mean(dim=1, keepdim=True, dtype=torch.float32)
        return instances if self.lstm else self._rate(instances)

    def _rate(self, instances: Tensor) -> Tensor:
        """A few instances are rated in float32: in bfloat16, scans' logits would be tied."""
        exact = torch.autocast(instances.device.type, enabled=False)
        with exact if self.whole_slices else nullcontext():
            return self.pooling.rate(instances)

    def score_slices(self, described: Tensor, lengths: Sequence[int] | None = None) -> Tensor:
        """Just the `slice_logits` of `score`, sparing the work on each bag."""
        if self.lstm:
            return self.score(described, lengths).slice_logits
        return self.pooling.pool(described).logits

    def score(self, described: Tensor, lengths: Sequence[int] | None = None) -> Scores:
        bags = described.split(list(lengths)) if lengths else (described,)
        if self.lstm:
            ratings = tuple(self._rate(self.lstm(bag[:, 0]))[:, None] for bag in bags)
            spread = map(spread_windows, ratings, [bag.shape[0] for bag in bags])
            slice_logits = torch.cat([slices[:, 0, 1] for slices in spread])
        else:
            ratings = bags
            slice_logits = self.score_slices(described)
        instances = [bag.flatten(0, 1) for bag in ratings]
        if len(bags) == 1:
            pooled = self.pooling.pool(instances[0][None])
        else:
            present = [bag.new_ones(len(bag), dtype=torch.bool) for bag in instances]
            pooled = self.pooling.pool(pad_sequence(instances, True), pad_sequence(present, True))
        return Scores(pooled.logits, slice_logits, ratings)

    def standardise_by(self, mean: Tensor, deviation: Tensor) -> None:
        self.mean.copy_(mean)
        self.scale.copy_(feature_scale(deviation))


def feature_scale(deviation: Tensor) -> Tensor:
    """The floor keeps a feature that is almost constant in training from being blown up."""
    return (deviation + 0.1 * deviation.mean() + 1e-6).reciprocal()


def _pooling(features: int, outputs: int, settings: Network) -> Pooling:
    pooling: Pooling
    if settings.pooling == "attention":
        pooling = GatedAttention(features, outputs, settings.attention_width)
    else:
        pooling = {"mean": MeanPooling, "max": MaxPooling}[settings.pooling](features, outputs)
    if settings.neutral_start:
        for name, parameter in pooling.named_parameters():
            if not name.startswith("gates"):
                nn.init.zeros_(parameter)
    return pooling
