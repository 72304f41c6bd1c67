"""What the headers of a series say beside its pixels. Identifiers leave here only as hashes."""

import hashlib
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from ctmil.scans import names
from ctmil.scans.dicom.elements import Elements
from ctmil.scans.dicom.header import Frame
from ctmil.scans.scan import Acquisition

_YEARS_PER_UNIT = {"": 1.0, "Y": 1.0, "M": 1 / 12, "W": 7 / 365.25, "D": 1 / 365.25}
_OLDEST_YEARS = 125
_NO_AGENT = re.compile(r"|0|n|n/?a|no|none|nil|(no|non|without)[- ]?contrast|nativ?e?|plain")
_LARGEST_FILE_NUMBER = 10**9


def key_of(text: str) -> str | None:
    """Returns a hash by which equal texts can be grouped, or None for an empty text."""
    return hashlib.sha256(text.encode()).hexdigest()[:32] if text else None


def study_key(uid: str) -> str | None:
    """Anonymisers leave placeholders such as `0.0.0` and `1.2.3.4`, which link nothing."""
    parts = uid.split(".")
    counts_up = parts == [str(number) for number in range(1, len(parts) + 1)]
    return None if counts_up or len(set(re.findall("[0-9]", uid))) < 2 else key_of(uid)


def age_years(elements: Elements) -> float | None:
    """The birth date is never read. An age of zero years is an anonymiser's."""
    stated = re.fullmatch(r"([0-9]{1,3}) ?([YMWD]?)", elements.text("PatientAge").upper())
    years = int(stated[1]) * _YEARS_PER_UNIT[stated[2]] if stated else 0
    return years if 0 < years <= _OLDEST_YEARS else None


def sex(elements: Elements) -> Literal["F", "M"] | None:
    stated = elements.text("PatientSex").upper()
    return "F" if stated in ("F", "FEMALE") else "M" if stated in ("M", "MALE") else None


def instance_numbers(frames: Sequence[Frame]) -> tuple[int, ...] | None:
    """Viewers count the frames of a multi-frame file from 1, in the order of the file."""
    if frames[0].header.frame_count > 1:
        return _distinct([frame.index + 1 for frame in frames])
    return _distinct([frame.elements.hint("InstanceNumber") for frame in frames])


def file_numbers(frames: Sequence[Frame]) -> tuple[int, ...] | None:
    """Returns the first number in the files' names that tells all the slices apart."""
    stems = [names.stem(frame.path) for frame in frames]
    if len({names.template(stem) for stem in stems}) > 1:
        return None
    columns = list(zip(*map(names.numbers_in, stems), strict=True))
    counters = [column for column in columns if max(column) < _LARGEST_FILE_NUMBER]
    return next(filter(None, map(_distinct, counters if len(frames) > 1 else counters[-1:])), None)


def _distinct(numbers: Sequence[float | None]) -> tuple[int, ...] | None:
    whole = tuple(int(number) for number in numbers if number is not None)
    return whole if len(set(whole)) == len(numbers) else None


def has_contrast(frame: Frame) -> bool:
    if agent := frame.elements.text("ContrastBolusAgent").casefold():
        return not _NO_AGENT.fullmatch(agent)
    volume_ml = frame.elements.hint("ContrastBolusVolume") or 0
    return volume_ml > 0 or bool(frame.header.elements.sequence("ContrastBolusAgentSequence"))


def acquisition(frames: Sequence[Frame]) -> Acquisition:
    def median(keyword: str) -> float | None:
        values = [value for frame in frames if (value := frame.elements.hint(keyword))]
        return float(np.median(values)) if values else None

    middle = frames[len(frames) // 2]
    elements = middle.elements
    words = re.findall(r"[^\W_]+", elements.text("SeriesDescription").casefold())
    return Acquisition(
        maker=elements.text("Manufacturer") or None,
        kernel=elements.text("ConvolutionKernel") or None,
        thickness_mm=median("SliceThickness"),
        tube_current_ma=median("XRayTubeCurrent"),
        kvp=median("KVP"),
        contrast=has_contrast(middle),
        description_key=key_of(" ".join(words)),
    )
