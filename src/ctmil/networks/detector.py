"""The default head: a logit for every cell of a fine map, beside an overview of the whole scan."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctmil.config.settings import Network
from ctmil.networks.encoder import Encoder
from ctmil.networks.head import Head, feature_scale
from ctmil.networks.scaling import Scaling, scaled_linear
from ctmil.networks.spotter import Spotter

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

    so it starts as "either kind of lesion", and the labels decide which of the three it is. With a
    spotter, the three are interpolated to its finer cells, and its logits are added to d and l. A
    slice's logit is the log of the mean exponential over its cells.
    """

    mean: Tensor
    scale: Tensor
    overview_weight: Tensor
    overview_bias: Tensor

    def __init__(
        self, coarse: int, fine: int, outputs: int, width: int = 64, spotter: Spotter | None = None
    ) -> None:
        super().__init__()
        self.coarse, self.fine, self.outputs = coarse, fine, outputs
        self.register_buffer("mean", torch.zeros(fine))
        self.register_buffer("scale", torch.ones(fine))
        self.register_buffer("overview_weight", torch.zeros(outputs, 2 * coarse))
        self.register_buffer("overview_bias", torch.zeros(outputs))
        self.cell = nn.Linear(fine, width)
        self.surround = nn.Conv2d(width, width, 3, padding=1)
        self.readout = nn.Linear(width, 2 + 2 * outputs)
        nn.init.zeros_(self.readout.weight)
        nn.init.zeros_(self.readout.bias)
        self.priors = nn.Parameter(torch.zeros(3, outputs))
        self.spotter = spotter

    def forward(self, maps: Tensor, spots: Tensor | None = None) -> Tensor:
        """[slice, output]. `spots` are the spotter's logits."""
        return self.pool(self.cells(self.describe(maps), spots))

    def describe(self, maps: Tensor) -> Tensor:
        """The three exponents, [slice, row, column, 3, output]."""
        denser, less_dense, own, shift = self._read(maps).split(
            [1, 1, self.outputs, self.outputs], -1
        )
        ways = torch.stack([own + _OWN_PRIOR, denser + shift, less_dense + shift], dim=-2)
        return ways + _PRIOR_PACE * self.priors

    def cells(self, described: Tensor, spots: Tensor | None = None) -> Tensor:
        """The logit of each cell, [slice, row, column, output]."""
        if spots is None:
            return described.logsumexp(dim=-2)
        ways = described.flatten(3).permute(0, 3, 1, 2).contiguous()
        ways = functional.interpolate(ways, spots.shape[2:], mode="bilinear")
        # How far below rare the spotter's logits fall is chance, and differs between seeds.
        evidence = functional.pad((spots - _RARE).clamp(min=-2), (0, 0, 0, 0, 1, 0))
        ways = ways.unflatten(1, (3, self.outputs)) + evidence[:, :, None]
        return torch.logsumexp(ways, dim=1).permute(0, 2, 3, 1)

    def pool(self, cells: Tensor) -> Tensor:
        return cells.logsumexp(dim=(1, 2)) - math.log(cells.shape[1] * cells.shape[2])

    def planted_logits(self, maps: Tensor) -> Tensor:
        """[slice, row, column, 2]: that a cell was made denser, and less dense."""
        return self._read(maps)[..., :2] + _RARE

    def overview(self, maps: Tensor) -> Tensor:
        """[output]: a linear score of one scan's summary. It is fitted, not trained."""
        return self.overview_weight @ self.summarise(maps) + self.overview_bias

    def summarise(self, maps: Tensor) -> Tensor:
        """Each coarse feature's mean over the scan, then its deviation between the slices."""
        slices = self.condense(maps)[:, 0, 0]
        mean = slices.mean(dim=0)
        return torch.cat([mean, (slices - mean).square().mean(dim=0).sqrt()])

    def condense(self, maps: Tensor) -> Tensor:
        """One cell for each slice, which `overview` and `summarise` take in place of the maps."""
        return maps[..., : self.coarse].mean(dim=(1, 2), keepdim=True, dtype=torch.float32)

    def standardise_by(self, mean: Tensor, deviation: Tensor) -> None:
        self.mean.copy_(mean[self.coarse :].view(4, -1).mean(dim=0))
        self.scale.copy_(feature_scale(deviation[self.coarse :].view(4, -1).mean(dim=0)))

    def _read(self, maps: Tensor) -> Tensor:
        fine = maps[..., self.coarse :].unflatten(-1, (2, 2, self.fine)).transpose(2, 3)
        cells = fine.flatten(3, 4).flatten(1, 2)
        hidden = scaled_linear(cells, [self.cell], Scaling(self.mean, self.scale)).relu()
        hidden = hidden + self.surround(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).relu()
        logits: Tensor = self.readout(hidden)
        return logits.float()


def make_head(encoder: Encoder, outputs: int, settings: Network) -> Head | Detector:
    if settings.pooling != "detector":
        return Head(encoder.features, outputs, settings)
    coarse = encoder.features - 4 * encoder.fine_features
    spotter = Spotter(encoder.channels).requires_grad_(False) if settings.spotter else None
    return Detector(coarse, encoder.fine_features, outputs, settings.width or 64, spotter)
