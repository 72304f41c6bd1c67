"""Sorts the files of an export into CT slices, other objects and damaged files."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ctmil.errors import InputError
from ctmil.scans.dicom.header import Frame, frames_of, read_header
from ctmil.scans.dicom.regrouping import regrouped
from ctmil.scans.limits import EXPORT_AGAIN
from ctmil.scans.names import has_dicom_suffix, patterns_of
from ctmil.wording import listing

NOT_DICOM = "not DICOM"


@dataclass(frozen=True)
class Damaged:
    path: Path
    error: InputError
    series: str = ""


@dataclass
class Inventory:
    frames: list[Frame] = field(default_factory=list)
    left_out: dict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))
    """By reason."""
    damaged: list[Damaged] = field(default_factory=list)
    suspects: dict[str, tuple[Path, str]] = field(default_factory=dict)
    """By series: a file that was left out, and why, though its series may be the one to read."""

    @property
    def holds_dicom(self) -> bool:
        return bool(self.frames or self.damaged or self.left_out.keys() - {NOT_DICOM})

    def reasons(self) -> list[str]:
        return [f"{listing(paths, 4)}: {reason}" for reason, paths in self.left_out.items()]


def take_inventory(files: Sequence[Path]) -> Inventory:
    found = Inventory()
    unidentified, headers = [], []
    for path in files:
        try:
            if header := read_header(path):
                headers.append(header)
            else:
                unidentified.append(path)
        except InputError as error:
            found.damaged.append(Damaged(path, error))
    for header in regrouped(headers):
        path = header.path
        try:
            frames = frames_of(header)
        except InputError as error:
            # A header that stops before the pixels may stop in the middle of the UID.
            whole = header.parsed.pixel_offset is not None
            found.damaged.append(Damaged(path, error, header.series if whole else ""))
            continue
        found.frames += [frame for frame in frames if isinstance(frame, Frame)]
        for other in dict.fromkeys(frame for frame in frames if not isinstance(frame, Frame)):
            found.left_out[other.reason].append(path)
            if other.suspect and header.series:
                found.suspects[header.series] = path, other.reason
    if unidentified:
        _sort_unidentified(found, unidentified)
    return found


def _sort_unidentified(found: Inventory, files: list[Path]) -> None:
    """A file that is named like the slices beside it was one of them, whatever it now holds."""
    patterns = {pattern for frame in found.frames for pattern in patterns_of(frame.path)}
    for path in files:
        if has_dicom_suffix(path) or patterns & patterns_of(path):
            error = InputError(
                f"{path}: cannot be parsed as DICOM: it is truncated, damaged or another kind of "
                f"file. {EXPORT_AGAIN} Remove the file if it is no part of the scan."
            )
            found.damaged.append(Damaged(path, error))
        else:
            found.left_out[NOT_DICOM].append(path)
