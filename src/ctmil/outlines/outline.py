"""The outlines of a cohort, as they are kept in memory."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from ctmil.cohort import Case
from ctmil.scans.outline import Mask, Outline, ScanOutlines, paint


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
        return paint(self.on(case, index, output), case.summary.shape[1:])

    def of_scan(self, case: Case) -> ScanOutlines:
        return self._scans.get(case.name, {})
