"""Maps as DICOM segmentations."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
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
    map_of, series = checked(scan, maps), _Series(scan)
    # Given the values, highdicom would sort and copy them all in float32. They are put in later.
    frames = series.blank_frames()
    segmentation = series.segmentation(frames, [label], f"ctmil map: {label}", binary=False)
    del segmentation.PixelData
    levels = (np.rint(255 * map_of(index)) for index in range(len(scan.pixels)))
    volume = np.fromiter(levels, (np.uint8, scan.pixels.shape[1:]), len(scan.pixels))
    for frame, groups in zip(frames, segmentation.PerFrameFunctionalGroupsSequence, strict=True):
        source = groups.DerivationImageSequence[0].SourceImageSequence[0]
        place = source.ReferencedSOPInstanceUID, source.get("ReferencedFrameNumber", 1) - 1
        if place in series.indices:
            frame[:] = series.layout.to_stored(volume)[series.indices[place]]
    del volume
    segmentation.add_new("PixelData", "OB", frames.tobytes())
    return _save(segmentation, Path(folder) / "map.dcm")


@_without_warnings()
def write_dicom_findings(
    scan: Scan, numbers: NDArray[np.uint8], names: Sequence[str], folder: Path | str, *, label: str
) -> Path:
    """Writes `findings.dcm`: a binary segmentation, since some viewers refuse fractional ones.

    `numbers` gives each pixel its segment, counted from 1 in the order of `names`, or else 0.
    """
    series = _Series(scan)
    frames = series.blank_frames()
    files = {source.SOPInstanceUID: at for at, source in enumerate(series.sources)}
    for (uid, frame), index in series.indices.items():
        frames[files[uid] + frame] = series.layout.to_stored(numbers)[index]
    segmentation = series.segmentation(frames, names, f"ctmil findings: {label}", binary=True)
    return _save(segmentation, Path(folder) / "findings.dcm")


class _Series:
    """It holds the headers of a scan's files, from which a segmentation is derived."""

    def __init__(self, scan: Scan) -> None:
        if scan.geometry is None or not scan.dicom_frames:
            raise InputError(
                f"{scan.name}: was not read from DICOM. Write its map as NIfTI or PNG."
            )
        try:
            import highdicom  # noqa: F401
        except ImportError:
            raise InputError("DICOM maps need highdicom: pip install highdicom") from None
        with unpacked(scan.archive) if scan.archive else nullcontext(Path()) as root:
            files = dict.fromkeys(path for path, _ in scan.dicom_frames)
            sources = {path: _source(root / path) for path in files}
        self.layout, self.sources = scan.geometry.layout, list(sources.values())
        self._first = next(iter(sources))
        frame_count = int(self.sources[0].get("NumberOfFrames") or 0)
        if frame_count > 1 and len(sources) > 1:
            raise InputError(
                f"{self._first}: is one of several multi-frame files. Write a NIfTI map."
            )
        self._shape = max(frame_count, len(sources)), *self.layout.to_stored(scan.pixels).shape[1:]
        self.indices = {
            (sources[path].SOPInstanceUID, frame): index
            for index, (path, frame) in enumerate(scan.dicom_frames)
        }
        if len(self.indices) < len(scan.dicom_frames):
            raise InputError(
                f"{self._first}: several files of its series have one SOP instance UID, so a DICOM "
                "map could not tell them apart. Write the map as NIfTI or PNG."
            )

    def blank_frames(self) -> NDArray[np.uint8]:
        return np.zeros(self._shape, np.uint8)

    def segmentation(
        self, frames: NDArray[np.uint8], names: Sequence[str], description: str, *, binary: bool
    ) -> Dataset:
        import highdicom as hd
        from pydicom.sr.coding import Code

        abnormal = Code("49755003", "SCT", "Morphologically abnormal structure")
        software = version("ctmil")
        with refusing(self._first, "its header lacks what a derived DICOM object needs"):
            return hd.seg.Segmentation(
                source_images=self.sources,
                pixel_array=frames,
                segmentation_type="BINARY" if binary else "FRACTIONAL",
                fractional_type="PROBABILITY",
                segment_descriptions=[
                    hd.seg.SegmentDescription(
                        segment_number=number,
                        segment_label=_short(name) or "evidence",
                        segmented_property_category=abnormal,
                        segmented_property_type=abnormal,
                        algorithm_type="AUTOMATIC",
                        algorithm_identification=hd.AlgorithmIdentificationSequence(
                            "ctmil", Code("123110", "DCM", "Artificial Intelligence"), software
                        ),
                    )
                    for number, name in enumerate(names, 1)
                ],
                series_instance_uid=hd.UID(),
                series_number=_SERIES_NUMBER + binary,
                sop_instance_uid=hd.UID(),
                instance_number=1,
                manufacturer="ctmil",
                manufacturer_model_name="ctmil",
                software_versions=software,
                device_serial_number="0",
                series_description=_short(description),
                specific_character_set="ISO_IR 192",
                omit_empty_frames=binary,
            )


def _short(text: str) -> str:
    """DICOM's text types allow neither backslashes nor more than 64 characters."""
    return " ".join(text.replace("\\", "/").split()).encode()[:64].decode(errors="ignore")


def _save(segmentation: Dataset, path: Path) -> Path:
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
