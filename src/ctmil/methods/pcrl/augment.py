"""Patches are augmented a whole batch at a time.

Drawing is apart from applying. Draws come from the CPU's generator on every device.
"""

import math
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

_PADDING = 4
_TURN_DEGREES = 10
_HOLES = 3
_HOLE_SIDE = 4


@dataclass(frozen=True)
class Augmentation:
    """It pads and crops, rotates, flips, and cuts out, in that order."""

    shifts: Tensor
    """[patch, 2]: rows and columns by which the crop lies off the centre."""
    radians: Tensor
    flips: Tensor
    holes: Tensor
    """[patch, hole, 2]: the row and column of each centre."""

    @classmethod
    def draw(cls, count: int, side: int, device: torch.device) -> Self:
        return cls(
            torch.randint(-_PADDING, _PADDING + 1, (count, 2)).to(device),
            ((torch.rand(count) * 2 - 1) * math.radians(_TURN_DEGREES)).to(device),
            (torch.rand(count) < 0.5).to(device),
            torch.randint(side, (count, _HOLES, 2)).to(device),
        )

    def crop(self, patches: Tensor) -> Tensor:
        count, _, side, _ = patches.shape
        views = functional.pad(patches, [_PADDING] * 4).unfold(2, side, 1).unfold(3, side, 1)
        rows, columns = (self.shifts + _PADDING).unbind(1)
        return views[torch.arange(count, device=patches.device), :, rows, columns]

    def finish(self, cropped: Tensor) -> Tensor:
        """Takes the steps after the crop."""
        cos, sin, mirror = self.radians.cos(), self.radians.sin(), 1 - 2 * self.flips.float()
        zero = torch.zeros_like(cos)
        matrices = torch.stack([cos * mirror, -sin, zero, sin * mirror, cos, zero], 1)
        grid = functional.affine_grid(matrices.view(-1, 2, 3), list(cropped.shape), False)
        turned = functional.grid_sample(cropped, grid, align_corners=False)
        offsets = torch.arange(cropped.shape[-1], device=cropped.device) - self.holes[..., None]
        rows, columns = ((offsets >= -_HOLE_SIDE // 2) & (offsets < _HOLE_SIDE // 2)).unbind(2)
        cut = (rows[..., :, None] & columns[..., None, :]).any(1, keepdim=True)
        return turned.masked_fill(cut, 0)


@dataclass(frozen=True)
class Symmetry:
    """The decoder has to apply this vertical flip, horizontal flip and number of quarter turns."""

    flips: Tensor
    """[patch, 2]"""
    turns: Tensor

    @classmethod
    def draw(cls, count: int, device: torch.device) -> Self:
        return cls((torch.rand(count, 2) < 0.5).to(device), torch.randint(4, (count,)).to(device))

    @property
    def indicator(self) -> Tensor:
        """[patch, 6]: the two flips, then the turns one-hot."""
        return torch.cat([self.flips, functional.one_hot(self.turns, 4)], 1).float()

    def apply(self, patches: Tensor) -> Tensor:
        for axis in (0, 1):
            chosen = self.flips[:, axis, None, None, None]
            patches = torch.where(chosen, patches.flip(2 + axis), patches)
        turned = torch.stack([patches.rot90(turns, (2, 3)) for turns in range(4)])
        return turned[self.turns, torch.arange(len(patches), device=patches.device)]
