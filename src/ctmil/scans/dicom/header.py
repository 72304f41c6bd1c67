"""What a DICOM file says about itself and about each of its frames."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pydicom.datadict import keyword_dict

from ctmil.errors import InputError
from ctmil.scans.dicom.elements import Elements, Parsed, parse
from ctmil.scans.limits import EXPORT_AGAIN, check_size, refusing

_KEYWORDS = """
    ImageType SOPClassUID SOPInstanceUID Modality Manufacturer SeriesDescription PatientID
    SliceThickness KVP XRayTubeCurrent ConvolutionKernel StudyInstanceUID SeriesInstanceUID
    SeriesNumber AcquisitionNumber InstanceNumber ImagePositionPatient ImageOrientationPatient
    TemporalPositionIdentifier SamplesPerPixel PhotometricInterpretation NumberOfFrames Rows Columns
    PixelSpacing BitsAllocated BitsStored HighBit PixelRepresentation PixelPaddingValue
    PixelPaddingRangeLimit WindowCenter WindowWidth RescaleIntercept RescaleSlope RescaleType
    LossyImageCompression SharedFunctionalGroupsSequence PerFrameFunctionalGroupsSequence
    AccessionNumber PatientName PatientAge PatientSex
    ContrastBolusAgent ContrastBolusVolume ContrastBolusAgentSequence
"""
_TAGS = [keyword_dict[keyword] for keyword in _KEYWORDS.split()]
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
_CT_IMAGE = "1.2.840.10008.5.1.4.1.1.2"
_SCOUTS = frozenset({"LOCALIZER", "SCOUT", "TOPOGRAM", "REF_SURVIEW"})
_PAGES = frozenset({"DOSE_INFO", "SCREEN SAVE", "CT_SOM5 PROT"})
_MAPS = frozenset(
    {"RCBF", "RCBV", "CBF", "CBV", "MTT", "TTP", "TMAX"}
    | {"MAT_SPECIFIC", "MAT_FRACTIONAL", "EFF_ATOMIC_NUM", "ELECTRON_DENSITY"}
)


@dataclass(frozen=True, eq=False)
class Header:
    """One file."""

    path: Path
    parsed: Parsed = field(repr=False)
    modality: str
    patient: str = field(repr=False)
    study: str = field(repr=False)
    series: str = field(repr=False)
    frame_count: int
    shape: tuple[int, int]
    regrouped: bool = False
    """The study and series are those of another file, with which this one was found to belong."""

    @property
    def identifiers(self) -> tuple[str, ...]:
        """What a table may call the scan."""
        return self.study, self.series, self.patient, self.elements.text("AccessionNumber")

    @property
    def patient_names(self) -> list[str]:
        """The words of the patient's name, which are read only to keep them out of notes."""
        name = self.elements.text("PatientName")
        is_pseudonym = any(map(str.isdigit, name))
        return [name] if is_pseudonym else re.findall(r"[^\W_]+", name)

    @property
    def elements(self) -> Elements:
        return self.parsed.elements

    @property
    def series_number(self) -> int | None:
        number = self.elements.hint("SeriesNumber")
        return None if number is None else int(number)

    @property
    def claims_ct(self) -> bool:
        if self.modality:
            return self.modality == "CT"
        return self.elements.text("SOPClassUID") == _CT_IMAGE


@dataclass(frozen=True, eq=False)
class Frame:
    """One CT slice as it is stored."""

    header: Header
    index: int
    elements: Elements = field(repr=False)
    image_type: tuple[str, ...]
    origin_mm: tuple[float, ...]
    orientation: tuple[float, ...]
    spacing_mm: tuple[float, ...]
    rescale: tuple[float, float] | None
    """Slope and intercept."""

    @property
    def path(self) -> Path:
        return self.header.path

    @property
    def normal(self) -> tuple[float, float, float]:
        ax, ay, az, bx, by, bz = self.orientation
        return ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx

    @property
    def plane(self) -> str:
        x, y, z = map(abs, self.normal)
        return "axial" if z >= max(x, y) else "coronal" if y >= x else "sagittal"

    @property
    def position_mm(self) -> float:
        """Along the normal, taken in the direction of its largest component."""
        x, y, z = normal = self.normal
        along = x * self.origin_mm[0] + y * self.origin_mm[1] + z * self.origin_mm[2]
        return along if max(normal, key=abs) > 0 else -along


@dataclass(frozen=True)
class NotASlice:
    reason: str
    suspect: bool = False
    """Such a file has no place inside a CT series: there, it is a damaged slice."""


def read_header(path: Path) -> Header | None:
    """None when the file is not DICOM."""
    with refusing(path, "the DICOM header is truncated or damaged"):
        if (parsed := parse(path, _TAGS)) is None:
            return None
        elements = parsed.elements
        return Header(
            path,
            parsed,
            modality=elements.text("Modality").upper()[:16],
            patient=elements.text("PatientID"),
            study=elements.text("StudyInstanceUID"),
            series=elements.text("SeriesInstanceUID"),
            frame_count=int((*elements.numbers("NumberOfFrames"), 1)[0]),
            shape=(elements.unsigned("Rows") or 0, elements.unsigned("Columns") or 0),
        )


