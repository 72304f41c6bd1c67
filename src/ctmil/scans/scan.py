"""One scan in memory."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from ctmil.errors import InputError
from ctmil.scans.geometry import Floats, Geometry
from ctmil.scans.privacy import without_identifiers

AIR_HU = -1024
NO_AIR_HU = -500
"""A scan with nothing below this shows no air, so its values may not be Hounsfield units."""


class Acquisition(BaseModel):
    """How the scan was made. Nothing here identifies a person or a place."""

    model_config = ConfigDict(frozen=True)

    maker: str | None = None
    kernel: str | None = None
    thickness_mm: float | None = None
    tube_current_ma: float | None = None
    kvp: float | None = None
    contrast: bool | None = None
    """Whether the header records a contrast agent. Only DICOM can tell."""
    description_key: str | None = None
    """A hash of the series description. The text itself is free, and may name someone."""


@dataclass(frozen=True, eq=False)
class Scan:
    """A volume in canonical order, with what its files say about it."""

    pixels: NDArray[Any] = field(repr=False)
    """[slice, row, column]: feet to head, front to back, the patient's right to left."""
    hounsfield: bool
    """False for 8-bit display values."""
    name: str = "scan"
    slice_numbers: tuple[int, ...] = field(default=(), repr=False)
    """The number in the file name for image stacks, otherwise the 0-based index."""
    positions_mm: Floats | None = field(default=None, repr=False)
    pixel_spacing_mm: tuple[float, float] | None = None
    """Between rows, between columns."""
    geometry: Geometry | None = field(default=None, repr=False)
    sop_instance_uids: tuple[str, ...] | None = field(default=None, repr=False)
    header_window: tuple[float, float] | None = None
    """Level and width."""
    acquisition: Acquisition = field(default_factory=Acquisition)
    patient_key: str | None = field(default=None, repr=False)
    """A hash of the patient ID, for grouping. Never show it: short IDs can be guessed from it."""
    notes: tuple[str, ...] = ()
    """Warnings, the series chosen, and what was left out."""
    warnings: tuple[str, ...] = field(default=(), repr=False)
    """Those of the notes that may call for action."""
    dicom_frames: tuple[tuple[Path, int], ...] = field(default=(), repr=False)
    """The file of each stored slice, and its 0-based frame there."""
    instance_numbers: tuple[int, ...] | None = field(default=None, repr=False)
    """The number that a DICOM viewer shows for each slice, where all have distinct ones."""
    file_numbers: tuple[int, ...] | None = field(default=None, repr=False)
    """The number in the name of each slice's DICOM file, where all have distinct ones."""
    study_key: str | None = field(default=None, repr=False)
    """A hash of the study UID, for grouping. It is None where the UID is a placeholder."""
    age_years: float | None = field(default=None, repr=False)
    sex: Literal["F", "M"] | None = field(default=None, repr=False)
    archive: Path | None = field(default=None, repr=False)
    """The zip file that the scan came in. The paths in `dicom_frames` are then relative to it."""
    organ: NDArray[np.bool_] | None = field(default=None, repr=False)
    """It marks the voxels that a model trained with `--within` looks at."""

    def __post_init__(self) -> None:
        shape = np.shape(self.pixels)
        if len(shape) != 3 or 0 in shape:
            raise InputError(
                f"{self.name}: the pixels have shape {shape}. Give a [slice, row, column] array."
            )
        if self.organ is not None and np.shape(self.organ) != shape:
            raise InputError(
                f"{self.name}: the organ mask has shape {np.shape(self.organ)}, and the pixels "
                f"{shape}. Give a mask on the scan's own grid."
            )
        if not self.slice_numbers:
            object.__setattr__(self, "slice_numbers", tuple(range(shape[0])))
        if self.geometry is not None:
            object.__setattr__(self, "positions_mm", self.geometry.positions_mm)
            object.__setattr__(self, "pixel_spacing_mm", self.geometry.pixel_spacing_mm)
        numbers = ("slice_numbers", "instance_numbers", "file_numbers")
        for what in (*numbers, "positions_mm", "sop_instance_uids"):
            values = getattr(self, what)
            if values is not None and len(values) != shape[0]:
                raise InputError(
                    f"{self.name}: {len(values)} {what} for {shape[0]} slices. Give one per slice."
                )


class Notes:
    """Collects a scan's notes while it is read, and gives them back without identifiers."""

    def __init__(self) -> None:
        self.identifiers: set[str] = set()
        """A reader adds what the headers call the patient."""
        self._is_warning: dict[str, bool] = {}

    def tell(self, text: str) -> None:
        self._is_warning.setdefault(text, False)

    def warn(self, text: str) -> None:
        self._is_warning[text] = True

    @property
    def all(self) -> tuple[str, ...]:
        return self._shown(self._is_warning)

    @property
    def warnings(self) -> tuple[str, ...]:
        return self._shown(text for text, warns in self._is_warning.items() if warns)

    def _shown(self, texts: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(without_identifiers(text, self.identifiers) for text in texts))


def as_hounsfield(values: NDArray[Any], offset: float = 0) -> NDArray[Any]:
    """Adds the offset and clips at air. The result is int16 where exact, or else float32."""
    if offset:
        values = np.add(values, offset, dtype=np.float32)
    if values.dtype == np.int16:
        return np.asarray(np.maximum(values, AIR_HU))
    if values.dtype == np.uint8:
        return values.astype(np.int16)
    clipped = np.maximum(values.astype(np.float32, copy=False), AIR_HU)
    if clipped.max() <= np.iinfo(np.int16).max:
        whole = clipped.astype(np.int16)
        if np.array_equal(whole, clipped):
            return np.asarray(whole)
    return np.asarray(clipped)
