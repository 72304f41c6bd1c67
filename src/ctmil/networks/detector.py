"""The default head: a logit for every cell of a fine map, beside an overview of the whole scan."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctmil.config.settings import Network
from ctmil.networks.encoder import Encoder
from ctmil.networks.head import Head, feature_scale

# Where the logits for planted lesions start, since few cells have one.
_RARE = -5.0
_OWN_PRIOR = -3.0
# Adam moves a parameter by about the learning rate a step, too little for the three priors.
_PRIOR_PACE = 10


class Detector(nn.Module):
    """Takes the maps of an encoder with `fine_map`: [slice, row, column, coarse + 4 · fine].

    A two-layer convolutional network learns to find planted lesions, denser (d) and less dense
    (l), as well as the targets. A cell's logit for a target is

        log(e^(own + π₀) + e^(d + shift + π₁) + e^(l + shift + π₂))

    so it starts as "either kind of lesion", and the labels decide which of the three it is. A
    slice's logit is the log of the mean exponential over its cells.
    """

    mean: Tensor
    scale: Tensor
    overview_weight: Tensor
    overview_bias: Tensor

    def __init__(self, coarse: int, fine: int, outputs: int, width: int = 64) -> None:
        super().__init__()
        self.coarse, self.fine, self.outputs = coarse, fine, outputs
        self.register_buffer("mean", torch.zeros(fine))
        self.register_buffer("scale", torch.ones(fine))
        self.register_buffer("overview_weight", torch.zeros(outputs, coarse))
        self.register_buffer("overview_bias", torch.zeros(outputs))
        self.cell = nn.Linear(fine, width)
        self.surround = nn.Conv2d(width, width, 3, padding=1)
        self.readout = nn.Linear(width, 2 + 2 * outputs)
        nn.init.zeros_(self.readout.weight)
        nn.init.zeros_(self.readout.bias)
        self.priors = nn.Parameter(torch.zeros(3, outputs))

    def forward(self, maps: Tensor) -> Tensor:
        """[slice, output]"""
        return self.pool(self.describe(maps))

    def describe(self, maps: Tensor) -> Tensor:
        """The logit of each cell, [slice, row, column, output]."""
        denser, less_dense, own, shift = self._read(maps).split(
            [1, 1, self.outputs, self.outputs], -1
        )
        ways = torch.stack([own + _OWN_PRIOR, denser + shift, less_dense + shift], dim=-2)
        return (ways + _PRIOR_PACE * self.priors).logsumexp(dim=-2)

    def pool(self, cells: Tensor) -> Tensor:
        return cells.logsumexp(dim=(1, 2)) - math.log(cells.shape[1] * cells.shape[2])

    def planted_logits(self, maps: Tensor) -> Tensor:
        """[slice, row, column, 2]: that a cell was made denser, and less dense."""
        return self._read(maps)[..., :2] + _RARE

    def overview(self, maps: Tensor) -> Tensor:
        """[output]: a linear score of one scan's mean coarse feature. It is fitted, not trained."""
        return self.overview_weight @ self.mean_feature(maps) + self.overview_bias

    def mean_feature(self, maps: Tensor) -> Tensor:
        return maps[..., : self.coarse].mean(dim=(0, 1, 2), dtype=torch.float32)

    def standardise_by(self, mean: Tensor, deviation: Tensor) -> None:
        self.mean.copy_(mean[self.coarse :].view(4, -1).mean(dim=0))
        self.scale.copy_(feature_scale(deviation[self.coarse :].view(4, -1).mean(dim=0)))

    def _read(self, maps: Tensor) -> Tensor:
        # Scaling the weights is far less work than scaling the maps.
        weight = self.cell.weight * self.scale
        bias = self.cell.bias - (weight * self.mean).sum(dim=1)
        fine = maps[..., self.coarse :].unflatten(-1, (2, 2, self.fine)).transpose(2, 3)
        hidden = functional.linear(fine.flatten(3, 4).flatten(1, 2), weight, bias).relu()
        hidden = hidden + self.surround(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).relu()
        logits: Tensor = self.readout(hidden)
        return logits.float()


def make_head(encoder: Encoder, outputs: int, settings: Network) -> Head | Detector:
    if settings.pooling != "detector":
        return Head(encoder.features, outputs, settings)
    coarse = encoder.features - 4 * encoder.fine_features
    return Detector(coarse, encoder.fine_features, outputs, settings.width or 64)
