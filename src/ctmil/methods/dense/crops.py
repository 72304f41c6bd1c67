"""The spotter learns from small squares of slices, which cost a sixteenth of a slice each."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.methods.dense.planting import draws_for
from ctmil.methods.dense.spotter import BLACK
from ctmil.runtime.device import upload

_LEAST_SIDE = 32
_TURN = 0.4
"""Crops are turned by up to this many radians."""
_ZOOM = 0.25
_GAIN, _SHIFT, _NOISE = 0.25, 20, 40


def cut(
    slices: Sequence[NDArray[np.uint8]],
    places: NDArray[np.intp],
    rng: np.random.Generator,
    device: torch.device,
) -> Tensor:
    """Cuts a square near each place from its [channel, size, size] slice, turned and scaled."""
    count, (channels, size, _) = len(slices), slices[0].shape
    side = max(size // 4, _LEAST_SIDE)
    reach, stray = 3 * side // 4, side * 35 // 100
    centres = (places + rng.integers(-stray, stray + 1, places.shape)).clip(0, size - 1)
    squares = np.zeros((count, channels, 2 * reach, 2 * reach), np.uint8)
    for square, image, (row, column) in zip(squares, slices, centres.tolist(), strict=True):
        part = image[:, max(row - reach, 0) : row + reach, max(column - reach, 0) : column + reach]
        top, left = max(reach - row, 0), max(reach - column, 0)
        square[:, top : top + part.shape[1], left : left + part.shape[2]] = part
    values = upload(squares, device).float()
    uniform = draws_for(values, rng)
    angle, scale = uniform(-_TURN, _TURN), uniform(-_ZOOM, _ZOOM).exp() * side / (2 * reach)
    cos, sin, mirror = scale * angle.cos(), scale * angle.sin(), uniform(-1, 1)
    steps = (torch.arange(side, device=device) + 0.5) * (2 / side) - 1
    across = steps[:, None] * torch.cat([cos, sin], dim=-1) * mirror.sign()
    grid = across + steps[:, None, None] * torch.cat([-sin, cos], dim=-1)
    # This is padding by the border, which an Apple GPU does not offer.
    edge = 1 - 1 / (2 * reach)
    return functional.grid_sample(values, grid.clamp_(-edge, edge), align_corners=False)


def between_slices(images: Tensor, neighbours: Tensor, rng: np.random.Generator) -> Tensor:
    """Moves half of the 8-bit images up to halfway to their neighbours, as reslicing does.

    Where bone meets soft tissue, that makes greys that would otherwise pass for lesions.
    """
    shares = draws_for(images, rng)(-0.5, 0.5).clamp(min=0)
    return torch.lerp(images.float(), neighbours.float(), shares).round_().byte()


def from_another_scanner(images: Tensor, rng: np.random.Generator) -> Tensor:
    """Varies the window and the noise, so that the spotter leans on neither."""
    uniform, drawn = draws_for(images, rng), rng.integers(256, size=images.shape, dtype=np.uint8)
    noise = upload(drawn, images.device) / 255 - 0.5
    added = uniform(-_SHIFT, _SHIFT) + noise * (_NOISE * uniform(0, 1) ** 2)
    return (images * uniform(-_GAIN, _GAIN).exp() + added * (images > BLACK)).clamp_(0, 255)
