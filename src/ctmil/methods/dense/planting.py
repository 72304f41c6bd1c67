"""Made-up lesions in real slices teach a network what "unlike its organ" means.

A lesion is a lump within an organ, or a layer along its edge. Lengths are in pixels of an image of
side 256, and scale with the image.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.config.windows import Window
from ctmil.methods.dense.organs import DEPTH_STEPS, SIDE
from ctmil.networks.resampling import average_to
from ctmil.runtime.device import upload


@dataclass(frozen=True)
class Kind:
    name: str
    organ: int
    """It lies in this channel of `organ_depths`."""
    contrast: tuple[float, float]
    """It differs from its organ by this share of the first window's width."""
    radius: tuple[float, float]
    layer_share: float

    @property
    def denser(self) -> bool:
        return self.contrast[0] > 0


KINDS = (
    Kind("denser than a solid organ", 0, (0.12, 0.5), (2.5, 26), 0.45),
    Kind("less dense than a solid organ", 0, (-0.45, -0.08), (2, 22), 0.2),
    Kind("denser than an air-filled organ", 1, (0.15, 0.6), (2.5, 16), 0),
)
_DRAWS_PER_UPLOAD = 16
_KEPT_TEXTURE = 25
"""Within a lesion, the organ's noise survives up to this many grey levels. Its vessels do not."""
DEEP = 10 * DEPTH_STEPS
"""Lesions are as likely at this depth as at any greater one, and rarer towards the edge."""


@dataclass(frozen=True)
class Planted:
    images: Tensor
    """They are [image, channel, side, side], from 0 to 255."""
    masks: Tensor
    """They are [image, 1, side, side], from 0 to 1. Where there is no organ they are empty."""


def plant(
    images: Tensor,
    depths: Tensor,
    kinds: NDArray[np.intp],
    size: int,
    windows: Sequence[Window],
    rng: np.random.Generator,
) -> Planted:
    """Plants one lesion in each image, which may be a square cut from a slice of side `size`."""
    count, _, side, _ = images.shape
    chosen, images = [KINDS[kind] for kind in kinds], images.float()
    device, uniform = images.device, draws_for(images, rng)
    hollow = upload(np.array([kind.organ for kind in chosen], bool), device).view(-1, 1, 1, 1)
    depth = torch.where(hollow, depths[:, 1:], depths[:, :1]).float()

    def between(ranges: Sequence[tuple[float, float]] | NDArray[np.float64]) -> Tensor:
        low, high = upload(np.array(ranges, np.float32), device).T.view(2, -1, 1, 1, 1)
        return torch.lerp(low, high, uniform(0, 1))

    def log_uniform(low: float, high: float) -> Tensor:
        return uniform(math.log(low), math.log(high)).exp()

    def noise(length: int) -> Tensor:
        cells = max(2, side * SIDE // (size * length))
        values = upload(rng.standard_normal((count, 1, cells, cells), np.float32), device)
        return functional.interpolate(values, side, mode="bilinear")

    is_layer = uniform(0, 1) < between([(kind.layer_share,) * 2 for kind in chosen])
    centres = _centres(depth, is_layer, uniform(0, 1))
    offsets = (torch.arange(side, device=device) - centres[..., None]) * (SIDE / size)
    down, across = offsets[:, :1, :, None], offsets[:, 1:, None]
    mottle = noise(4)
    grain = 0.2 * noise(12) + uniform(0, 0.15) * mottle
    angle, stretch = uniform(0, math.pi), uniform(1, 1.5)
    along = (across * angle.cos() + down * angle.sin()) / stretch
    beside = (down * angle.cos() - across * angle.sin()) * stretch
    radius = between(np.log([kind.radius for kind in chosen])).exp()
    lump = radius * (1 + grain) - along.hypot(beside)
    layer = log_uniform(3, 16) * (1 - (down**2 + across**2) / log_uniform(10, 60) ** 2 + grain)
    inside = torch.where(is_layer, layer - depth / DEPTH_STEPS, lump) / log_uniform(0.4, 2)
    # Far outside, the sigmoid would give denormal numbers, on which a CPU crawls.
    mask = inside.clamp_(min=-15).sigmoid_() * (depth > 0)

    grey = images[:, :1]
    host = (grey * mask).sum(dim=(2, 3), keepdim=True) / (mask.sum(dim=(2, 3), keepdim=True) + 1e-3)
    contrast = (255 * between([kind.contrast for kind in chosen])).maximum(-0.85 * host)
    local = functional.interpolate(functional.avg_pool2d(grey, 4), side, mode="bilinear")
    lesion = host + contrast * (1 + uniform(0, 0.3) * mottle + 0.6 * grain)
    change = lesion + (grey - local).clamp_(-_KEPT_TEXTURE, _KEPT_TEXTURE) - grey
    change = mask * change * (change * contrast > 0)
    changes = [change] + [
        _seen_in(other, grey + change, windows[0]) - _seen_in(other, grey, windows[0])
        for other in windows[1:]
    ]
    return Planted((images + torch.cat(changes, dim=1)).clamp_(0, 255), mask)


def on_cells(masks: Tensor, cells: Sequence[int], full: tuple[float, float]) -> Tensor:
    """A lesion's best cell counts in full, if the share of it that is covered lies in `full`."""
    cover = average_to(masks, cells)
    return (cover / cover.amax(dim=(2, 3), keepdim=True).clamp(*full)).clamp(max=1)


def draws_for(images: Tensor, rng: np.random.Generator) -> Callable[[float, float], Tensor]:
    """Returns a function that draws a uniform value for each image, on the images' device."""

    def blocks() -> Iterator[Tensor]:
        while True:
            drawn = rng.random((_DRAWS_PER_UPLOAD, len(images), 1, 1, 1), np.float32)
            yield from upload(drawn, images.device)

    draws = blocks()
    return lambda low, high: low + (high - low) * next(draws)


def _centres(depth: Tensor, is_layer: Tensor, draws: Tensor) -> Tensor:
    """Draws [image, 2]: a place inside the organ for a lump, and one at its edge for a layer."""
    sparse = depth[..., 4:-4:2, 4:-4:2]
    at_edge = (sparse > 0) * (1 + 50 * DEEP * (sparse <= 3 * DEPTH_STEPS))
    chances = (torch.where(is_layer, at_edge, sparse.clamp(max=DEEP)) + 1e-6).flatten(1).cumsum(1)
    drawn = torch.searchsorted(chances, chances[:, -1:] * draws[:, 0, 0])
    return 2 * torch.cat([drawn // sparse.shape[-1], drawn % sparse.shape[-1]], dim=1) + 4


def _seen_in(window: Window, grey: Tensor, source: Window) -> Tensor:
    hounsfield = source.level + (grey / 255 - 0.5) * source.width
    return 255 * ((hounsfield - window.level) / window.width + 0.5).clamp(0, 1)
