"""The default network joins a detector on the trunk's maps with a spotter on the pixels."""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from ctmil.methods.dense.atlas import ATLAS_SIDE
from ctmil.methods.dense.detector import PRIOR_PACE, RARE, Detector
from ctmil.methods.dense.spotter import BLACK, CELL_SIDE, Spotter, scale_pixels
from ctmil.networks.chunks import over_images
from ctmil.networks.density import BINS
from ctmil.runtime.device import Runtime, upload
from ctmil.runtime.tensors import digest
from ctmil.tasks import Tasks
from ctmil.training.member import Bag

_OUTSIDE = -12.0
"""A cell outside the organ, or in an empty slice, has this logit. No other has one as low."""
_OTHER_KIND = -3
_ENOUGH_TISSUE = 0.05
_SHARPNESS = 4
_MIDLINE_SHARPNESS = 8
_SCAN_TEMPERATURE = 2


class SpottingDetector(Detector):
    """The spotter's logit for an output is added to both of the detector's kinds of lesion.

    The detector knows more of the surroundings, but with few patients it learns them by heart. So
    the result is blended with the spotter's own, by a share that inner validation decides.
    """

    training_stride = 2

    spotter_share: Tensor
    atlas: Tensor
    """It is added to the cells only in scoring, since training shows mirror images too."""
    is_finding: Tensor
    """It is False for a class such as "normal", which has no lesion to spot."""
    confined: Tensor
    """It is True if a pixel of 0 lies outside the organ."""

    def __init__(self, coarse: int, fine: int, outputs: int, width: int, channels: int) -> None:
        super().__init__(coarse, fine, outputs, width)
        self.spotter = Spotter(channels, outputs).requires_grad_(False)
        self._spotter_digest = ""
        self.register_load_state_dict_post_hook(_note_spotter)  # type: ignore[no-untyped-call]
        self.side = nn.Parameter(torch.zeros(outputs))
        self.register_buffer("spotter_share", torch.zeros(outputs))
        self.register_buffer("atlas", torch.zeros(outputs, ATLAS_SIDE, ATLAS_SIDE))
        self.register_buffer("is_finding", torch.ones(outputs, dtype=torch.bool))
        self.register_buffer("confined", torch.zeros(1, dtype=torch.bool))

    @classmethod
    @torch.no_grad()
    def read_pixels(cls, networks: Sequence[Self], bag: Bag, runtime: Runtime) -> Sequence[Tensor]:
        """Members that have the same spotter run it once."""
        keys = [network._spotter_digest or id(network) for network in networks]
        distinct = dict(zip(keys, networks, strict=True))

        def logits(chunk: Tensor) -> Tensor:
            chunk = upload(chunk, runtime.device).float()
            scaled = scale_pixels(chunk).to(runtime.dtype)
            grey = functional.avg_pool2d(chunk, CELL_SIDE)
            return torch.stack([one._spot(scaled, grey) for one in distinct.values()], dim=1)

        spots = over_images(logits, bag.images(), runtime).unbind(1)
        return [spots[list(distinct).index(key)] for key in keys]

    def cells(self, exponents: Tensor, spots: Tensor | None, mirrored: bool = False) -> Tensor:
        """A bias for the patient's side follows the anatomy into a mirror image.

        Mirroring would otherwise contradict a label such as "left lung".
        """
        assert spots is not None
        spots = spots.float()
        across = torch.linspace(-1, 1, exponents.shape[2], device=exponents.device)
        side = (across * (-_MIDLINE_SHARPNESS if mirrored else _MIDLINE_SHARPNESS)).tanh()
        exponents = exponents + side[:, None, None] * (PRIOR_PACE * self.side)
        cells = self.with_evidence(exponents, (spots - RARE)[:, None].expand(-1, 2, -1, -1, -1))
        return torch.where(spots.permute(0, 2, 3, 1) > _OUTSIDE, cells, _OUTSIDE)

    def score(self, exponents: Tensor, spots: Tensor | None) -> tuple[Tensor, Tensor]:
        assert spots is not None
        prior, share = self._prior(spots).permute(0, 2, 3, 1), self.spotter_share
        cells, own = self.cells(exponents, spots) + prior, spots.permute(0, 2, 3, 1) + prior
        slices = self.pool(cells)
        return cells + share * (own - cells), slices + share * (self.pool_spots(spots) - slices)

    @torch.no_grad()
    def prefer(self, denser: Sequence[bool]) -> None:
        """Starts each output from the one kind of planted lesion that its labels have chosen."""
        for output, own in enumerate(denser):
            self.priors[2 if own else 1, output] = _OTHER_KIND / PRIOR_PACE

    def pool_spots(self, spots: Tensor) -> Tensor:
        """Returns [slice, output]: little more than the peak, so that a small lesion counts."""
        placed = spots + self._prior(spots)
        return (_SHARPNESS * placed).logsumexp(dim=(2, 3)) / _SHARPNESS * self.is_finding

    def pool_scan(self, slices: Tensor, tasks: Tasks) -> Tensor:
        return tasks.pool_slices(slices, soft_maximum)

    def weigh(self, maps: Tensor) -> Tensor:
        """A slice that is all but black counts for nothing. The histograms are square roots."""
        first = maps[..., self.coarse :].unflatten(-1, (4, self.fine))[..., 1:BINS].float()
        tissue: Tensor = first.square().sum(dim=-1).mean(dim=(1, 2, 3))
        return (tissue / _ENOUGH_TISSUE).clamp(1e-6, 1.0)[:, None]

    def _prior(self, spots: Tensor) -> Tensor:
        """Returns the atlas for each slice. It takes no cell down to the logit of the outside."""
        prior = functional.interpolate(self.atlas[None], spots.shape[2:], mode="bilinear")
        return torch.where(spots > _OUTSIDE, prior.maximum(_OUTSIDE + 1 - spots.float()), 0)

    def _spot(self, scaled: Tensor, grey: Tensor) -> Tensor:
        empty = grey.amax(dim=(1, 2, 3), keepdim=True) <= BLACK
        outside = empty | ((grey[:, :1] == 0) & self.confined)
        logits = self.spotter(scaled).clamp(min=_OUTSIDE + 1)
        logits = torch.where(self.is_finding[:, None, None], logits, RARE)
        return torch.where(outside, _OUTSIDE, logits).to(scaled.dtype)


def _note_spotter(network: SpottingDetector, _: object) -> None:
    network._spotter_digest = digest(network.spotter.state_dict())


def soft_maximum(logits: Tensor) -> Tensor:
    """Returns the mean of [slice, output], in which higher slices weigh exponentially more.

    Cutting every slice into thinner ones leaves it as it is, unlike the mean of the highest three.
    """
    return ((logits / _SCAN_TEMPERATURE).softmax(dim=0) * logits).sum(dim=0)
