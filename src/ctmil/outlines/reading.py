"""The one way in for masks and boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ctmil.cohort import Case
from ctmil.config.inputs import Reading, SliceNumbers, Target
from ctmil.errors import InputError
from ctmil.outlines.boxes import read_box_table, read_voc_boxes
from ctmil.outlines.masks import read_masks
from ctmil.outlines.naming import Naming
from ctmil.outlines.outline import Outlines
from ctmil.wording import counted, quoted


@dataclass(frozen=True)
class OutlineReader:
    """Reads the outlines that belong to one cohort."""

    cases: Sequence[Case]
    targets: Sequence[Target] = ()
    reading: Reading = Reading()  # noqa: RUF009
    slice_numbers: SliceNumbers | None = None

    def lesions(self, masks: Path | None, boxes: Path | None) -> Outlines:
        """`boxes` is a table, an XML file or a folder of XML files."""
        outlines, naming = Outlines(), Naming(self.cases, self.targets, self.slice_numbers)
        if masks is not None:
            read_masks(masks, naming, self.reading, outlines)
        if boxes is not None and (boxes.is_dir() or boxes.suffix.lower() == ".xml"):
            read_voc_boxes(boxes, naming, self.reading, outlines)
        elif boxes is not None:
            read_box_table(boxes, naming, outlines)
        return outlines

    def organs(self, folder: Path) -> Outlines:
        """Every scan needs a mask, or scans with and without one would be scored differently."""
        outlines = Outlines()
        read_masks(folder, Naming(self.cases, (), self.slice_numbers), self.reading, outlines)
        if lacking := [case.name for case in self.cases if not outlines.slices(case)]:
            raise InputError(
                f"{folder}: the organ mask is missing or empty for {counted(len(lacking), 'scan')} "
                f"({quoted(lacking, 5)}). --within needs one for every scan. Add the masks, or "
                "leave those scans out."
            )
        return outlines
