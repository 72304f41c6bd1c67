"""Groups the files that lie directly in one folder into scans."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.numbering import stacks_in, without_masks
from ctmil.scans.skipping import MASKS, Skipped

if TYPE_CHECKING:
    from ctmil.scans.dicom.header import Header

GroupKind = Literal["dicom", "nifti", "image", "unreadable", "nothing"]


@dataclass(frozen=True)
class Group:
    """The files of one scan."""

    kind: GroupKind
    path: Path
    files: tuple[Path, ...]
    parts: tuple[str, ...] = ()
    """The names that lead to it from the folder in hand; none if it is that folder."""
    headers: tuple["Header", ...] = field(default=(), repr=False)
    """At least one for each series seen."""
    identifiers: tuple[str, ...] = field(default=(), repr=False)
    in_patient_folder: bool = False
    inner_name: str = ""
    """The name of the file or folder inside, where its folder holds nothing else."""


def loose_groups(folder: Path, files: list[Path], skipped: Skipped, *, top: bool) -> list[Group]:
    """Only the top folder is expected to hold many scans as loose images."""
    by_kind: dict[names.Kind, list[Path]] = defaultdict(list)
    for file in files:
        by_kind[names.kind_of(file)].append(file)
    groups = _dicom_groups(folder, by_kind["dicom"], top) if by_kind["dicom"] else []
    masks = _masks(by_kind["nifti"], [*by_kind["image"], *(g.files[0] for g in groups)])
    for mask in sorted(masks):
        skipped.add(mask, MASKS)
    groups += [_one_file("nifti", file) for file in by_kind["nifti"] if file not in masks]
    if by_kind["image"]:
        groups += _image_groups(folder, by_kind["image"], top)
    if not groups or any(group.parts for group in groups):
        groups += [_one_file("nothing", file) for file in files if names.is_packed_scan(file)]
    return groups


def _one_file(kind: GroupKind, file: Path) -> Group:
    return Group(kind, file, (file,), (names.stem(file),))


def _masks(volumes: list[Path], others: list[Path]) -> set[Path]:
    """Named as a mask, with a scan that it can belong to. `GT-017.nii` alone may be a patient."""
    named = {file for file in volumes if names.is_mask_name(file.name)}
    scans = [file for file in volumes if file not in named]
    if len(scans) == 1 or (others and not scans):
        return named
    numbers = {(), *(names.numbers_in(file.name) for file in scans)} if scans else set()
    return {file for file in named if names.numbers_in(file.name) in numbers}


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


def _peek(path: Path) -> "Header | None":
    from ctmil.scans.dicom.header import read_header

    try:
        header = read_header(path)
    except InputError:
        return None
    if header is None or not header.modality:
        return None
    # A header that is cut short may be cut in the middle of an identifier.
    whole = header.parsed.pixel_offset is not None or (header.series and not header.claims_ct)
    return header if whole else None


def _scan_of(header: "Header") -> tuple[str, ...]:
    whole_volume = header.path.name if header.frame_count > 1 and header.claims_ct else ""
    return header.patient, header.study or header.series, whole_volume


def _dicom_groups(folder: Path, files: list[Path], top: bool) -> list[Group]:
    if not top:
        # Three headers stand for a series folder. Should they mislead, reading it refuses.
        sample = [_peek(files[i]) for i in sorted({0, len(files) // 2, len(files) - 1})]
        seen = tuple(header for header in sample if header)
        if len(seen) == len(sample) and len(set(map(_scan_of, seen))) == 1:
            return [Group("dicom", folder, tuple(files), headers=seen)]
    members: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    series: dict[tuple[str, ...], dict[str, Header]] = defaultdict(dict)
    unknown = []
    for file in files:
        if (header := _peek(file)) is None:
            unknown.append(file)
        else:
            members[_scan_of(header)].append(file)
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


def _study(folder: Path, files: list[Path], headers: tuple["Header", ...]) -> Group:
    """Named after its first file, since the header's identifiers must not be shown."""
    identifiers = (headers[0].study, *(header.series for header in headers), headers[0].patient)
    path = files[0] if len(files) == 1 else folder
    return Group("dicom", path, tuple(files), (names.stem(files[0]),), headers, identifiers)
