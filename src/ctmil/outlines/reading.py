"""The one way in for masks and boxes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ctmil.cohort import Case
from ctmil.config.inputs import Reading, Table, Target
from ctmil.outlines.boxes import read_box_table, read_voc_boxes
from ctmil.outlines.masks import read_masks
from ctmil.outlines.naming import Naming
from ctmil.outlines.outline import Outlines


@dataclass(frozen=True)
class OutlineReader:
    """Reads the outlines that belong to one cohort."""

    cases: Sequence[Case]
    targets: Sequence[Target] = ()
    reading: Reading = Reading()  # noqa: RUF009
    table: Table = Table()  # noqa: RUF009

    def lesions(self, masks: Path | None, boxes: Path | None) -> Outlines:
        """`boxes` is a table, an XML file or a folder of XML files."""
        outlines, naming = Outlines(), Naming(self.cases, self.targets, self.table.slice_numbers)
        if masks is not None:
            read_masks(masks, naming, self.reading, outlines)
        if boxes is not None and (boxes.is_dir() or boxes.suffix.lower() == ".xml"):
            read_voc_boxes(boxes, naming, self.reading, outlines)
        elif boxes is not None:
            read_box_table(boxes, naming, self.table.encoding, outlines)
        return outlines

    def organs(self, folder: Path) -> Outlines:
        """Joins all the masks of each scan, whatever they are called."""
        outlines, naming = Outlines(), Naming(self.cases, (), self.table.slice_numbers)
        read_masks(folder, naming, self.reading, outlines)
        return outlines
