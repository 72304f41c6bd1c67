"""One trained network, and what it makes of a scan."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from ctmil.networks import Detector, Encoder, Head
from ctmil.networks.chunks import FEATURE_CHUNK_SLICES, in_chunks
from ctmil.networks.head import Scores
from ctmil.networks.lstm import spread_windows
from ctmil.networks.spotter import Spotter, scale_for_spotter, with_neighbours
from ctmil.runtime.device import Runtime

TOP_SLICES = 3


@dataclass(frozen=True)
class Opinion:
    """Uncalibrated, and on the CPU. The output is the last axis of each tensor."""

    scan_logits: Tensor
    overview: Tensor
    """The detector's score of the scan as a whole, and otherwise 0."""
    slice_logits: Tensor
    salience: Tensor
    """[slice, output]: the log of how much each slice stands out in this scan."""
    weights: Tensor
    """[slice or LSTM window, position, output]: the pooling's weights, which sum to 1."""
    heat: Tensor
    """[slice, row, column, output]: where to look within each slice, from 0 to 1."""


@dataclass(frozen=True, eq=False)
class Member:
    encoder: Encoder
    head: Head | Detector

    @property
    def spotter(self) -> Spotter:
        assert isinstance(self.head, Detector) and self.head.spotter
        return self.head.spotter

    @property
    def maps_by_gradient(self) -> bool:
        """Whether its heat is Grad-CAM, which an exported graph cannot hold."""
        return isinstance(self.head, Head) and self.head.whole_slices

    def examine(
        self,
        maps: Tensor,
        slice_labelled: Sequence[bool],
        runtime: Runtime,
        spots: Tensor | None = None,
    ) -> Opinion:
        """`maps` and `spots` are this member's `encode` and `spot` of one scan."""
        maps = maps.to(runtime.device).detach()
        if isinstance(self.head, Detector):
            parts = _detect(self.head, maps, spots, runtime)
        else:
            parts = _attend(self.head, maps, slice_labelled, runtime)
        return Opinion(*(part.detach().cpu() for part in parts))


@torch.no_grad()
def _detect(
    head: Detector, maps: Tensor, spots: Tensor | None, runtime: Runtime
) -> tuple[Tensor, ...]:
    assert (spots is None) == (head.spotter is None)
    with runtime.autocast():
        described = _by_slice(head.describe, maps, FEATURE_CHUNK_SLICES)
    cells = head.cells(described, spots)
    slices = head.pool(cells)
    weights = cells.flatten(0, 2).softmax(dim=0).view_as(cells).flatten(1, 2)
    heat = ((cells - cells.amax(dim=(1, 2), keepdim=True)) / 2).exp()
    # logsigmoid is exported as the log of a sigmoid, which ONNX Runtime rounds to 0 below -18.
    salience = -functional.softplus(-slices)
    overview = head.overview(_by_slice(head.condense, maps, FEATURE_CHUNK_SLICES))
    return _top_slices(slices), overview, slices, salience, weights, _stretch(heat)


def _attend(
    head: Head, maps: Tensor, slice_labelled: Sequence[bool], runtime: Runtime
) -> tuple[Tensor, ...]:
    # cuDNN refuses to differentiate an LSTM in evaluation mode, and the head has no dropout.
    head.train()
    by_gradient = head.whole_slices and not torch.compiler.is_exporting()
    if by_gradient:
        maps.requires_grad_()
    with torch.set_grad_enabled(by_gradient), runtime.autocast():
        scores = head.score(_by_slice(head.describe, maps, FEATURE_CHUNK_SLICES))
        explained = [
            scores.slice_logits[:, output].sum() if labelled else scores.bag_logits[0, output]
            for output, labelled in enumerate(slice_labelled)
        ]
    ratings = scores.ratings[0].detach()
    instances = ratings.flatten(0, 1)
    weights = head.pooling.pool(instances[None]).weights.view_as(ratings[:, :, 0])
    salience = spread_windows(ratings[:, :, 0].logsumexp(dim=1), maps.shape[0])
    if by_gradient:
        heat = torch.stack([_grad_cam(logit, maps) for logit in explained], dim=-1)
    elif head.whole_slices:
        heat = torch.ones_like(salience)[:, None, None]
    else:
        heat = ratings[:, :, 0].softmax(dim=1).unflatten(1, maps.shape[1:3])
    scan = scan_logits(scores, [maps.shape[0]], slice_labelled)[0]
    return scan, torch.zeros_like(scan), scores.slice_logits, salience, weights, _stretch(heat)


def _by_slice(function: Callable[[Tensor], Tensor], slices: Tensor, chunk_slices: int) -> Tensor:
    if torch.compiler.is_exporting():
        return function(slices)
    return in_chunks(function, slices, chunk_slices)


def spot(members: Sequence[Member], images: Tensor, runtime: Runtime) -> Tensor:
    """[member, slice, 2, row, column]: the logits of these members' spotters for one whole scan."""
    spotters = [member.spotter for member in members]

    def read(chunk: Tensor) -> Tensor:
        scaled = scale_for_spotter(chunk.to(runtime.device)).to(runtime.dtype)
        return torch.stack([spotter.read(scaled) for spotter in spotters], dim=1)

    with torch.no_grad(), runtime.autocast():
        chunk_slices = 2 * runtime.chunk_slices(images.shape[-1])
        return _by_slice(read, with_neighbours(images), chunk_slices).transpose(0, 1)


def encode(encoder: Encoder, images: Tensor, runtime: Runtime) -> Tensor:
    """The feature maps of one scan, rounded alike whether or not they pass through the cache."""
    with torch.no_grad(), runtime.autocast():
        return in_chunks(
            lambda chunk: encoder(chunk, runtime.integers).to(runtime.dtype),
            images,
            runtime.chunk_slices(encoder.size),
        )


def scan_logits(scores: Scores, lengths: Sequence[int], slice_labelled: Sequence[bool]) -> Tensor:
    """[bag, output]: the pooled logit or, with slice labels, the mean of the top three slices."""
    if not any(slice_labelled):
        return scores.bag_logits
    tops = [_top_slices(bag) for bag in scores.slice_logits.split(list(lengths))]
    chosen = torch.tensor(slice_labelled, device=scores.bag_logits.device)
    return torch.where(chosen, torch.stack(tops), scores.bag_logits)


def _top_slices(logits: Tensor) -> Tensor:
    return logits.topk(torch.sym_min(TOP_SLICES, logits.shape[0]), dim=0).values.mean(dim=0)


def _grad_cam(logit: Tensor, maps: Tensor) -> Tensor:
    """ReLU(Σ_c mean(∂logit/∂A_c) · A_c) in each slice (Selvaraju et al., 2017)."""
    (gradient,) = torch.autograd.grad(logit, maps, retain_graph=True)
    importance = gradient.mean(dim=(1, 2), dtype=torch.float32).to(maps.dtype)
    return torch.einsum("srcf,sf->src", maps.detach(), importance).float().relu()


def _stretch(heat: Tensor) -> Tensor:
    """Each slice from its own lowest to its own highest. One with no contrast is evenly 1."""
    low = heat.amin(dim=(1, 2), keepdim=True)
    span = heat.amax(dim=(1, 2), keepdim=True) - low
    return torch.where(span > 0, (heat - low) / span, 1)
