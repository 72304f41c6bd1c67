"""A scan on disk, and reading it in whichever format it has."""

import warnings
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from numpy.typing import ArrayLike

from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.limits import refusing
from ctmil.scans.numbering import without_masks
from ctmil.scans.scan import Notes, Scan
from ctmil.wording import listing


class ScanWarning(UserWarning):
    """The scan was read, but something about it deserves a look."""


@dataclass(frozen=True)
class ScanSource:
    """The files of one scan, not yet read."""

    name: str
    path: Path
    files: tuple[Path, ...] = field(repr=False)
    aliases: tuple[str, ...] = field(default=(), repr=False)
    """Other names that a table may use. They can be header identifiers: never print them."""
    embeddings: Path | ArrayLike | None = field(default=None, repr=False, compare=False)
    """The user's, which a model takes in place of the pixels. Then there may be no `files`."""
    folders: tuple[str, ...] = field(default=(), repr=False)
    """The folders between the root that was searched and this scan's own file or folder."""

    def read(self, reading: Reading = Reading()) -> Scan:  # noqa: B008
        """Thread-safe. Warnings are left in the scan's notes."""
        with refusing(self.path, "the scan is damaged"):
            return self._read(reading)

    def _read(self, reading: Reading) -> Scan:
        # The readers are imported here because each brings a library that takes long to load.
        files: dict[names.Kind, list[Path]] = defaultdict(list)
        for file in self.files:
            files[names.kind_of(file)].append(file)
        root = self.path if self.path.is_dir() else self.path.parent
        notes = Notes()
        if files["dicom"]:
            from ctmil.scans.dicom.inventory import take_inventory
            from ctmil.scans.dicom.read import read_dicom

            found = take_inventory(files["dicom"])
            if found.frames or found.damaged or (found.holds_dicom and not files["nifti"]):
                _note_left_out(notes, files["nifti"] + files["image"] + files["other"], "DICOM")
                return read_dicom(self.name, self.path, found, reading.series, notes)
        strays = files["dicom"] + files["other"]
        unmasked = without_masks(files["nifti"] + files["image"], root)
        volumes = [file for file in unmasked if names.kind_of(file) == "nifti"]
        if volumes:
            from ctmil.scans.nifti import read_nifti

            volume, *more = volumes
            if more:
                raise InputError(
                    f"{self.path}: holds several volumes ({listing([volume, *more], 4)}). "
                    "Give the path of one."
                )
            others = [file for file in files["nifti"] if file != volume]
            _note_left_out(notes, others + files["image"] + strays, volume.name)
            return read_nifti(self.name, volume, reading, notes)
        if files["image"]:
            from ctmil.scans.images import read_images

            _note_left_out(notes, files["nifti"] + strays, "the images")
            return read_images(self.name, root, files["image"], reading, notes)
        raise self._nothing_to_read(strays)

    def _nothing_to_read(self, strays: list[Path]) -> InputError:
        if self.path.is_dir():
            names.contents(self.path)  # raises the better message if the folder cannot be listed
        held = f"only {listing(strays, 4)}" if strays else "it is empty"
        return InputError(
            f"{self.path}: no DICOM, NIfTI, PNG, JPEG, TIFF or BMP files ({held}). "
            "Unpack any archive, or convert the scan to one of these formats."
        )


def _note_left_out(notes: Notes, files: list[Path], read: str) -> None:
    if files:
        notes.tell(f"Read {read}; left out {listing(files, 4)}.")


def existing(path: Path | str) -> Path:
    path = Path(path)
    with refusing(path, "cannot be opened"):
        path.stat()
    return path


def read_scan(
    path: Path | str,
    *,
    series: str | int | None = None,
    offset: float | None = None,
    prewindowed: bool = False,
) -> Scan:
    """Reads a file or folder that holds one scan, or raises `InputError`.

    `series` chooses by description, number or UID. `offset` is added to 16-bit images to give
    Hounsfield units. `prewindowed` accepts a NIfTI volume of display values from 0 to 255.
    """
    path = existing(path)
    if path.is_dir():
        source = ScanSource(names.folder_name(path), path, tuple(names.files_under(path)))
    else:
        source = ScanSource(names.stem(path), path, (path,))
    wanted = None if series is None else str(series)
    scan = source.read(Reading(series=wanted, offset=offset, prewindowed=prewindowed))
    for text in scan.warnings:
        warnings.warn(f"{path}: {text}", ScanWarning, stacklevel=2)
    return scan
