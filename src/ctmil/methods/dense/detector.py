"""The detector gives a logit for every cell of a fine map, beside an overview of the whole scan."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctmil.networks.chunks import FEATURE_CHUNK_SLICES, in_chunks
from ctmil.networks.scaling import Scaling, feature_scale, scaled_linear
from ctmil.runtime.device import Runtime
from ctmil.tasks import Tasks
from ctmil.training.member import MemberOutput, MILModel, stretch

# Where the logits for planted lesions start, since few cells have one.
RARE = -5.0
_OWN_PRIOR = -3.0
# Adam moves a parameter by about the learning rate a step, too little for the three priors.
PRIOR_PACE = 10
_RIDGE_PER_FEATURE = 0.3


class Detector(MILModel):
    """It takes the maps of an encoder with `fine_map`: [slice, row, column, coarse + 4 · fine].

    A two-layer convolutional network learns to find planted lesions, denser (d) and less dense
    (l), as well as the targets. A cell's logit for a target is

        log(e^(own + π₀) + e^(d + shift + π₁) + e^(l + shift + π₂))

    so it starts as "either kind of lesion", and the labels decide which of the three it is. A
    slice's logit is the log of the mean exponential over its cells.
    """

    training_stride = 1
    """Training joins this many of a spotter's cells along each axis, which costs less."""

    mean: Tensor
    scale: Tensor
    overview_weight: Tensor
    overview_bias: Tensor

    def __init__(self, coarse: int, fine: int, outputs: int, width: int = 64) -> None:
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

    @torch.no_grad()
    def forward(
        self, maps: Tensor, from_pixels: Tensor | None, tasks: Tasks, runtime: Runtime
    ) -> MemberOutput:
        with runtime.autocast():
            exponents = in_chunks(self.forward_features, maps, FEATURE_CHUNK_SLICES)
        cells, slices = self.score(exponents, from_pixels)
        return MemberOutput(
            scan_logits=self.pool_scan(slices, tasks),
            overview=self.overview(maps),
            slice_logits=slices,
            # logsigmoid is exported as the log of a sigmoid, which ONNX rounds to 0 below -18.
            salience=-functional.softplus(-tasks.log_odds(slices)),
            weights=cells.flatten(0, 2).softmax(dim=0).view_as(cells).flatten(1, 2),
            heat=stretch(((cells - cells.amax(dim=(1, 2), keepdim=True)) / 2).exp()),
        )

    def forward_features(self, maps: Tensor) -> Tensor:
        """Returns the three exponents, [slice, row, column, 3, output]."""
        denser, less_dense, own, shift = self._read(maps).split(
            [1, 1, self.outputs, self.outputs], -1
        )
        ways = torch.stack([own + _OWN_PRIOR, denser + shift, less_dense + shift], dim=-2)
        return ways + PRIOR_PACE * self.priors

    def score(self, exponents: Tensor, spots: Tensor | None) -> tuple[Tensor, Tensor]:
        """Returns the logits of the cells and of the slices, as they are after training."""
        cells = self.cells(exponents, spots)
        return cells, self.pool(cells)

    def cells(self, exponents: Tensor, spots: Tensor | None, mirrored: bool = False) -> Tensor:
        """Returns the logit of each cell, [slice, row, column, output]."""
        return exponents.logsumexp(dim=-2)

    def with_evidence(self, exponents: Tensor, evidence: Tensor) -> Tensor:
        """Returns finer cells, with [slice, 2, output, row, column] added to d and l."""
        ways = exponents.flatten(3).permute(0, 3, 1, 2).contiguous()
        ways = functional.interpolate(ways, evidence.shape[3:], mode="bilinear")
        # How far below rare a spotter's logits fall is chance, and differs between seeds.
        evidence = functional.pad(evidence.clamp(min=-2), (0, 0, 0, 0, 0, 0, 1, 0))
        ways = ways.unflatten(1, (3, self.outputs)) + evidence
        return torch.logsumexp(ways, dim=1).permute(0, 2, 3, 1)

    def pool_scan(self, slices: Tensor, tasks: Tasks) -> Tensor:
        return tasks.pool_slices(slices)

    def pool(self, cells: Tensor) -> Tensor:
        return cells.logsumexp(dim=(1, 2)) - math.log(cells.shape[1] * cells.shape[2])

    def planted_logits(self, maps: Tensor) -> Tensor:
        """Returns [slice, row, column, 2]: that a cell was made denser, and less dense."""
        return self._read(maps)[..., :2] + RARE

    def overview(self, maps: Tensor) -> Tensor:
        """Returns a linear score of one scan's summary for each output."""
        return self.overview_weight @ self.summarise(maps) + self.overview_bias

    def summarise(self, maps: Tensor) -> Tensor:
        """Returns each coarse feature's mean over the scan, then its deviation between slices."""

        def slice_means(chunk: Tensor) -> Tensor:
            return chunk[..., : self.coarse].mean(dim=(1, 2), dtype=torch.float32)

        slices, weights = in_chunks(slice_means, maps, FEATURE_CHUNK_SLICES), self.weigh(maps)
        mean = (weights * slices).sum(dim=0) / weights.sum()
        spread = (weights * (slices - mean).square()).sum(dim=0) / weights.sum()
        return torch.cat([mean, spread.sqrt()])

    def weigh(self, maps: Tensor) -> Tensor:
        """Returns [slice, 1]: how much each slice counts in the summary."""
        return torch.ones_like(maps[:, 0, 0, :1], dtype=torch.float32)

    def fit_overview(self, summaries: Tensor, labels: Tensor) -> None:
        """Fits a ridge regression of each output's labels, [scan, output], on the summaries."""
        for output, column in enumerate(labels.T):
            if len(column[known := ~column.isnan()].unique()) < 2:
                continue
            deviation, centre = torch.std_mean(summaries[known], dim=0, correction=0)
            scale = feature_scale(deviation)
            rows = (summaries[known] - centre) * scale
            # They are standardised, so that scores are of a logit's size however rare the class.
            truth = (column[known] - column[known].mean()) / column[known].std()
            ridge = _RIDGE_PER_FEATURE * len(scale) * torch.eye(len(scale))
            weight = scale * torch.linalg.solve(rows.T @ rows + ridge, rows.T @ truth)
            self.overview_weight[output] = weight.float()
            self.overview_bias[output] = float(-weight @ centre)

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
