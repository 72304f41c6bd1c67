"""One zip file for each scan. It is unpacked into a private temporary folder while it is read."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from ctmil.errors import InputError, MachineError
from ctmil.scans import names
from ctmil.scans.formats import format_of
from ctmil.scans.limits import MAX_SLICES, MAX_VOXELS, refusing

_MAX_FILES = 5 * MAX_SLICES
_MAX_BYTES = 4 * MAX_VOXELS
_MAX_RATIO = 200
"""CT packs to about half its size, and masks to about a hundredth."""
_ALWAYS_ALLOWED_BYTES = 2**26
_ENCRYPTED = 0x1
_DAMAGED = "the zip file is truncated or damaged"


@contextmanager
def unpacked(path: Path, *, sample: bool = False) -> Iterator[Path]:
    """Yields a folder of the archive's files, and makes refusals name the archive in its place.

    With `sample`, it holds only the first, middle and last of the files that may be DICOM.
    """
    with _temporary_folder() as folder:
        with refusing(path, _DAMAGED), ZipFile(path) as archive:
            members = _members(path, archive.infolist())
            if sample:
                slices = [m for m in members if names.kind_of(_place(m)) == "dicom"]
                members = list({*slices[:1], *slices[len(slices) // 2 :][:1], *slices[-1:]})
            for member in members:
                target = folder / _place(member)
                target.parent.mkdir(parents=True, exist_ok=True)
                # zipfile stops at the size that the member claims, and verifies its checksum.
                with archive.open(member) as packed, target.open("xb") as file:
                    shutil.copyfileobj(packed, file)
        try:
            yield folder
        except InputError as error:
            raise InputError(str(error).replace(str(folder), str(path))) from None


def identifiers_in(path: Path) -> tuple[str, ...]:
    """Returns the DICOM identifiers of the scan. It refuses a whole cohort before unpacking it."""
    from ctmil.scans.dicom.header import peek

    with unpacked(path, sample=True) as folder:
        headers = [header for file in names.files_under(folder) if (header := peek(file))]
    if len({header.patient for header in headers}) > 1:
        raise InputError(
            f"{path}: holds files of several patients, and a zip file is read as one scan. Unpack "
            "it and give the folder, or make one zip file for each scan."
        )
    return tuple(name for header in headers for name in header.identifiers)


def holds_scan(path: Path) -> bool:
    """Says whether the names inside show a volume, or several slices, that are not masks."""
    with refusing(path, _DAMAGED), ZipFile(path) as archive:
        files = [_place(member) for member in _members(path, archive.infolist())]
    known = [format_of(file) for file in files if not names.is_mask_name(str(file))]
    kinds = [each.kind for each in known if each]
    has_pixels = "volume" in kinds or kinds.count("image") + kinds.count("dicom") > 1
    return has_pixels and not names.is_plain_mask_name(names.stem(path))


@contextmanager
def _temporary_folder() -> Iterator[Path]:
    try:
        folder = TemporaryDirectory(prefix="ctmil-")
    except OSError as error:
        raise MachineError(
            f"A zip file cannot be unpacked into a temporary folder: {error.strerror}. Set TMPDIR "
            "to a folder that can be written."
        ) from None
    with folder as name:
        yield Path(name)


def _place(member: ZipInfo) -> Path:
    """Some Windows programs separate the folders with backslashes."""
    return Path(member.filename.replace("\\", "/"))


def _members(path: Path, listed: Sequence[ZipInfo]) -> list[ZipInfo]:
    """Returns the visible files, once the directory has shown that it is safe to unpack them."""
    for member in listed:
        parts = _place(member).parts
        if any(part == ".." or PureWindowsPath(part).anchor for part in parts):
            raise InputError(
                f"{path}: holds a path that leads out of the archive. Pack the scan's folder again."
            )
    members = [
        member
        for member in listed
        if not member.filename.endswith(("/", "\\"))
        and not any(map(names.is_hidden, _place(member).parts))
    ]
    size = sum(member.file_size for member in members)
    most = min(_ALWAYS_ALLOWED_BYTES + _MAX_RATIO * path.stat().st_size, _MAX_BYTES)
    if size > most or len(members) > _MAX_FILES:
        raise InputError(
            f"{path}: claims {size:,} bytes in {len(members):,} files, over the limit of {most:,} "
            f"bytes and {_MAX_FILES:,} files for this zip file. If it is sound, unpack it yourself."
        )
    if any(
        m.flag_bits & _ENCRYPTED or m.compress_type not in (ZIP_STORED, ZIP_DEFLATED)
        for m in members
    ):
        raise InputError(
            f"{path}: has a password, or a compression other than deflate. Unpack it yourself."
        )
    return members
