"""Groups the files that lie directly in one folder into scans."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.formats import Kind
from ctmil.scans.masks import masks_among
from ctmil.scans.numbering import stacks_in, without_masks
from ctmil.scans.privacy import without_identifiers
from ctmil.scans.skipping import MASKS, Skipped
from ctmil.scans.volumes import files_of

if TYPE_CHECKING:
    from ctmil.scans.dicom.header import Header

GroupKind = Literal["dicom", "volume", "image", "archive", "unreadable", "nothing"]


@dataclass(frozen=True)
class Group:
    """The files of one scan."""

    kind: GroupKind
    path: Path
    files: tuple[Path, ...]
    parts: tuple[str, ...] = ()
    """The names that lead to it from the folder in hand; none if it is that folder."""
    headers: tuple[Header, ...] = field(default=(), repr=False)
    """At least one for each series seen."""
    identifiers: tuple[str, ...] = field(default=(), repr=False)
    """Other names of the scan, beside the identifiers in its headers."""
    in_patient_folder: bool = False
    inner_name: str = ""
    """The name of the file or folder inside, where its folder holds nothing else."""


def loose_groups(
    folder: Path, files: list[Path], folders: list[Path], skipped: Skipped, *, top: bool
) -> list[Group]:
    """Only the top folder is expected to hold many scans as loose images."""
    whole = {file: files_of(file) for file in files if names.kind_of(file) == "volume"}
    data_files = {data for _, *more in whole.values() for data in more}
    by_kind: dict[Kind, list[Path]] = defaultdict(list)
    for file in files:
        if file not in data_files:
            by_kind[names.kind_of(file)].append(file)
    # Whichever of these ends up in a scan is taken off the list again.
    skipped.add([*by_kind["dicom"], *by_kind["archive"]], "not part of any scan")
    skipped.add(by_kind["image"], MASKS)
    groups = _dicom_groups(folder, by_kind["dicom"], top) if by_kind["dicom"] else []
    masks = masks_among(by_kind["volume"], other_scans=bool(groups or by_kind["image"]))
    skipped.add(masks, MASKS)
    groups += [replace(_one_file("volume", f), files=whole[f]) for f in whole if f not in masks]
    if by_kind["image"]:
        groups += _image_groups(folder, by_kind["image"], top)
    if not groups or any(group.parts for group in groups):
        taken = {*(child.name for child in folders), *map(names.stem, whole)}
        copies = [file for file in by_kind["archive"] if names.stem(file) in taken]
        skipped.add(copies, "already unpacked under the same name")
        groups += [_archive(file) for file in by_kind["archive"] if file not in copies]
        groups += [_one_file("nothing", file) for file in files if names.is_unread_scan(file)]
    return groups


def _one_file(kind: GroupKind, file: Path) -> Group:
    return Group(kind, file, (file,), (names.stem(file),))


def _archive(file: Path) -> Group:
    from ctmil.scans.formats.archive import holds_scan, identifiers_in

    try:
        identifiers = identifiers_in(file)
        kind: GroupKind = "archive" if identifiers or holds_scan(file) else "nothing"
        return replace(_one_file(kind, file), identifiers=identifiers)
    except InputError:
        return _one_file("archive", file)  # Reading the scan will say what is wrong.


def _image_groups(folder: Path, files: list[Path], top: bool) -> list[Group]:
    stacks = stacks_in(without_masks(files, folder)) if top else []
    long = [stack for stack in stacks if len(stack.files) > 1]
    if not top or (len(long) == 1 and len(long[0].files) >= len(stacks)):
        return [Group("image", folder, tuple(files))]
    if 2 * sum(len(stack.files) for stack in long) < len(stacks):
        # Among many unrelated names, a few fall into sequence by chance.
        return [_one_file("image", file) for stack in stacks for file in stack.files]
    return [
        Group("image", folder, stack.files, (stack.prefix or names.stem(stack.files[0]),))
        if len(stack.files) > 1
        else _one_file("image", stack.files[0])
        for stack in stacks
    ]


def _scan_of(header: Header) -> tuple[str, ...]:
    whole_volume = header.path.name if header.frame_count > 1 and header.claims_ct else ""
    return header.patient, header.study or header.series, whole_volume


def _dicom_groups(folder: Path, files: list[Path], top: bool) -> list[Group]:
    from ctmil.scans.dicom.header import peek
    from ctmil.scans.dicom.regrouping import regrouped

    if not top:
        # Three headers stand for a series folder. Should they mislead, reading it refuses.
        sample = [peek(files[i]) for i in sorted({0, len(files) // 2, len(files) - 1})]
        seen = tuple(header for header in sample if header)
        if len(seen) == len(sample) and len(set(map(_scan_of, seen))) == 1:
            return [Group("dicom", folder, tuple(files), headers=seen)]
    members: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    series: dict[tuple[str, ...], dict[str, Header]] = defaultdict(dict)
    headers = {file: peek(file) for file in files}
    unknown = [file for file in files if headers[file] is None]
    for header in regrouped([header for header in headers.values() if header]):
        members[_scan_of(header)].append(header.path)
        series[_scan_of(header)].setdefault(header.series, header)
    groups = [_study(folder, members[key], tuple(series[key].values())) for key in members]
    if groups and _is_one_series_folder(groups, top):
        main = max(groups, key=lambda group: len(group.files))
        return [replace(main, path=folder, files=tuple(files), parts=())]
    known = [file for group in groups for file in group.files] if unknown else []
    patterns = {pattern for file in known for pattern in names.patterns_of(file)}
    broken = [f for f in unknown if names.has_dicom_suffix(f) or patterns & names.patterns_of(f)]
    if broken and not groups and not top:
        return [Group("unreadable", folder, tuple(files))]
    return groups + [_one_file("unreadable", file) for file in broken]


def _is_one_series_folder(groups: list[Group], top: bool) -> bool:
    """A lone file of another study beside a series is a stray or is damaged, not a scan."""
    if any(group.headers[0].frame_count > 1 for group in groups):
        return False
    if len(groups) == 1:
        return True
    one_series = len({header.series for group in groups for header in group.headers}) == 1
    return sum(len(group.files) > 1 for group in groups) == 1 and (one_series or not top)


def _study(folder: Path, files: list[Path], headers: tuple[Header, ...]) -> Group:
    """Takes the name of its first file, unless that holds a UID or the patient's name."""
    from ctmil.scans.dicom.details import key_of

    name = first = names.stem(files[0])
    # A scan in one file was most likely named by the user, and a slice by an export.
    if without_identifiers(first, headers[0].patient_names if len(files) > 1 else ()) != first:
        name = f"study-{(key_of(headers[0].study or first) or '')[:8]}"
    path = files[0] if len(files) == 1 else folder
    return Group("dicom", path, tuple(files), (name,), headers, (first,))
