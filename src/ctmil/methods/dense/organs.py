"""Organs are found in a slice without any knowledge of anatomy, so that lesions can be planted.

Lengths are in pixels of an image of side 256, and scale with the image.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

SIDE = 256
DEPTH_STEPS = 4
"""A depth is stored in this many steps to a pixel."""

_COARSE = SIDE // 2
_EVEN_RANGE = 30
_BLACK, _WHITE = 6, 245
_LEAST_SOLID, _LEAST_HOLLOW = 0.012, 0.008
"""An organ covers at least this share of the image."""
_LARGEST_HOLE = 60


def organ_depths(grey: Tensor) -> Tensor:
    """Returns [2, side, side]: how deep each pixel of an 8-bit image lies in an organ, or 0.

    The first channel is for solid organs, such as the brain and the liver, which are large regions
    of even grey. The second is for hollow ones, such as the lung, which are dark and enclosed.
    """
    coarse = functional.interpolate(grey[None, None].float(), _COARSE, mode="area")[0, 0]
    values = ndimage.uniform_filter(coarse.numpy(), 3)
    organs = _solid(values), _hollow(values)
    depths = np.stack([ndimage.distance_transform_edt(organ) for organ in organs])
    steps = torch.from_numpy((depths * DEPTH_STEPS * SIDE / _COARSE).clip(0, 255).astype(np.uint8))
    return functional.interpolate(steps[None], grey.shape, mode="nearest-exact")[0]


def _solid(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    even = ndimage.morphological_gradient(values, 3) < _EVEN_RANGE
    cores = ndimage.minimum_filter(even & (values > _BLACK) & (values < _WHITE), 2)
    organ = ndimage.maximum_filter(_large_regions(cores, _LEAST_SOLID), 5)
    holes, _ = ndimage.label(~organ)
    return np.asarray(organ | (np.bincount(holes.ravel()) < _LARGEST_HOLE)[holes])


def _hollow(values: NDArray[np.float32]) -> NDArray[np.bool_]:
    body = ndimage.grey_opening(values > np.percentile(values, 90) / 2, 3)
    # What the window shows as plain black is not what the reader is meant to look at.
    cores = _large_regions(~body, _LEAST_HOLLOW)
    if not cores.any() or np.median(values[cores]) <= _BLACK:
        return np.zeros_like(cores)
    return np.asarray(ndimage.maximum_filter(cores, 3))


def _large_regions(mask: NDArray[np.bool_], least: float) -> NDArray[np.bool_]:
    """The air around the patient is left out. It reaches the image's corners."""
    regions, _ = ndimage.label(mask)
    large = np.bincount(regions.ravel()) >= least * mask.size
    large[[0, *regions[[2, 2, -3, -3], [2, -3, 2, -3]]]] = False
    return np.asarray(large[regions])
