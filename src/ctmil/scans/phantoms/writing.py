"""A volume as a CT series in DICOM."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import ArrayLike, NDArray
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.valuerep import format_number_as_ds

from ctmil.errors import InputError
from ctmil.scans.geometry import Geometry
from ctmil.scans.scan import AIR_HU, Scan
from ctmil.scans.summary import content_hash

_EMPTY = """
    PatientName PatientBirthDate PatientSex StudyDate StudyTime ReferringPhysicianName StudyID
    AccessionNumber PositionReferenceIndicator
"""


def write_dicom_series(
    scan: Scan | NDArray[Any],
    folder: Path | str,
    *,
    patient_id: str | None = None,
    series_number: int = 1,
    description: str = "Phantom",
    first_number: int = 1,
) -> list[Path]:
    """Writes whole Hounsfield units, one file for each slice, feet first.

    Without geometry, pixels are 1 mm and slices 5 mm apart. The patient ID defaults to the
    folder's name. The UIDs follow from the folder's name and the content, so writing repeats.
    Instance numbers and file names count from `first_number`.
    """
    scan = scan if isinstance(scan, Scan) else Scan(scan, hounsfield=True)
    folder = Path(folder)
    if not scan.hounsfield:
        raise InputError(f"{scan.name}: holds display values, and CT DICOM needs Hounsfield units.")
    geometry = scan.geometry or _upright(scan)
    patient_id = folder.name if patient_id is None else patient_id
    study = f"{folder.name} {patient_id}"
    series = f"{study} {series_number} {content_hash(scan)}"
    dataset = _series_header(scan, geometry)
    dataset.PatientID = patient_id
    dataset.StudyInstanceUID = _uid(study)
    dataset.FrameOfReferenceUID = _uid(f"{study} frame")
    dataset.SeriesInstanceUID = _uid(series)
    dataset.SeriesNumber = series_number
    dataset.SeriesDescription = description
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for index, image in enumerate(scan.pixels):
        dataset.SOPInstanceUID = _uid(f"{series} {index}")
        dataset.InstanceNumber = index + first_number
        dataset.ImagePositionPatient = _decimals(geometry.origins_mm[index])
        stored = np.clip(np.rint(image.astype(np.float32)) - AIR_HU, 0, 2**16 - 1)
        dataset.PixelData = stored.astype("<u2").tobytes()
        paths.append(folder / f"{series_number}-{index + first_number:04}.dcm")
        dataset.save_as(paths[-1], enforce_file_format=True)
    return paths


def _upright(scan: Scan) -> Geometry:
    rows_mm, columns_mm = scan.pixel_spacing_mm or (1.0, 1.0)
    heights = 5.0 * np.arange(len(scan.pixels)) if scan.positions_mm is None else scan.positions_mm
    origins = np.outer(heights, [0.0, 0.0, 1.0])
    return Geometry(origins, np.array([0, rows_mm, 0]), np.array([columns_mm, 0, 0]))


def _uid(text: str) -> str:
    return f"2.25.{uuid.UUID(int=xxhash.xxh3_128_intdigest(text.encode()), version=4).int}"


def _decimals(values: ArrayLike) -> list[str]:
    return [format_number_as_ds(round(float(value), 7)) for value in np.ravel(values)]


def _series_header(scan: Scan, geometry: Geometry) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    for keyword in _EMPTY.split():
        setattr(dataset, keyword, "")
    dataset.SpecificCharacterSet = "ISO_IR 192"
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.Modality = "CT"
    dataset.ImageType = ["ORIGINAL", "PRIMARY", "AXIAL"]
    dataset.PatientPosition = "HFS"
    dataset.AcquisitionNumber = 1

    acquisition = scan.acquisition
    dataset.Manufacturer = acquisition.maker or ""
    dataset.KVP = _decimals([acquisition.kvp] if acquisition.kvp else [])
    dataset.SliceThickness = _decimals(
        [acquisition.thickness_mm] if acquisition.thickness_mm else []
    )
    if acquisition.kernel:
        dataset.ConvolutionKernel = acquisition.kernel
    if acquisition.tube_current_ma:
        dataset.XRayTubeCurrent = round(acquisition.tube_current_ma)
    if scan.header_window:
        dataset.WindowCenter, dataset.WindowWidth = _decimals(scan.header_window)

    rows_mm, columns_mm = geometry.pixel_spacing_mm
    dataset.PixelSpacing = _decimals([rows_mm, columns_mm])
    dataset.ImageOrientationPatient = _decimals(
        [geometry.column_step_mm / columns_mm, geometry.row_step_mm / rows_mm]
    )
    _, dataset.Rows, dataset.Columns = scan.pixels.shape
    dataset.SamplesPerPixel = 1
    dataset.PhotometricInterpretation = "MONOCHROME2"
    dataset.BitsAllocated, dataset.BitsStored, dataset.HighBit = 16, 16, 15
    dataset.PixelRepresentation = 0
    dataset.RescaleSlope, dataset.RescaleIntercept, dataset.RescaleType = 1, AIR_HU, "HU"
    return dataset
