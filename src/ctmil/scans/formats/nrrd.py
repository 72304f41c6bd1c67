"""NRRD volumes, in one file or with a detached header."""

import re
from pathlib import Path

from ctmil.errors import InputError
from ctmil.scans.formats.itk import Storage, file_beside, header_bytes, open_with_itk
from ctmil.scans.formats.voxels import StoredVolume
from ctmil.scans.scan import Notes

_FIELD = re.compile(rb"^([a-zA-Z ]+): ([^\n]*)", re.MULTILINE)
_BLANK_LINE = re.compile(rb"\r?\n\r?\n|\Z")
_ANATOMICAL_SPACE = re.compile(
    rb"ras|las|lps|right.anterior.superior|left.(anterior|posterior).superior", re.IGNORECASE
)


def open_volume(path: Path, notes: Notes) -> StoredVolume:
    fields, length = _fields(path)
    storage = _storage(path, fields, length)
    if not _ANATOMICAL_SPACE.match(fields.get("space", b"")) or "spacedirections" not in fields:
        raise InputError(
            f"{path}: the orientation is unknown (the header has no anatomical space with its "
            "directions), so left and right could be swapped. Convert it again from DICOM, for "
            "example with 3D Slicer."
        )
    return open_with_itk(path, "NrrdImageIO", storage)


def data_file(path: Path) -> Path:
    return _storage(path, *_fields(path)).file


def _fields(path: Path) -> tuple[dict[str, bytes], int]:
    """Returns the fields under names without spaces or capitals, and the header's length."""
    start = header_bytes(path)
    end = next(_BLANK_LINE.finditer(start)).end()
    # A lone carriage return ends a line for SimpleITK too.
    found = _FIELD.findall(start[:end].replace(b"\r", b"\n"))
    fields = {name.decode().lower().replace(" ", ""): value.strip() for name, value in found}
    if not start.startswith(b"NRRD") or len(fields) < len(found):
        raise ValueError("not an NRRD header")
    return fields, end


def _storage(path: Path, fields: dict[str, bytes], header_length: int) -> Storage:
    file = file_beside(path, fields["datafile"]) if "datafile" in fields else path
    encoding, skip = fields["encoding"].lower(), int(fields.get("byteskip", 0))
    compressed = encoding in (b"gzip", b"gz")
    if not (encoding == b"raw" or (compressed and not skip)) or int(fields.get("lineskip", 0)):
        raise InputError(
            f"{path}: its voxels are in an encoding that is not read. Save it with raw or gzip "
            "encoding."
        )
    start = None if skip < 0 else skip + (header_length if file == path else 0)
    big_endian = fields.get("endian", b"").lower() == b"big"
    return Storage(file, start, compressed, ">" if big_endian else "<")