def peek(path: Path) -> Header | None:
    """Returns the header if it is whole enough to tell which scan the file belongs to."""
    try:
        header = read_header(path)
    except InputError:
        return None
    if header is None or not header.modality:
        return None
    # A header that is cut short may be cut in the middle of an identifier.
    whole = header.parsed.pixel_offset is not None or (header.series and not header.claims_ct)
    return header if whole else None


def frames_of(header: Header) -> list[Frame | NotASlice]:
    """The file's slices, and why the rest are none. Refuses a file that should hold slices."""
    sop_class = header.elements.text("SOPClassUID")
    if not header.claims_ct:
        if header.parsed.is_directory:
            return [NotASlice("an index of the export")]
        if len(header.modality) < 2:
            raise InputError(
                f"{header.path}: cannot be parsed as DICOM: the header is truncated or "
                f"names no modality. {EXPORT_AGAIN}"
            )
        return [NotASlice(f"modality {header.modality}, not CT", sop_class == _CT_IMAGE)]
    if header.parsed.pixel_offset is None:
        if sop_class and not sop_class.startswith(_CT_IMAGE):
            return [NotASlice("not an image")]
        raise InputError(f"{header.path}: truncated: it ends before its pixels. {EXPORT_AGAIN}")
    check_size(header.path, header.frame_count, *header.shape)
    with refusing(header.path, "the position, spacing or rescale in the header is malformed"):
        shared = header.elements
        for item in header.elements.sequence("SharedFunctionalGroupsSequence"):
            shared = shared.within(item)
        items = header.elements.sequence("PerFrameFunctionalGroupsSequence")
        each = [shared.within(item) for item in items] or [shared]
        frames = [_frame(header, index, elements) for index, elements in enumerate(each)]
    if len(frames) != header.frame_count and any(isinstance(f, Frame) for f in frames):
        raise InputError(
            f"{header.path}: holds {header.frame_count} frames but positions for {len(frames)}. "
            "Export the scan as Enhanced CT or as one file per slice."
        )
    return frames


def _frame(header: Header, index: int, elements: Elements) -> Frame | NotASlice:
    stated = elements.text("FrameType") or elements.text("ImageType")
    image_type = tuple(part.strip() for part in stated.upper().split("\\"))
    if _SCOUTS.intersection(image_type):
        return NotASlice("a scout (localizer), which is a projection and not a slice")
    origin = elements.numbers("ImagePositionPatient")
    orientation = elements.numbers("ImageOrientationPatient")
    spacing = elements.numbers("PixelSpacing")
    placed = (len(origin), len(orientation), len(spacing)) == (3, 6, 2)
    captured = elements.text("SOPClassUID").startswith(_SECONDARY_CAPTURE)
    colour = elements.text("PhotometricInterpretation").startswith(("RGB", "YBR", "PALETTE"))
    if _PAGES.intersection(image_type) or colour or (captured and not placed):
        reason = "a dose page or screenshot (secondary capture) with no slice position"
        return NotASlice(reason, suspect=header.frame_count > 1)
    if not _may_be_hounsfield(elements.text("RescaleType").upper(), image_type):
        return NotASlice("a derived map (such as perfusion), not in Hounsfield units (HU)", True)
    if not placed:
        raise InputError(
            f"{header.path}: has no position, orientation or pixel spacing, so the slice cannot "
            "be placed. Export the scan again with its geometry kept."
        )
    if not _is_orthonormal(orientation) or not all(1e-4 < mm < 1e3 for mm in spacing):
        raise InputError(
            f"{header.path}: the orientation or pixel spacing is impossible. {EXPORT_AGAIN}"
        )
    slope, intercept = elements.numbers("RescaleSlope"), elements.numbers("RescaleIntercept")
    if len(slope) != len(intercept) or (slope and not 1e-9 < abs(slope[0]) < 1e6):
        raise InputError(f"{header.path}: the rescale slope or intercept is lost. {EXPORT_AGAIN}")
    rescale = (slope[0], intercept[0]) if slope else None
    return Frame(header, index, elements, image_type, origin, orientation, spacing, rescale)


def _may_be_hounsfield(unit: str, image_type: tuple[str, ...]) -> bool:
    if _MAPS.intersection(image_type) or (image_type[0] == "DERIVED" and "PERFUSION" in image_type):
        return False
    # Converters built on GDCM write "US", for unspecified, into ordinary CT. The pixels decide.
    return unit in ("", "US") or unit.startswith(("HU", "HOUNSFIELD", "H.U"))


def _is_orthonormal(orientation: tuple[float, ...]) -> bool:
    ax, ay, az, bx, by, bz = orientation
    errors = (
        ax * ax + ay * ay + az * az - 1,
        bx * bx + by * by + bz * bz - 1,
        ax * bx + ay * by + az * bz,
    )
    return max(map(abs, errors)) < 0.02
