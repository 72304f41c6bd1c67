"""Histograms of grey values. ImageNet teaches a trunk to ignore brightness; in CT it is tissue."""

from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from ctmil.networks.resampling import average_to

BINS = 12
_CELL_SIDE = 8


def density_histograms(grey: Tensor, cells: tuple[int, int]) -> Tensor:
    """[slice, 1, size, size], from 0 to 1, as [slice, feature, cell row, cell column].

    A pixel on the border between two tissues has a value that neither has. So each cell gets four
    histograms: of all its pixels, of those in even surroundings, of those that are also clear of
    black, and of those clear of both black and white.
    """
    rows, columns = cells
    grey = _shrink(grey, (rows * _CELL_SIDE, columns * _CELL_SIDE))
    high, low = _local_maximum(grey, 1), -_local_maximum(-grey, 1)
    even = (1 - 4 * (high - low)).clamp(min=0)
    clear_of_white, clear_of_black = (
        _local_maximum(high, 3) <= 0.95,
        _local_maximum(-low, 4) <= -0.03,
    )
    weights = [torch.ones_like(even), even, even * clear_of_black, clear_of_black & clear_of_white]
    smooth = functional.avg_pool2d(functional.pad(grey, [1] * 4, "replicate"), 3, 1)
    centres = torch.arange(BINS, device=grey.device)
    shares = (1 - (_by_cell(smooth) * (BINS - 1) - centres).abs_()).clamp_(min=0)
    histograms = _by_cell(torch.cat(weights, dim=1)).mT @ shares / _CELL_SIDE**2
    return histograms.flatten(-2).permute(0, 3, 1, 2)


def _shrink(grey: Tensor, shape: tuple[int, int]) -> Tensor:
    """Four 8-bit values can average exactly 0.95, where the order of the sum decides the mask.

    ONNX Runtime's pooling adds in another order than PyTorch's, so the order is spelled out.
    """
    if grey.shape[2:] != (2 * shape[0], 2 * shape[1]):
        return average_to(grey, shape)
    return reduce(torch.add, [grey[..., i::2, j::2] for i in (0, 1) for j in (0, 1)]) / 4


def _by_cell(images: Tensor) -> Tensor:
    """[slice, cell row, cell column, pixel, channel]"""
    cells = images.unfold(2, _CELL_SIDE, _CELL_SIDE).unfold(3, _CELL_SIDE, _CELL_SIDE)
    return cells.permute(0, 2, 3, 4, 5, 1).flatten(3, 4)


def _local_maximum(images: Tensor, reach: int) -> Tensor:
    """Within `reach` pixels each way. On one channel, shifted copies beat the pooling kernel."""
    padded = functional.pad(images, [reach] * 4, "replicate")
    for axis in (2, 3):
        shifted = [padded.narrow(axis, at, images.shape[axis]) for at in range(2 * reach + 1)]
        padded = reduce(torch.maximum, shifted)
    return padded
