"""What can be told from the names of files and folders."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ctmil.errors import InputError
from ctmil.scans.formats import SUFFIXES, Kind, format_of
from ctmil.scans.skipping import own_contents
from ctmil.wording import natural_order

_UNREAD = (".tar", ".tar.gz", ".tgz", ".7z", ".rar", ".hdr", ".mnc", ".mgz", ".npy", ".npz")
_OTHER = re.compile(
    r"\.(txt|md|csv|tsv|xlsx?|json|xml|html?|css|js|pdf|docx?|ini|inf|log|db|exe|dll|jar|gif|ico"
    r"|py|toml|ya?ml|md5|zraw|gz|tar|7z|rar)$|^(dicomdir|dirfile|readme|licen[sc]e|version)$"
)
_SYSTEM = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_MASK = re.compile(
    r"(?<![a-z])(masks?|seg|segs|segmentations?|labels?(tr|ts|map)?|gt|rois?|annotations?)(?![a-z])"
)
_PLAIN_MASK = re.compile(r"(masks?|segmentations?|labels?(tr|ts|map)?|annotations?)[-_ 0-9]*|segs?")
_GENERIC = re.compile(
    r"brain|bone|lung|head|chest|axial|images?|imaging|slices?|volume|dicoms?|dcm|ct|png|jpe?g"
    r"|(series|study|ser|se|st)[-_ ]?[0-9]*|[0-9]+(\.[0-9]+){4,}"
)
_DIGITS = re.compile(r"([0-9]+)")


def kind_of(path: Path) -> Kind:
    """DICOM files may have any name, so "dicom" means only that the content has to tell."""
    if known := format_of(path):
        return known.kind
    return "other" if _OTHER.search(path.name.lower()) else "dicom"


def has_dicom_suffix(path: Path) -> bool:
    known = format_of(path)
    return known is not None and known.kind == "dicom"


def stem(path: Path) -> str:
    """The name without a known extension. The dots in a UID or a date are not extensions."""
    for suffix in SUFFIXES:
        if path.name.lower().endswith(suffix):
            return path.name[: -len(suffix)]
    return path.name


def folder_name(folder: Path) -> str:
    """Also for `.` and `..`, and without following a link to its target's name."""
    return Path(os.path.normpath(folder.absolute())).name


def is_mask_name(name: str) -> bool:
    return bool(_MASK.search(name.lower()))


def is_plain_mask_name(name: str) -> bool:
    """Says whether it can only name masks, as `labelsTr` does. `Site GT` may name a scan."""
    return bool(_PLAIN_MASK.fullmatch(name.lower()))


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM


def is_generic(name: str) -> bool:
    """Whether it names a part of any scan, like `brain` or `SE1`, and not one scan among others."""
    return bool(_GENERIC.fullmatch(name.lower()))


def numbers_in(name: str) -> tuple[int, ...]:
    return tuple(int(digits) for digits in _DIGITS.findall(name))


def template(name: str) -> str:
    """What the names of numbered siblings have in common."""
    return _DIGITS.sub("#", name.lower())


def is_series_like(name: str, series: str | None) -> bool:
    """Says whether a name is that of the series but for its number, as `SR_3` is for `SR_2`.

    A bare number does not count: it names a DICOM series, and would fit every numbered folder.
    """
    return series is not None and template(name) == template(series) != "#"


def patterns_of(path: Path) -> set[tuple[Path, str]]:
    """Files that share one of these are named alike: by numbers, or by hashes of one length."""
    hashed = re.sub(r"[0-9a-f]{6,}", lambda match: "#" * len(match[0]), path.name.lower())
    return {(path.parent, template(path.name)), (path.parent, hashed)}


def is_unread_scan(path: Path) -> bool:
    """Says whether it is an archive or a volume in a format that is not read."""
    return path.name.lower().endswith(_UNREAD)


def contents(folder: Path) -> tuple[list[Path], list[Path]]:
    """The visible files and the sub-folders, in natural order, without links that lead back up."""
    try:
        with os.scandir(folder) as found:
            entries = [e for e in found if not is_hidden(e.name)]
        files, folders = [], []
        for entry in sorted(entries, key=lambda entry: natural_order(entry.name)):
            path = folder / entry.name
            if not entry.is_dir():
                # A dangling link stays, to be reported; a pipe would block whoever opens it.
                if entry.is_file() or not path.exists():
                    files.append(path)
            elif not (entry.is_symlink() and _leads_back(path)):
                folders.append(path)
    except OSError as error:
        raise InputError(
            f"{folder}: {error.strerror}. Check the path and its permissions."
        ) from None
    return files, folders


def hidden_folders(folder: Path) -> list[Path]:
    """Returns those that could hold a scan. Version control's folder is never one."""
    return sorted(path for path in folder.glob(".*") if path.name != ".git" and path.is_dir())


def _leads_back(link: Path) -> bool:
    target = link.resolve()
    return any(parent.resolve() == target for parent in link.absolute().parents)


def files_under(folder: Path) -> Sequence[Path]:
    files, folders = contents(folder)
    folders = [child for child in folders if not own_contents(child)]
    return files + [file for child in folders for file in files_under(child)]
