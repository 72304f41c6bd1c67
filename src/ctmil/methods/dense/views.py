"""These views vary a scan, or plant lesions in it. They follow from the scan's pixels alone."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.methods.dense.crops import between_slices
from ctmil.methods.dense.organs import organ_depths
from ctmil.methods.dense.planting import KINDS, LEAST_HOLLOW, on_cells, plant
from ctmil.methods.dense.spotter import BLACK
from ctmil.preprocessing.prepare import Recipe

COARSE_COVER = (0.05, 0.5)
_GAIN, _SHIFT, _MID_GREY = 0.2, 18, 64
_SOLID_ONLY, _WITH_LUNG = (0.7, 0.3, 0), (0.35, 0.25, 0.4)
"""These are the chances of the `KINDS`."""


@dataclass(frozen=True)
class Varied:
    """It is the mirror image, as another scanner might have sliced and shown it.

    Cached features would otherwise show the detector one contrast and one slicing only.
    """

    title = "varied copies"
    source = None

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        rng, count = _generator(case), len(images)
        neighbours = (np.arange(count) + rng.choice([-1, 1], count)).clip(0, count - 1)
        of_scan = rng.uniform(-1, 1, 2)
        varied = torch.empty_like(images)
        for at, neighbour in enumerate(neighbours.tolist()):
            image = between_slices(images[at, None], images[neighbour, None], rng)[0].float()
            gain, shift = (of_scan + rng.uniform(-0.6, 0.6, 2)) * (_GAIN, _SHIFT)
            shown = ((image - _MID_GREY) * math.exp(gain) + (_MID_GREY + shift)).clamp_(1, 255)
            # How far beyond the window black and white lie is not known, so they stay.
            varied[at] = shown.round_().where((image > BLACK) & (image < 255 - BLACK), image)
        return varied.flip(-1)


@dataclass(frozen=True)
class Canvases:
    """Lesions are planted in up to `count` slices, each followed by its `organ_depths`."""

    count: int
    source: Varied = Varied()
    title = "slices for planting"

    def slices(self, case: Case) -> NDArray[np.intp]:
        """Returns the slice that each was made from."""
        return _generator(case).permutation(case.summary.shape[0])[: self.count]

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        chosen = images[self.slices(case)]
        depths = torch.stack([organ_depths(image[0]) for image in chosen])
        return torch.cat([chosen, depths], dim=1)


@dataclass(frozen=True)
class WithLesions:
    """The canvases come in turn, each with a planted lesion and its two masks as channels."""

    source: Canvases
    title = "planted lesions"

    def slices(self, case: Case) -> NDArray[np.intp]:
        return np.resize(self.source.slices(case), self.source.count)

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        rng, made = _generator(case), []
        for index in range(self.source.count):
            canvas = images[index % len(images), None].flip([-1] * (rng.random() < 0.5))
            kind = rng.choice(len(KINDS), 1, p=_WITH_LUNG if _shows_lung(canvas) else _SOLID_ONLY)
            planted = plant(canvas[:, :-2], canvas[:, -2:], kind, recipe.size, recipe.windows, rng)
            masks = [255 * planted.masks * (KINDS[kind[0]].denser == one) for one in (True, False)]
            made.append(torch.cat([planted.images, *masks], dim=1).round().byte())
        return torch.cat(made)


@dataclass(frozen=True)
class LesionCells:
    """The planted lesions' masks lie on the detector's map, as [slice, row, column, 2]."""

    source: WithLesions
    cells: tuple[int, ...]
    title = "planted masks"

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        return on_cells(images[:, -2:] / 255, self.cells, COARSE_COVER).permute(0, 2, 3, 1)


def _shows_lung(canvas: Tensor) -> bool:
    return float((canvas[:, -1] > 0).float().mean()) >= LEAST_HOLLOW


def _generator(case: Case) -> np.random.Generator:
    return np.random.default_rng(int(case.summary.content_hash, 16))
