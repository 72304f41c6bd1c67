"""These masks and boxes score the maps."""

from collections.abc import Sequence
from pathlib import Path

from ctmil.cohort import Case
from ctmil.config.inputs import SliceNumbers
from ctmil.outlines import OutlineReader, Outlines


class Lesions(Outlines):
    def __init__(
        self,
        cases: Sequence[Case],
        masks: Path | None,
        boxes: Path | None,
        numbers: SliceNumbers | None = None,
    ) -> None:
        vars(self).update(vars(OutlineReader(cases, slice_numbers=numbers).lesions(masks, boxes)))
