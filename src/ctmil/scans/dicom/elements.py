"""The data elements of a DICOM file, up to its pixels.

Values stay raw until asked for. That is several times faster than pydicom's conversion, reads
elements whose VR is UN like any other, and keeps pydicom's warnings from quoting identifiers.
"""

import math
import mmap
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO, cast

from pydicom import uid
from pydicom.charset import decode_bytes, default_encoding
from pydicom.datadict import keyword_dict
from pydicom.dataset import Dataset
from pydicom.filereader import read_dataset
from pydicom.valuerep import TEXT_VR_DELIMS

from ctmil.errors import InputError
from ctmil.scans.limits import EXPORT_AGAIN, inflate

UNDEFINED_LENGTH = 0xFFFFFFFF

_PIXEL_DATA = 0x7FE00010
_MAX_DEFLATED_HEADER_BYTES = 2**23
_CONTROL = re.compile(rb"[\x00-\x1a\x1c-\x1f]")
"""Every control character but the escape, which switches between character sets."""
_FUNCTIONAL_GROUPS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "FrameVOILUTSequence",
    "CTImageFrameTypeSequence",
    "CTReconstructionSequence",
    "CTXRayDetailsSequence",
)


class Elements:
    """Values by keyword. A malformed one raises ValueError."""

    def __init__(self, dataset: Dataset, inherited: Elements | None = None) -> None:
        self._dataset = dataset
        self._raw: dict[int, Any] = {int(element.tag): element for element in dataset.values()}
        self._encodings: list[str]
        if inherited is None:
            stated = dataset.original_character_set or default_encoding
            self._encodings = [stated] if isinstance(stated, str) else list(stated)
        else:
            self._raw, self._encodings = inherited._raw | self._raw, inherited._encodings

    def raw(self, keyword: str) -> bytes:
        element = self._raw.get(keyword_dict[keyword])
        return b"" if element is None else element.value or b""

    def text(self, keyword: str) -> str:
        # A damaged length runs on into the next elements, which may name the patient.
        value = _CONTROL.split(self.raw(keyword)[:256], maxsplit=1)[0]
        return decode_bytes(value, self._encodings, TEXT_VR_DELIMS).replace("\x1b", "").strip()

    def numbers(self, keyword: str) -> tuple[float, ...]:
        value = self.raw(keyword).strip(b" \0")
        numbers = tuple(map(float, value.split(b"\\"))) if value else ()
        if not all(map(math.isfinite, numbers)):
            raise ValueError(keyword)
        return numbers

    def hint(self, keyword: str) -> float | None:
        """The first number of an element that the pixels do not depend on, if it can be read."""
        try:
            number = float(self.raw(keyword).strip(b" \0").partition(b"\\")[0])
        except ValueError:
            return None
        return number if math.isfinite(number) else None

    def unsigned(self, keyword: str) -> int | None:
        if not (value := self.raw(keyword)):
            return None
        little = self._raw[keyword_dict[keyword]].is_little_endian
        return int.from_bytes(value[:4], "little" if little else "big")

    def sequence(self, keyword: str) -> list[Dataset]:
        tag = keyword_dict[keyword]
        return list(self._dataset[tag].value) if tag in self._dataset else []

    def within(self, functional_groups: Dataset) -> Elements:
        """These elements, overridden by those of one item of a multi-frame file."""
        merged = self
        for keyword in _FUNCTIONAL_GROUPS:
            for item in functional_groups.get(keyword) or []:
                merged = Elements(item, merged)
        return merged


@dataclass(frozen=True)
class Parsed:
    elements: Elements
    syntax: str
    is_directory: bool
    """A DICOMDIR, under whatever name."""
    dataset_offset: int
    """Where the file meta ends."""
    pixel_offset: int | None
    """In the file, or in the inflated data set when that is deflated."""
    pixel_length: int


@contextmanager
def mapped(path: Path) -> Iterator[BinaryIO]:
    """Unlike a file, a map takes no memory for a length that runs past its end."""
    with path.open("rb", 0) as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as view:
        yield cast(BinaryIO, view)


def parse(path: Path, tags: list[Any]) -> Parsed | None:
    """The elements with these tags, or None when the file does not begin like DICOM."""
    if path.stat().st_size < 8:
        return None
    with mapped(path) as stream:
        head = stream.read(132)
        if head[128:] != b"DICM":
            if head[:2] not in (b"\x02\x00", b"\x08\x00") and head[:4] != b"DICM":
                return None
            stream.seek(4 if head[:4] == b"DICM" else 0)
        meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag >> 16 != 2)
        syntax, sop_class = map(
            Elements(meta).text, ("TransferSyntaxUID", "MediaStorageSOPClassUID")
        )
        start = stream.tell()
        if syntax == uid.DeflatedExplicitVRLittleEndian:
            stream = BytesIO(inflate(stream, _MAX_DEFLATED_HEADER_BYTES)[0])
        elif not syntax:
            if len(meta):
                raise InputError(f"{path}: the header names no transfer syntax. {EXPORT_AGAIN}")
            explicit = stream.read(6)[4:].isalpha()
            syntax = uid.ExplicitVRLittleEndian if explicit else uid.ImplicitVRLittleEndian
            stream.seek(start)
        pixels: list[int] = []

        def at_pixels(tag: int, _vr: str | None, length: int) -> bool:
            # int(): comparing pydicom's own tag type costs a fifth of the whole parse.
            if int(tag) != _PIXEL_DATA:
                return False
            pixels[:] = stream.tell(), length
            return True

        dataset = read_dataset(
            stream,
            is_implicit_VR=syntax == uid.ImplicitVRLittleEndian,
            is_little_endian=syntax != uid.ExplicitVRBigEndian,
            stop_when=at_pixels,
            specific_tags=tags,
        )
    offset, length = pixels or (None, 0)
    is_directory = sop_class == uid.MediaStorageDirectoryStorage
    return Parsed(Elements(dataset), syntax, is_directory, start, offset, length or 0)
