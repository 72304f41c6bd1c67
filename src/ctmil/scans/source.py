"""A scan on disk, and reading it in whichever format it has."""

import warnings
from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from numpy.typing import ArrayLike

from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.formats import FORMAT_NAMES, Kind
from ctmil.scans.limits import refusing
from ctmil.scans.numbering import without_masks
from ctmil.scans.scan import Notes, Scan
from ctmil.scans.volumes import files_of, read_volume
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
    root: Path | None = field(default=None, repr=False, compare=False)
    """The file or folder that was searched."""

    def read(self, reading: Reading = Reading()) -> Scan:  # noqa: B008
        """Thread-safe. Warnings are left in the scan's notes."""
        with refusing(self.path, "the scan is damaged"):
            return self._read(reading)

    def _read(self, reading: Reading) -> Scan:
        # The readers are imported here because each brings a library that takes long to load.
        data_files = {data for file in self.files for data in files_of(file)[1:]}
        files: dict[Kind, list[Path]] = defaultdict(list)
        for file in self.files:
            if file not in data_files:
                files[names.kind_of(file)].append(file)
        root = self.path if self.path.is_dir() else self.path.parent
        notes = Notes()

        def note_the_rest(used: list[Path], read: str) -> None:
            if rest := sorted(set(self.files) - set(used) - data_files):
                notes.tell(f"Read {read}; left out {listing(rest, 4)}.")

        if files["dicom"]:
            from ctmil.scans.dicom.inventory import take_inventory
            from ctmil.scans.dicom.read import read_dicom

            found = take_inventory(files["dicom"])
            if found.frames or found.damaged or (found.holds_dicom and not files["volume"]):
                note_the_rest(files["dicom"], "DICOM")
                return read_dicom(self.name, self.path, found, reading, notes)
        unmasked = without_masks(files["volume"] + files["image"], root)
        if volumes := [file for file in unmasked if names.kind_of(file) == "volume"]:
            volume = self._choose(volumes, "volumes", reading.series)
            note_the_rest([volume], volume.name)
            return read_volume(self.name, volume, reading, notes)
        # One picture beside a zip file is a preview.
        if len(files["image"]) > bool(files["archive"]):
            from ctmil.scans.formats.images import read_images

            note_the_rest(files["image"], "the images")
            return read_images(self.name, root, files["image"], reading, notes)
        if files["archive"]:
            archive = self._choose(files["archive"], "zip files", reading.series)
            note_the_rest([archive], archive.name)
            scan = self._read_archive(archive, reading)
            return replace(scan, notes=notes.all + scan.notes)
        if self.path.is_dir():
            names.contents(self.path)  # raises the better message if the folder cannot be listed
        held = f"only {listing(self.files, 4)}" if self.files else "it is empty"
        raise InputError(
            f"{self.path}: no {FORMAT_NAMES} files ({held}). Unpack any other archive, or convert "
            "the scan to one of these formats."
        )

    def _choose(self, files: list[Path], noun: str, series: str | None) -> Path:
        """Of several files, `series` must name one or its folder."""
        wanted = (series or "").casefold()
        named = [f for f in files if wanted in (names.stem(f).casefold(), f.parent.name.casefold())]
        if len(files) > 1 and len(named) != 1:
            raise InputError(
                f"{self.path}: holds several {noun} ({listing(files, 4)}). Give the path of one, "
                "or its name with --series."
            )
        return (named or files)[0]

    def _read_archive(self, path: Path, reading: Reading) -> Scan:
        from ctmil.scans.formats.archive import identifiers_in, unpacked

        identifiers_in(path)  # refuses a cohort before all of it is unpacked
        with unpacked(path) as folder:
            files = names.files_under(folder)
            inner = tuple(file for file in files if names.kind_of(file) != "archive")
            if files and not inner:
                raise InputError(f"{path}: holds only further zip files. Unpack it first.")
            scan = ScanSource(self.name, folder, inner).read(reading)
        frames = tuple((file.relative_to(folder), index) for file, index in scan.dicom_frames)
        return replace(scan, archive=path, dicom_frames=frames)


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

    `series` chooses by description, number or UID. `offset` is added to the values to give
    Hounsfield units. `prewindowed` accepts a volume of display values from 0 to 255.
    """
    path = existing(path)
    if path.is_dir():
        source = ScanSource(names.folder_name(path), path, tuple(names.files_under(path)))
    else:
        source = ScanSource(names.stem(path), path, files_of(path))
    wanted = None if series is None else str(series)
    scan = source.read(Reading(series=wanted, offset=offset, prewindowed=prewindowed))
    for text in scan.warnings:
        warnings.warn(f"{path}: {text}", ScanWarning, stacklevel=2)
    return scan
