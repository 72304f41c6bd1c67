"""Maps as DICOM segmentations."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset, dcmread

from ctmil.errors import InputError
from ctmil.scans.formats.archive import unpacked
from ctmil.scans.limits import refusing
from ctmil.scans.maps.checking import Draw, checked
from ctmil.scans.scan import Scan

_SERIES_NUMBER = 9000
_MAY_BE_EMPTY = """
    PatientID PatientName PatientBirthDate PatientSex AccessionNumber StudyID StudyDate StudyTime
    SliceThickness
"""
_NEEDED = ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "FrameOfReferenceUID")


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Those about a header quote it, the patient's name too."""
    with warnings.catch_warnings(action="ignore"):
        yield


@_without_warnings()
def write_dicom_map(scan: Scan, maps: ArrayLike | Draw, folder: Path | str, *, label: str) -> Path:
    """Writes `map.dcm`: a fractional segmentation in the study and frame of the original.

    Like any derived DICOM object it carries the original's patient and study attributes.
    """
    map_of, geometry = checked(scan, maps), scan.geometry
    if geometry is None or not scan.dicom_frames:
        raise InputError(f"{scan.name}: was not read from DICOM. Write its map as NIfTI or PNG.")
    try:
        import highdicom as hd
    except ImportError:
        raise InputError("DICOM maps need highdicom: pip install highdicom") from None
    from pydicom.sr.coding import Code

    with unpacked(scan.archive) if scan.archive else nullcontext(Path()) as root:
        files = dict.fromkeys(path for path, _ in scan.dicom_frames)
        sources = {path: _source(root / path) for path in files}
    first = next(iter(sources))
    frame_count = int(sources[first].get("NumberOfFrames") or 0)
    if frame_count > 1 and len(sources) > 1:
        raise InputError(f"{first}: is one of several multi-frame files. Write a NIfTI map.")
    indices = {
        (sources[path].SOPInstanceUID, frame): index
        for index, (path, frame) in enumerate(scan.dicom_frames)
    }
    if len(indices) < len(scan.dicom_frames):
        raise InputError(
            f"{first}: several files of its series have one SOP instance UID, so a DICOM map "
            "could not tell them apart. Write the map as NIfTI or PNG."
        )
    # Given the values, highdicom would sort and copy them all in float32. They are put in later.
    frames = np.zeros(
        (max(frame_count, len(sources)), *geometry.layout.to_stored(scan.pixels).shape[1:]),
        np.uint8,
    )
    # DICOM's text types allow neither backslashes nor more than 64 characters.
    label = " ".join(label.replace("\\", "/").split()).encode()[:48].decode(errors="ignore")
    abnormal = Code("49755003", "SCT", "Morphologically abnormal structure")
    software = version("ctmil")
    with refusing(first, "its header lacks what a derived DICOM object needs"):
        segmentation = hd.seg.Segmentation(
            source_images=list(sources.values()),
            pixel_array=frames,
            segmentation_type="FRACTIONAL",
            fractional_type="PROBABILITY",
            segment_descriptions=[
                hd.seg.SegmentDescription(
                    segment_number=1,
                    segment_label=label or "evidence",
                    segmented_property_category=abnormal,
                    segmented_property_type=abnormal,
                    algorithm_type="AUTOMATIC",
                    algorithm_identification=hd.AlgorithmIdentificationSequence(
                        "ctmil", Code("123110", "DCM", "Artificial Intelligence"), software
                    ),
                )
            ],
            series_instance_uid=hd.UID(),
            series_number=_SERIES_NUMBER,
            sop_instance_uid=hd.UID(),
            instance_number=1,
            manufacturer="ctmil",
            manufacturer_model_name="ctmil",
            software_versions=software,
            device_serial_number="0",
            series_description=f"ctmil map: {label}",
            specific_character_set="ISO_IR 192",
            omit_empty_frames=False,
        )
    del segmentation.PixelData
    levels = (np.rint(255 * map_of(index)) for index in range(len(scan.pixels)))
    volume = np.fromiter(levels, (np.uint8, scan.pixels.shape[1:]), len(scan.pixels))
    for frame, groups in zip(frames, segmentation.PerFrameFunctionalGroupsSequence, strict=True):
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        place = source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1) - 1
        if place in indices:
            frame[:] = geometry.layout.to_stored(volume)[indices[place]]
    del volume
    segmentation.add_new("PixelData", "OB", frames.tobytes())
    path = Path(folder) / "map.dcm"
    path.parent.mkdir(parents=True, exist_ok=True)
    segmentation.save_as(path)
    return path


def _source(path: Path) -> Dataset:
    with refusing(path, "the DICOM header is truncated or damaged"):
        dataset = dcmread(path, stop_before_pixels=True, force=True)
        if missing := [keyword for keyword in _NEEDED if not dataset.get(keyword)]:
            raise InputError(
                f"{path}: has no {missing[0]}, so a viewer could not place a DICOM map on it. "
                "Write the map as NIfTI or PNG."
            )
        for keyword in _MAY_BE_EMPTY.split():
            if keyword not in dataset:
                setattr(dataset, keyword, None)
        # highdicom looks for these among the shared groups, and the reader found them all alike.
        for frame in dataset.get("PerFrameFunctionalGroupsSequence", [])[:1]:
            shared = (dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0]
            for keyword in ("PixelMeasuresSequence", "PlaneOrientationSequence"):
                if keyword in frame:
                    shared.add(frame[keyword])
            dataset.SharedFunctionalGroupsSequence = [shared]
    return dataset
