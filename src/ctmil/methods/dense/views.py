"""These views hold a scan's planted lesions. They follow from the scan's pixels alone."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.methods.dense.planting import Site, on_cells, organ_depth, plant
from ctmil.methods.dense.spotter import with_neighbours
from ctmil.preprocessing.prepare import Recipe


@dataclass(frozen=True)
class Canvases:
    """Lesions are planted in up to `count` slices: `with_neighbours`, and then `organ_depth`."""

    count: int
    title = "slices for planting"
    source = None

    def slices(self, case: Case) -> NDArray[np.intp]:
        """Returns the slice that each was made from."""
        return _generator(case).permutation(case.summary.shape[0])[: self.count]

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        chosen = with_neighbours(images)[self.slices(case)]
        depths = torch.stack([organ_depth(image[0]) for image in chosen])
        return torch.cat([chosen, depths[:, None]], dim=1)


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
            sites = [Site.draw(canvas[0, -1], rng)]
            planted = plant(canvas[:, :-3], canvas[:, -1:], sites, recipe.size, recipe.windows, rng)
            made.append(torch.cat([planted.images, 255 * planted.masks], dim=1).round().byte())
        return torch.cat(made)


@dataclass(frozen=True)
class LesionCells:
    """The planted lesions' masks lie on the detector's map, as [slice, row, column, 2]."""

    source: WithLesions
    cells: tuple[int, ...]
    title = "planted masks"

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        return on_cells(images[:, -2:] / 255, self.cells).permute(0, 2, 3, 1)


def _generator(case: Case) -> np.random.Generator:
    return np.random.default_rng(int(case.summary.content_hash, 16))
