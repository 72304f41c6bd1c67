"""Groups the files of a folder tree into scans, from the leaves up."""

from dataclasses import replace
from pathlib import Path

from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.loose import Group, loose_groups
from ctmil.scans.masks import shows_anatomy
from ctmil.scans.numbering import WINDOW_FOLDERS, stacks_in
from ctmil.scans.skipping import MASKS, Skipped, own_contents

_PREFERENCE = ("dicom", "volume", "image", "archive", "unreadable")


def groups_under(
    folder: Path, series: str | None, skipped: Skipped, *, top: bool = True
) -> list[Group]:
    """At least one group, of kind "nothing" where the folder holds no scan."""
    try:
        files, folders = names.contents(folder)
    except InputError:
        if top:
            raise
        return [Group("unreadable", folder, ())]
    groups = loose_groups(folder, files, folders, skipped, top=top)
    skipped.add(names.hidden_folders(folder), "hidden")
    for child in folders:
        if own := own_contents(child):
            skipped.add([child], own)
            continue
        below = groups_under(child, series, skipped, top=False)
        if (groups or len(folders) > 1) and _is_mask_folder(child, below):
            skipped.add([child], MASKS)
        else:
            groups += [replace(group, parts=(child.name, *group.parts)) for group in below]
    scans = [group for group in groups if group.kind != "nothing"]
    everything = tuple(dict.fromkeys([*files, *(file for g in groups for file in g.files)]))
    if not scans:
        return [Group("nothing", folder, everything)]
    # The top folder is a list of scans, unless what it holds shows it to be inside of one.
    inside = (
        not top
        or any(file.name.upper() == "DICOMDIR" for file in files)
        or all(not g.parts or names.is_generic(g.parts[0]) or _is_preview(g) for g in scans)
    )
    is_one = _is_one_scan(scans, inside) or (inside and _are_series_to_choose_from(scans, series))
    if is_one and (inside or len(scans) > 1):
        kind = min((group.kind for group in scans), key=_PREFERENCE.index)
        headers = tuple(header for group in scans for header in group.headers)
        inner = scans[0].parts[0] if len(scans) == 1 and scans[0].parts else ""
        identifiers = tuple(
            name for group in scans if not group.headers for name in group.identifiers
        )
        return [Group(kind, folder, everything, (), headers, identifiers, inner_name=inner)]
    groups = _with_lone_scans_opened(groups)
    groups = [g if g.parts else replace(g, parts=(names.folder_name(folder),)) for g in groups]
    patients = {group.headers[0].patient if group.headers else "" for group in scans}
    if not top and len(patients) == 1 and all(patients):
        return [replace(group, in_patient_folder=True) for group in groups]
    return groups


def _with_lone_scans_opened(groups: list[Group]) -> list[Group]:
    """Beside `ill/1` and `ill/2`, a folder `well` that holds only `3` is a class, not a scan.

    Likewise beside `7/1` and `7/2`, a folder `8` that holds only `3` is a patient.
    """
    nested = {
        (names.template(group.parts[-2]), names.template(group.parts[-1]))
        for group in groups
        if len(group.parts) > 1
        and not group.in_patient_folder
        and not names.is_generic(group.parts[-1])
    }
    inner_patterns = {inner for _, inner in nested}

    def is_container(group: Group) -> bool:
        outer, inner = group.parts[-1], names.template(group.inner_name)
        if names.numbers_in(outer):
            return (names.template(outer), inner) in nested
        return len(group.parts) == 1 and inner in inner_patterns

    return [
        replace(group, parts=(*group.parts, group.inner_name), inner_name="")
        if group.parts and is_container(group)
        else group
        for group in groups
    ]


def _is_mask_folder(folder: Path, groups: list[Group]) -> bool:
    """`labelsTr` is one by its name. For `Site GT` or `label_1`, the pixels decide."""
    if not names.is_mask_name(folder.name):
        return False
    if any(header.claims_ct for group in groups for header in group.headers):
        return False
    if names.is_plain_mask_name(folder.name) and not names.numbers_in(folder.name):
        return True
    pictures = [f for g in groups for f in g.files if names.kind_of(f) in ("volume", "image")]
    return bool(pictures) and not shows_anatomy(pictures)


def _are_series_to_choose_from(groups: list[Group], series: str | None) -> bool:
    """With `--series SR_2`, the folders `SR_2` and `SR_3` side by side are one scan's series."""
    siblings = all(g.kind in ("image", "volume") and len(g.parts) == 1 for g in groups)
    return siblings and any(names.is_series_like(group.parts[0], series) for group in groups)


def _is_preview(group: Group) -> bool:
    """Loose images that form no stack, such as a thumbnail."""
    loose = not group.parts or group.path.is_file()
    return group.kind == "image" and loose and len(stacks_in(group.files)[0].files) == 1


def _is_one_scan(groups: list[Group], inside: bool) -> bool:
    if inside:
        groups = [group for group in groups if not _is_preview(group)] or groups
    if len(groups) == 1:
        return True
    if all(group.kind == "image" for group in groups):
        return all(g.parts and g.parts[0].casefold() in WINDOW_FOLDERS for g in groups)
    dicom = [group for group in groups if group.kind == "dicom"]
    if not dicom or not _is_one_study(dicom, inside):
        return False
    # An export may bring a viewer's pictures, a converted copy or a damaged series along.
    others = len(groups) - len(dicom)
    return others == 0 or (inside and (others == 1 or len(dicom) > 1))


def _is_one_study(groups: list[Group], inside: bool) -> bool:
    if len(groups) == 1:
        return True
    if len({header.patient for group in groups for header in group.headers}) > 1:
        return False
    ct = [group for group in groups if any(header.claims_ct for header in group.headers)]
    if len(ct) == 1 and ct[0].headers[0].patient:
        return True
    studies = {header.study for group in ct or groups for header in group.headers}
    if len(studies) > 1 or not all(studies):
        return False
    # Scans that an anonymiser gave one study UID repeat a series number. So do the copies of a
    # scan in a list of scans, whereas inside a scan one series may be spread over folders.
    series = [s for g in groups for s in {(h.series_number, h.series) for h in g.headers}]
    if inside:
        series = [(number, uid) for number, uid in set(series) if number is not None]
    return len({number for number, _ in series}) == len(series)
