"""MetaImage volumes, in one `.mha` file or as an `.mhd` header with its data file."""

import re
from pathlib import Path

from ctmil.errors import InputError
from ctmil.scans.formats.itk import Storage, file_beside, header_bytes, open_with_itk
from ctmil.scans.formats.voxels import StoredVolume
from ctmil.scans.scan import Notes

_FIELD = re.compile(rb"^[ \t]*(\w+)[ \t]*[=:][ \t]*([^\r\n]*)", re.MULTILINE)
_LAST_FIELD = re.compile(rb"^[ \t]*ElementDataFile\b[^\n]*\n?", re.MULTILINE)


def open_volume(path: Path, notes: Notes) -> StoredVolume:
    return open_with_itk(path, "MetaImageIO", _storage(path))


def data_file(path: Path) -> Path:
    return _storage(path).file


def _storage(path: Path) -> Storage:
    start = header_bytes(path)
    if (last := _LAST_FIELD.search(start)) is None:
        raise ValueError("not a MetaImage header")
    fields = {name.decode(): value.strip() for name, value in _FIELD.findall(start[: last.end()])}

    def is_true(name: str, default: bytes = b"False") -> bool:
        return fields.get(name, default)[:1] in (b"T", b"t", b"1")

    if not is_true("BinaryData", b"True"):
        raise InputError(f"{path}: holds its voxels as text. Save it as binary data.")
    local = fields["ElementDataFile"].upper() == b"LOCAL"
    skip = int(fields.get("HeaderSize", 0))
    big_endian = is_true("BinaryDataByteOrderMSB", fields.get("ElementByteOrderMSB", b"False"))
    return Storage(
        path if local else file_beside(path, fields["ElementDataFile"]),
        None if skip < 0 else skip or (last.end() if local else 0),
        is_true("CompressedData"),
        ">" if big_endian else "<",
    )
