"""An outline marks a lesion or an organ on one slice."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import xxhash
from numpy.typing import NDArray

type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Outline:
    """The marked pixels of one slice, packed so that a cohort's outlines stay small."""

    top: int
    left: int
    height: int
    width: int
    bits: bytes | None = field(default=None, repr=False)
    """A box has no bits."""
    output: str | None = None
    """The name of the model's output that is outlined, if the file says."""

    @classmethod
    def of(cls, mask: Mask, output: str | None = None) -> Self:
        """Packs a mask that has at least one marked pixel."""
        rows, columns = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
        part = mask[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        height, width = part.shape
        bits = np.packbits(part).tobytes()
        return cls(int(rows[0]), int(columns[0]), height, width, bits, output)

    def as_box(self) -> Self:
        return replace(self, bits=None)

    def as_lesion(self) -> Self:
        """The corners of a box are rarely lesion, so a box becomes the ellipse within it."""
        if self.bits is not None:
            return self
        down, across = (
            (np.arange(side) + 0.5) * 2 / side - 1 for side in (self.height, self.width)
        )
        return replace(self, bits=np.packbits(np.hypot(down[:, None], across) <= 1).tobytes())

    def paint(self, mask: Mask) -> None:
        part = mask[self.top : self.top + self.height, self.left : self.left + self.width]
        if self.bits is None:
            part[:] = True
        else:
            bits = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=part.size)
            part |= bits.reshape(part.shape) == 1


type ScanOutlines = Mapping[int, Sequence[Outline]]
"""One scan's outlines are listed by the slice's index in `Scan.pixels`."""


def paint(outlines: Iterable[Outline], shape: Sequence[int]) -> Mask:
    mask = np.zeros(shape, bool)
    for outline in outlines:
        outline.paint(mask)
    return mask


def paint_volume(outlines: ScanOutlines, shape: Sequence[int]) -> Mask:
    return np.stack([paint(outlines.get(index, ()), shape[1:]) for index in range(shape[0])])


def outlines_hash(outlines: ScanOutlines) -> str:
    fields = [(index, *vars(one).values()) for index in sorted(outlines) for one in outlines[index]]
    return xxhash.xxh3_128_hexdigest(repr(fields).encode())
