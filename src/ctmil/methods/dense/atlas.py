"""An atlas says in which parts of the image the training patients' lesions lay."""

from collections.abc import Callable
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ctmil.methods.dense.examples import SEARCHED, Rows, Slices, guess

ATLAS_SIDE = 32
_SPREADS = (1, 1.5, 2, 3, 4, 6)
"""A lesion vouches for the places around it, by a Gaussian of this many of the atlas's cells."""
_EVEN_SHARES = (1, 0.5, 0.2)
"""This share of the lesions may lie anywhere. The least of them keeps every place possible."""


def draw_atlas(slices: Slices, maps: Callable[[Rows], Tensor], rng: np.random.Generator) -> Tensor:
    """Returns [output, row, column]: the log odds that a place adds to those of a lesion there.

    `maps` gives the spotter's logits for some rows, [row, output, cell row, cell column].
    """
    lesions = slices.lesions
    atlas = np.zeros((lesions.shape[1], ATLAS_SIDE, ATLAS_SIDE), np.float32)
    for output in np.flatnonzero(lesions.any(axis=0)).tolist():
        rows = slices.sample(lesions & (np.arange(len(atlas)) == output), SEARCHED, rng)
        own = maps(rows)[:, output].float()
        kept, cells, chances = guess(slices, rows, output, own)
        patients, numbers = np.unique(slices.patients[rows[kept]], return_inverse=True)
        places = ((cells + 0.5) * ATLAS_SIDE / own.shape[-1]).astype(np.intp)
        counts = np.zeros((len(patients), ATLAS_SIDE, ATLAS_SIDE))
        np.add.at(counts, (numbers, *places.T), chances / chances.sum())
        if len(patients) > 1:
            atlas[output] = _log_density(counts)
    return torch.from_numpy(atlas)


def _log_density(counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """`counts` are [patient, row, column], and add up to 1. A usual place gets about 0.

    The spread and the even share are those with which each patient's lesions are best foretold
    from the other patients'. So where lesions have no usual place, the result is flat.
    """
    blurred = [ndimage.gaussian_filter(counts, spread, axes=(1, 2)) for spread in _SPREADS]

    def mixed(some: NDArray[np.float64], even: float) -> NDArray[np.float64]:
        return np.asarray(np.log(even + (1 - even) * some / some.mean((-2, -1), keepdims=True)))

    def likelihood(choice: tuple[float, NDArray[np.float64]]) -> float:
        even, own = choice
        return float((counts * mixed(own.sum(axis=0) - own, even)).sum())

    even, own = best = max(product(_EVEN_SHARES, blurred), key=likelihood)
    return mixed(own.sum(axis=0), even) - likelihood(best)
