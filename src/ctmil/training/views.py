"""Altered copies of a scan's images, which are cached and encoded like the scan itself."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.preprocessing.planting import plant
from ctmil.preprocessing.prepare import Recipe


@dataclass(frozen=True)
class Mirrored:
    """Left for right."""

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        return images.flip(-1)


@dataclass(frozen=True)
class WithLesions:
    """`count` slices with a lesion planted in each, and its two masks as further channels.

    They follow from the scan's pixels alone, so that all labels, folds and seeds share them.
    """

    count: int

    def slices(self, case: Case) -> NDArray[np.intp]:
        """The slice that each was made from."""
        return np.resize(_generator(case).permutation(case.summary.shape[0]), self.count)

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        rng, made = _generator(case), []
        for image in images.numpy()[self.slices(case)]:
            planted = plant(image[..., :: rng.choice([-1, 1])], recipe.windows, rng)
            made.append(np.concatenate([planted.image, (255 * planted.masks).astype(np.uint8)]))
        return torch.from_numpy(np.stack(made))


View = Mirrored | WithLesions


def _generator(case: Case) -> np.random.Generator:
    return np.random.default_rng(int(case.summary.content_hash, 16))
