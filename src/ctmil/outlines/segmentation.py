"""DICOM Segmentation (SEG) files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ctmil.errors import InputError
from ctmil.scans import Geometry
from ctmil.scans.outline import Mask


@dataclass(frozen=True)
class SegmentFrame:
    """One segment on one slice."""

    label: str
    mask: Mask
    """[1, row, column], as the file stores it."""
    geometry: Geometry


class Segmentation:
    """Opens the header at once, and decodes the frames one by one."""

    def __init__(self, path: Path) -> None:
        import pydicom

        self._path, self._header = path, pydicom.dcmread(path, stop_before_pixels=True)
        if self._header.get("Modality") != "SEG":
            raise InputError(
                f"{path}: this DICOM file is not a segmentation (SEG). Export the outlines as "
                "DICOM SEG or NIfTI, into a folder that holds nothing else."
            )

    @property
    def source_uids(self) -> set[str]:
        """The SOP instance UIDs of the slices on which it was drawn."""
        elements = self._header.iterall()
        return {str(one.value) for one in elements if one.keyword == "ReferencedSOPInstanceUID"}

    def frames(self) -> Iterator[SegmentFrame]:
        from pydicom.pixels.utils import iter_pixels

        header = self._header
        labels = {int(s.SegmentNumber): str(s.SegmentLabel) for s in header.SegmentSequence}
        half = header.get("MaximumFractionalValue", 1) / 2
        groups = header.PerFrameFunctionalGroupsSequence
        for group, values in zip(groups, iter_pixels(self._path), strict=True):
            geometry = self._geometry(group)
            if header.SegmentationType == "LABELMAP":
                for number in np.unique(values[values > 0]):
                    yield SegmentFrame(labels[number], values[None] == number, geometry)
            else:
                number = self._item(group, "SegmentIdentificationSequence").ReferencedSegmentNumber
                yield SegmentFrame(labels[number], values[None] > half, geometry)

    def _geometry(self, group: Any) -> Geometry:
        origin = self._item(group, "PlanePositionSequence").ImagePositionPatient
        cosines = self._item(group, "PlaneOrientationSequence").ImageOrientationPatient
        spacing = self._item(group, "PixelMeasuresSequence").PixelSpacing
        across, down = np.array(cosines, float).reshape(2, 3)
        steps = down * float(spacing[0]), across * float(spacing[1])
        return Geometry(np.array([origin], float), *steps)

    def _item(self, group: Any, keyword: str) -> Any:
        return (group.get(keyword) or self._header.SharedFunctionalGroupsSequence[0][keyword])[0]
