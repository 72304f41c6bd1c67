"""Puts a series together again after an anonymiser gave each of its files new UIDs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ctmil.scans.dicom.header import Header

_FEWEST_SLICES = 3
_SHARED = ("PixelSpacing", "ImageOrientationPatient", "ConvolutionKernel", "SeriesDescription")


def regrouped(headers: Sequence[Header]) -> list[Header]:
    """Gives common UIDs to files that agree in all else, where no two of them share their UIDs."""
    alike: dict[tuple[object, ...], list[Header]] = defaultdict(list)
    for header in headers:
        if header.claims_ct and header.frame_count == 1:
            shared = map(header.elements.raw, _SHARED)
            alike[header.path.parent, header.patient, header.series_number, *shared].append(header)
    mended: dict[Header, Header] = {}
    studies: dict[tuple[object, ...], str] = {}
    for key, files in alike.items():
        if _is_scattered_series(files):
            study, series = studies.setdefault(key[:2], files[0].study), files[0].series
            mended |= {f: replace(f, study=study, series=series, regrouped=True) for f in files}
    return [mended.get(header, header) for header in headers]


def _is_scattered_series(files: Sequence[Header]) -> bool:
    """Single slices of different patients are not centred alike, and repeat their positions."""
    count = len(files)
    if count < _FEWEST_SLICES or len({(file.study, file.series) for file in files}) < count:
        return False
    positions = {file.elements.raw("ImagePositionPatient") for file in files}
    sideways = {file.elements.hint("ImagePositionPatient") for file in files}
    return len(positions) == count and (len(sideways) == 1 or bool(files[0].patient))
