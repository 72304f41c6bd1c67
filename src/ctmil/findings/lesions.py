"""Findings are matched with the lesions that a scan's outlines mark."""

from collections.abc import Collection, Sequence

import numpy as np

from ctmil.findings.candidates import Candidate
from ctmil.scans.outline import ScanOutlines, paint


def match_lesions(
    candidates: Sequence[Candidate],
    outlines: ScanOutlines,
    shape: Sequence[int],
    positive_slices: Collection[int] = (),
) -> tuple[int, Sequence[int | None]]:
    """Counts the lesions, and gives the number of the one under each finding's peak, or else 0.

    Outlines that touch, on one slice or on neighbouring ones, are one lesion. A peak on a positive
    slice without an outline is looked up on the finding's nearest slice that has one. If it misses
    there, nobody knows whether it is false, and it gets None.
    """
    from scipy import ndimage

    if not (every := [one for own in outlines.values() for one in own]):
        return 0, [0] * len(candidates)
    first, top, left = min(outlines), min(o.top for o in every), min(o.left for o in every)
    part = np.s_[
        top : max(o.top + o.height for o in every), left : max(o.left + o.width for o in every)
    ]
    indices = range(first, max(outlines) + 1)
    volume = np.stack([paint(outlines.get(index, ()), shape[1:])[part] for index in indices])
    lesions, count = ndimage.label(volume, np.ones((3, 3, 3)))

    def under(candidate: Candidate, index: int) -> int:
        place = np.subtract((index, *(candidate.peak or (-1, -1))), (first, top, left))
        inside = ((place >= 0) & (place < lesions.shape)).all()
        return int(lesions[tuple(place)]) if inside else 0

    def match(one: Candidate) -> int | None:
        if one.peak_index in outlines or one.peak_index not in positive_slices:
            return under(one, one.peak_index)
        own = [index for index in outlines if one.first <= index <= one.last]
        nearest = min(own, key=lambda index: abs(index - one.peak_index), default=one.peak_index)
        return under(one, nearest) or None

    return count, [match(candidate) for candidate in candidates]
