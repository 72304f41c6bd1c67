"""The table of file formats. A reader is imported on first use, since its library loads slowly."""

from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Literal

Kind = Literal["dicom", "volume", "image", "archive", "other"]


@dataclass(frozen=True)
class Format:
    name: str
    kind: Kind
    """How files make a scan: slices placed by their headers, one volume, numbered pictures, or
    any of these packed into one file."""
    suffixes: tuple[str, ...]
    module: str
    """The reader. For a volume it defines `open_volume(path, notes) -> StoredVolume`."""
    header_suffix: str | None = None
    """Marks a header whose voxels lie in another file, which the reader's `data_file` names."""

    @property
    def reader(self) -> ModuleType:
        return import_module(f"ctmil.scans.{self.module}")


FORMATS = (
    Format("DICOM", "dicom", (".dcm", ".dicom", ".dic", ".ima"), "dicom.read"),
    Format("NIfTI", "volume", (".nii", ".nii.gz"), "formats.nifti"),
    Format("NRRD", "volume", (".nrrd", ".nhdr"), "formats.nrrd", ".nhdr"),
    Format("MetaImage", "volume", (".mha", ".mhd"), "formats.metaimage", ".mhd"),
    Format("PNG", "image", (".png",), "formats.images"),
    Format("JPEG", "image", (".jpg", ".jpeg"), "formats.images"),
    Format("TIFF", "image", (".tif", ".tiff"), "formats.images"),
    Format("BMP", "image", (".bmp",), "formats.images"),
    Format("zip", "archive", (".zip",), "formats.archive"),
)

SUFFIXES = tuple(suffix for known in FORMATS for suffix in known.suffixes)
FORMAT_NAMES = f"{', '.join(known.name for known in FORMATS[:-1])} or {FORMATS[-1].name}"


def format_of(path: Path) -> Format | None:
    """Judges by the suffix alone. A DICOM file may have none."""
    name = path.name.lower()
    return next((known for known in FORMATS if name.endswith(known.suffixes)), None)


def is_volume_file(path: Path) -> bool:
    known = format_of(path)
    return known is not None and known.kind == "volume"
