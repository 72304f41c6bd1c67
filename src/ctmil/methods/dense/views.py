"""These views reslice a scan, or plant lesions in it. They follow from the scan's pixels alone."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.methods.dense.crops import between_slices
from ctmil.methods.dense.organs import organ_depths
from ctmil.methods.dense.planting import KINDS, on_cells, plant
from ctmil.preprocessing.prepare import Recipe

COARSE_COVER = (0.05, 0.5)
_LEAST_LUNG = 0.025
"""A slice shows lung if air-filled organs cover this share of it, as sinuses do not."""
_SOLID_ONLY, _WITH_LUNG = (0.7, 0.3, 0), (0.35, 0.25, 0.4)
"""These are the chances of the `KINDS`."""


@dataclass(frozen=True)
class Resliced:
    """It is the mirror image, as if half of its slices had been cut at other heights."""

    title = "resliced mirror images"
    source = None

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        rng, count = _generator(case), len(images)
        neighbours = (np.arange(count) + rng.choice([-1, 1], count)).clip(0, count - 1)
        pairs = zip(images.split(1), (images[at, None] for at in neighbours), strict=True)
        return torch.cat([between_slices(*pair, rng) for pair in pairs]).flip(-1)


@dataclass(frozen=True)
class Canvases:
    """Lesions are planted in up to `count` slices, each followed by its `organ_depths`."""

    count: int
    source: Resliced = Resliced()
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
    return float((canvas[:, -1] > 0).float().mean()) >= _LEAST_LUNG


def _generator(case: Case) -> np.random.Generator:
    return np.random.default_rng(int(case.summary.content_hash, 16))
