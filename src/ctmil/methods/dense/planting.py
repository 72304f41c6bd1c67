"""Made-up lesions are planted in real slices, to teach a network what "unlike its tissue" means.

A lesion is a patch of an organ that is denser or less dense than the rest: a lump within it, or a
layer along its edge. An organ is a large region that the first window shows in shades of grey.
Lengths are in pixels of an image of side 256, and scale with the image.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from ctmil.config.windows import Window

_SIDE = 256
_GREY = (20, 217)
_LEAST_ORGAN = 0.025
"""An organ covers at least this share of the image."""
_DEPTH_STEPS = 4
"""Depth is counted in this many steps to a pixel."""
_RIM = 3
_DENSER, _LESS_DENSE = (0.12, 0.5), (-0.35, -0.12)
"""These changes are shares of the first window's width."""
_DENSER_SHARE = 0.7
_LAYER_SHARE = 0.45


def organ_depth(grey: Tensor) -> Tensor:
    """Returns how far inside an organ each pixel of one 8-bit image lies, and 0 outside."""
    values = functional.interpolate(grey[None, None].float(), _SIDE, mode="bilinear")[0, 0].numpy()
    cores, _ = ndimage.label(ndimage.minimum_filter((values > _GREY[0]) & (values < _GREY[1]), 4))
    large = np.bincount(cores.ravel()) >= _LEAST_ORGAN * values.size
    # In a lung window the air around the patient is grey too, and it reaches the corners.
    large[[0, *cores[[3, 3, -4, -4], [3, -4, 3, -4]]]] = False
    depth = ndimage.distance_transform_edt(ndimage.maximum_filter(large[cores], 6))
    steps = torch.from_numpy((depth * _DEPTH_STEPS).clip(0, 255).astype(np.uint8))
    return functional.interpolate(steps[None, None], grey.shape, mode="nearest-exact")[0, 0]


@dataclass(frozen=True)
class Site:
    """A lesion is to be here. One that is outside every organ comes to nothing."""

    centre: NDArray[np.int64]
    layer: bool

    @classmethod
    def draw(cls, depth: Tensor, rng: np.random.Generator) -> Self:
        layer, sparse = rng.random() < _LAYER_SHARE, depth.numpy()[::2, ::2]
        deep = sparse >= _RIM * _DEPTH_STEPS
        places = np.flatnonzero((sparse > 0) ^ deep if layer else deep)
        place = places[rng.integers(len(places))] if len(places) else rng.integers(sparse.size)
        return cls(2 * np.array(divmod(place, sparse.shape[1])), layer)


@dataclass(frozen=True)
class Planted:
    images: Tensor
    """[image, channel, side, side], from 0 to 255."""
    masks: Tensor
    """[image, 2, side, side], from 0 to 1: where it was made denser, and where less dense."""


def plant(
    images: Tensor,
    depths: Tensor,
    sites: Sequence[Site],
    size: int,
    windows: Sequence[Window],
    rng: np.random.Generator,
) -> Planted:
    """Plants one lesion in each 8-bit image, which may be cut from a slice of side `size`."""
    count, _, side, _ = images.shape

    def uniform(low: float, high: float) -> Tensor:
        return draw_uniform(low, high, count, rng)

    def log_uniform(low: float, high: float) -> Tensor:
        return uniform(math.log(low), math.log(high)).exp()

    def noise(cells_in_slice: int) -> Tensor:
        cells = 1 + math.ceil(cells_in_slice * side / size)
        values = torch.from_numpy(rng.standard_normal((count, 1, cells, cells), np.float32))
        return functional.interpolate(values, side, mode="bilinear")

    centres = torch.from_numpy(np.stack([site.centre for site in sites]))
    offsets = (torch.arange(side) - centres[..., None]) * (_SIDE / size)
    down, across = offsets[:, :1, :, None], offsets[:, 1:, None]
    grain = 0.2 * noise(9) + uniform(0, 0.15) * noise(40)
    layer = log_uniform(3, 18) * (1 - (down**2 + across**2) / log_uniform(10, 70) ** 2 + grain)
    angle, stretch = uniform(0, math.pi), uniform(1, 2.5)
    along = (across * angle.cos() + down * angle.sin()) / stretch
    beside = (down * angle.cos() - across * angle.sin()) * stretch.sqrt()
    lump = (log_uniform(2.5, 26) * (1 + 1.5 * grain) - along.hypot(beside)) / uniform(0.5, 2)
    layers = torch.tensor([site.layer for site in sites]).view(-1, 1, 1, 1)
    inside = torch.where(layers, layer - depths / _DEPTH_STEPS, lump)
    # Far outside, the sigmoid would give denormal numbers, on which a CPU crawls.
    mask = inside.clamp_(min=-20).sigmoid_() * (depths > 0)
    denser = uniform(0, 1) < _DENSER_SHARE
    change = (
        mask * torch.where(denser, uniform(*_DENSER), uniform(*_LESS_DENSE)) * (1 + 0.6 * grain)
    )
    before = images[:, :1] / 255
    changes = [change] + [
        _seen_in(other, before + change, windows[0]) - _seen_in(other, before, windows[0])
        for other in windows[1:]
    ]
    planted = (images + 255 * torch.cat(changes, dim=1)).clamp_(0, 255)
    return Planted(planted, torch.cat([mask * denser, mask * ~denser], dim=1))


def on_cells(masks: Tensor, cells: Sequence[int]) -> Tensor:
    """A cell that is half covered counts in full, and so does the best cell of a small lesion."""
    cover = functional.adaptive_avg_pool2d(masks, (cells[0], cells[1]))
    return (cover / cover.amax(dim=(2, 3), keepdim=True).clamp(0.05, 0.5)).clamp(max=1)


def draw_uniform(low: float, high: float, count: int, rng: np.random.Generator) -> Tensor:
    """Draws one value for each image of a batch."""
    return torch.from_numpy(rng.uniform(low, high, (count, 1, 1, 1)).astype(np.float32))


def _seen_in(window: Window, grey: Tensor, source: Window) -> Tensor:
    hounsfield = source.level + (grey - 0.5) * source.width
    return ((hounsfield - window.level) / window.width + 0.5).clamp(0, 1)
