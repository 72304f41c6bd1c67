"""Pre-training draws its patches from the slices in the cache."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.networks.encoder import cut_patches
from ctmil.training.store import Stored

_DEFAULT_PATCH_SIZE = 32
# A batch is drawn from this many times as many patches, so that few come from any one slice.
_OVERSAMPLING = 8


@dataclass(frozen=True)
class Corpus:
    scans: Sequence[Stored]
    slices: NDArray[np.intp]
    """[row, 2] holds the scan and slice of everything that may be drawn."""
    side: int
    keep_constant: bool

    @classmethod
    def of(
        cls, scans: Sequence[Stored], kept: Sequence[NDArray[np.bool_]], settings: Settings
    ) -> Self:
        """`kept` tells which slices of each scan may be drawn."""
        rows = [(scan, index) for scan, mask in enumerate(kept) for index in np.flatnonzero(mask)]
        return cls(
            scans,
            np.array(rows, np.intp).reshape(-1, 2),
            settings.trunk.patch_size or _DEFAULT_PATCH_SIZE,
            settings.pretraining.keep_constant_patches,
        )

    def draw(self, count: int, rng: np.random.Generator) -> Tensor:
        """Returns [patch, channel, side, side], from 0 to 1."""
        pool, pooled = [], 0
        wanted = min(len(self.slices), 4 * _OVERSAMPLING * count)
        for scan, index in rng.choice(self.slices, wanted, replace=False):
            patches = cut_patches(self.scans[scan].read(index, 1), self.side)
            if not self.keep_constant:
                flat = patches.flatten(2).numpy()
                patches = patches[torch.from_numpy((flat != flat[..., :1]).any(axis=(1, 2)))]
            pool.append(patches)
            if (pooled := pooled + len(patches)) >= _OVERSAMPLING * count:
                break
        if not pooled:
            raise InputError(
                "There is nothing to pre-train on: every slice is left out or blank. "
                "Check the window with `ctmil check`."
            )
        chosen = rng.choice(pooled, count, replace=pooled < count)
        return torch.cat(pool)[torch.from_numpy(chosen)] / 255
