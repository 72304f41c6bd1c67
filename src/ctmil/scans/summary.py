"""What is worth remembering about a scan once its pixels are gone."""

from typing import Literal

import numpy as np
import xxhash
from pydantic import BaseModel, ConfigDict, Field

from ctmil.scans.likeness import signature
from ctmil.scans.placement import Placement, place
from ctmil.scans.scan import Acquisition, Scan, as_hounsfield
from ctmil.scans.tissue import Anatomy, Tissue, judge_anatomy, measure_tissue


class Embedded(BaseModel):
    model_config = ConfigDict(frozen=True)

    content_hash: str
    shape: tuple[int, int, int]
    """Of one slice: rows, columns and features."""


class ScanSummary(BaseModel):
    """The fields mean what they do in `Scan`."""

    model_config = ConfigDict(frozen=True)

    content_hash: str
    shape: tuple[int, int, int]
    hounsfield: bool
    slice_numbers: tuple[int, ...]
    sop_instance_uids: tuple[str, ...] | None
    pixel_spacing_mm: tuple[float, float] | None
    slice_gap_mm: float | None
    """The median."""
    header_window: tuple[float, float] | None
    acquisition: Acquisition
    patient_key: str | None
    notes: tuple[str, ...]
    warnings: tuple[str, ...] = ()
    tissue: Tissue | None
    """None for embeddings that came without their scan."""
    anatomy: Anatomy
    embedded: Embedded | None = None
    instance_numbers: tuple[int, ...] | None = None
    file_numbers: tuple[int, ...] | None = None
    study_key: str | None = None
    age_years: float | None = None
    sex: Literal["F", "M"] | None = None
    likeness: str | None = Field(default=None, repr=False)
    """See `likeness.signature`."""
    placement: Placement | None = Field(default=None, repr=False)

    @property
    def input_hash(self) -> str:
        """Of what the model takes."""
        return (self.embedded or self).content_hash


def content_hash(scan: Scan) -> str:
    """The same for the same volume, whatever format or array type it came in."""
    digest = xxhash.xxh3_128(f"{scan.pixels.shape} {bool(scan.hounsfield)}".encode())
    for image in scan.pixels:
        digest.update(np.ascontiguousarray(as_hounsfield(image)).data)
    return digest.hexdigest()


def summarise(scan: Scan) -> ScanSummary:
    slices, rows, columns = scan.pixels.shape
    gap_mm = None
    if scan.positions_mm is not None and slices > 1:
        gap_mm = float(np.median(np.diff(scan.positions_mm)))
    tissue = measure_tissue(scan)
    return ScanSummary(
        content_hash=content_hash(scan),
        shape=(slices, rows, columns),
        hounsfield=scan.hounsfield,
        slice_numbers=scan.slice_numbers,
        sop_instance_uids=scan.sop_instance_uids,
        pixel_spacing_mm=scan.pixel_spacing_mm,
        slice_gap_mm=gap_mm,
        header_window=scan.header_window,
        acquisition=scan.acquisition,
        patient_key=scan.patient_key,
        notes=scan.notes,
        warnings=scan.warnings,
        tissue=tissue,
        anatomy=judge_anatomy(tissue) if scan.hounsfield else "unknown",
        instance_numbers=scan.instance_numbers,
        file_numbers=scan.file_numbers,
        study_key=scan.study_key,
        age_years=scan.age_years,
        sex=scan.sex,
        likeness=signature(scan.pixels),
        placement=place(scan),
    )
