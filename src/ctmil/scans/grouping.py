"""Groups the files of a folder tree into scans, from the leaves up."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.numbering import WINDOW_FOLDERS, stacks_in, without_masks

if TYPE_CHECKING:
    from ctmil.scans.dicom.header import Header


@dataclass(frozen=True)
class Group:
    """The files of one scan."""

    kind: Literal["dicom", "nifti", "image", "unreadable", "nothing"]
    path: Path
    files: tuple[Path, ...]
    parts: tuple[str, ...] = ()
    """The names that lead to it from the folder in hand; none if it is that folder."""
    headers: tuple["Header", ...] = field(default=(), repr=False)
    """One for each series seen."""
    identifiers: tuple[str, ...] = field(default=(), repr=False)
    in_patient_folder: bool = False

    @property
    def is_ct(self) -> bool:
        return any(header.claims_ct for header in self.headers)


def groups_under(folder: Path, *, top: bool = True) -> list[Group]:
    """At least one group. Only the top folder is expected to hold many scans as loose files."""
    try:
        files, folders = names.contents(folder)
    except InputError:
        if top:
            raise
        return [Group("unreadable", folder, ())]
    groups, spare = _loose(folder, files, top)
    masks = [child for child in folders if _is_mask_folder(child)]
    if not groups and len(masks) == len(folders):
        masks = []
    for child in folders:
        if child not in masks:
            below = groups_under(child, top=False)
            groups += [replace(group, parts=(child.name, *group.parts)) for group in below]
    scans = [group for group in groups if group.kind != "nothing"]
    everything = (*(file for group in groups for file in group.files), *spare)
    if not scans:
        return [Group("nothing", folder, everything)]
    if _is_one_scan(scans, files, top):
        main = min(scans, key=lambda group: ("dicom", "nifti", group.kind).index(group.kind))
        if top and len(scans) == 1 and main.parts:
            return groups
        headers = tuple(header for group in scans for header in group.headers)
        return [Group(main.kind, folder, everything, headers=headers)]
    patients = {header.patient for group in scans for header in group.headers}
    if not top and len(patients) == 1 and all(patients):
        return [replace(group, in_patient_folder=True) for group in scans]
    return [_titled(group) for group in (groups if top else scans)]


def _is_mask_folder(folder: Path) -> bool:
    """`masks` and `labelsTr` are; `label_1` and `roi-017` may be a class and a scan."""
    return names.is_mask_name(folder.name) and not names.numbers_in(folder.name)


def _titled(group: Group) -> Group:
    return group if group.parts else replace(group, parts=(names.folder_name(group.path),))


def _is_one_scan(groups: list[Group], loose: list[Path], top: bool) -> bool:
    if len(groups) == 1:
        return True
    if all(group.kind == "image" for group in groups):
        return all(g.parts and g.parts[0].casefold() in WINDOW_FOLDERS for g in groups)
    dicom = [group for group in groups if group.kind == "dicom"]
    others = [group for group in groups if group.kind != "dicom"]
    if not dicom:
        volumes = [group for group in groups if group.kind == "nifti"]
        previews = [group for group in groups if group.kind == "image" and not group.parts]
        return not top and len(volumes) == 1 and len(previews) == len(groups) - 1
    if not _is_one_study(dicom):
        return False
    if not others or any(file.name.upper() == "DICOMDIR" for file in loose):
        return True
    if top:
        return all(group.path.is_file() or not group.parts for group in others) and all(
            group.kind == "image" for group in others
        )
    return len(others) == 1 or len(dicom) > 1


def _is_one_study(groups: list[Group]) -> bool:
    """Copies of a series, and scans that an anonymiser gave one study UID, repeat a number."""
    if len(groups) == 1:
        return True
    if len({header.patient for group in groups for header in group.headers}) > 1:
        return False
    ct = [group for group in groups if group.is_ct] or groups
    if len(ct) == 1:
        return bool(ct[0].headers[0].patient)
    studies = {header.study for group in ct for header in group.headers if header.claims_ct}
    numbers = [n for group in ct for n in {header.series_number for header in group.headers}]
    return len(studies) == 1 and all(studies) and len(numbers) == len(set(numbers))


def _loose(folder: Path, files: list[Path], top: bool) -> tuple[list[Group], list[Path]]:
    """The scans among a folder's own files, and the files that belong to none."""
    by_kind: dict[names.Kind, list[Path]] = defaultdict(list)
    for file in files:
        by_kind[names.kind_of(file)].append(file)
    groups = _dicom_groups(folder, by_kind["dicom"], top)
    for file in without_masks(by_kind["nifti"], folder):
        groups.append(Group("nifti", file, (file,), (names.stem(file),)))
    if by_kind["image"]:
        groups += _image_groups(folder, by_kind["image"], top)
    used = {file for group in groups for file in group.files}
    return groups, [file for file in files if file not in used]


