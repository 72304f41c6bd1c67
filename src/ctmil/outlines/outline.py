"""The outlines of a cohort, as they are kept in memory."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import Case

Mask = NDArray[np.bool_]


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

    def paint(self, mask: Mask) -> None:
        part = mask[self.top : self.top + self.height, self.left : self.left + self.width]
        if self.bits is None:
            part[:] = True
        else:
            bits = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=part.size)
            part |= bits.reshape(part.shape) == 1


def outline_slices(volume: Mask, output: str | None) -> Iterator[tuple[int, Outline]]:
    """Yields the index and the outline of each slice that has a marked pixel."""
    for index in np.flatnonzero(volume.any(axis=(1, 2))):
        yield int(index), Outline.of(volume[index], output)


class Outlines:
    """Holds outlines by scan and by index in `Scan.pixels`.

    A slice that has no outline is unknown. It does not count as negative. An outline that names no
    output is returned for every output.
    """

    def __init__(self) -> None:
        self._scans: dict[str, dict[int, list[Outline]]] = defaultdict(dict)
        self.remarks: list[str] = []

    def __bool__(self) -> bool:
        return bool(self._scans)

    def add(self, case: Case, index: int, outline: Outline) -> None:
        self._scans[case.name].setdefault(index, []).append(outline)

    def on(self, case: Case, index: int, output: str | None = None) -> list[Outline]:
        outlines = self._scans.get(case.name, {}).get(index, ())
        return [one for one in outlines if output is None or one.output in (None, output)]

    def slices(self, case: Case, output: str | None = None) -> list[int]:
        return sorted(i for i in self._scans.get(case.name, ()) if self.on(case, i, output))

    def mask(self, case: Case, index: int, output: str | None = None) -> Mask:
        mask = np.zeros(case.summary.shape[1:], bool)
        for outline in self.on(case, index, output):
            outline.paint(mask)
        return mask
