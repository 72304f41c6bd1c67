"""A view is an altered copy of a scan's images, which is cached and encoded like the scan."""

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from ctmil.cohort import Case
from ctmil.preprocessing.prepare import Recipe


class View(Protocol):
    """Its `repr` is part of the cache's key, so it has to tell all that decides the result."""

    @property
    def title(self) -> str:
        """A progress bar calls it this."""

    @property
    def source(self) -> View | None:
        """It is made from this view, or else from the scan itself."""

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor: ...


@dataclass(frozen=True)
class Mirrored:
    """Left and right are swapped."""

    title = "mirror images"
    source = None

    def make(self, images: Tensor, case: Case, recipe: Recipe) -> Tensor:
        return images.flip(-1)