def _image_groups(folder: Path, files: list[Path], top: bool) -> list[Group]:
    stacks = stacks_in(without_masks(files, folder)) if top else []
    long = [stack for stack in stacks if len(stack.files) > 1]
    if not top or (len(long) == 1 and len(long[0].files) > len(stacks) - 1):
        return [Group("image", folder, tuple(files))]
    return [
        Group("image", folder, stack.files, (stack.prefix or names.stem(stack.files[0]),))
        if len(stack.files) > 1
        else Group("image", stack.files[0], stack.files, (names.stem(stack.files[0]),))
        for stack in stacks
    ]


def _peek(path: Path) -> "Header | None":
    from ctmil.scans.dicom.header import read_header

    try:
        header = read_header(path)
    except InputError:
        return None
    # A header that is cut short may be cut in the middle of an identifier.
    whole = header and (header.parsed.pixel_offset is not None or not header.claims_ct)
    return header if header and whole and header.modality else None


def _study_of(header: "Header") -> tuple[str, ...]:
    whole_volume = header.path.name if header.frame_count > 1 and header.claims_ct else ""
    return header.patient, header.study or header.series, whole_volume


def _dicom_groups(folder: Path, files: list[Path], top: bool) -> list[Group]:
    if not files:
        return []
    if not top:
        # Three headers stand for a series folder. Should they mislead, reading it refuses.
        sample = [_peek(file) for file in {files[0], files[len(files) // 2], files[-1]}]
        seen = tuple(header for header in sample if header)
        if len(seen) == len(sample) and len(set(map(_study_of, seen))) == 1:
            return [Group("dicom", folder, tuple(files), headers=seen)]
    members: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    series: dict[tuple[str, ...], dict[str, Header]] = defaultdict(dict)
    unknown = []
    for file in files:
        if (header := _peek(file)) is None:
            unknown.append(file)
        else:
            members[_study_of(header)].append(file)
            series[_study_of(header)].setdefault(header.series, header)
    groups = [_study(folder, members[key], tuple(series[key].values())) for key in members]
    sliced = [group for group in groups if group.headers[0].frame_count == 1]
    # Below the top, a lone file of another study beside a series is a stray or is damaged.
    strays = not top and sum(len(group.files) > 1 for group in sliced) == 1
    if len(groups) == len(sliced) and (len(groups) == 1 or strays):
        main = max(groups, key=lambda group: len(group.files))
        return [replace(main, path=folder, files=tuple(files), parts=())]
    patterns = {names.template(file.name) for group in groups for file in group.files}
    broken = [f for f in unknown if names.has_dicom_suffix(f) or names.template(f.name) in patterns]
    if not groups and unknown and not top:
        return [Group("unreadable", folder, tuple(files))] if broken else []
    return groups + [Group("unreadable", file, (file,), (names.stem(file),)) for file in broken]


def _study(folder: Path, files: list[Path], headers: tuple["Header", ...]) -> Group:
    """Named after its first file, since the header's identifiers must not be shown."""
    identifiers = (headers[0].study, *(header.series for header in headers), headers[0].patient)
    path = files[0] if len(files) == 1 else folder
    return Group("dicom", path, tuple(files), (names.stem(files[0]),), headers, identifiers)
