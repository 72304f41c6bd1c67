"""Which files under a folder make up which scan, and what each scan is called."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from ctmil.errors import InputError
from ctmil.scans import names
from ctmil.scans.formats import FORMAT_NAMES
from ctmil.scans.grouping import groups_under
from ctmil.scans.loose import Group
from ctmil.scans.skipping import Skipped
from ctmil.scans.source import ScanSource, existing
from ctmil.scans.volumes import files_of
from ctmil.wording import natural_order


@dataclass(frozen=True)
class Search:
    """What a search for scans found."""

    sources: list[ScanSource]
    skipped: list[str] = field(default_factory=list)
    """Sentences that say what was skipped, and why."""


def find_scans(path: Path | str) -> list[ScanSource]:
    """The scans in a folder, or the one scan that `path` is, in natural order of their names.

    No pixels are decoded. A scan that cannot be read is listed too; its `read` says why.
    """
    return search_scans(path).sources


def search_scans(path: Path | str, series: str | None = None) -> Search:
    """Works like `find_scans`, and also says what was skipped.

    Where `series` names one of several folders of images or volume files, they are one scan.
    """
    root = existing(path)
    if not root.is_dir():
        return Search([ScanSource(names.stem(root), root, files_of(root), root=root)])
    skipped = Skipped(root)
    found = _sources(groups_under(root, series, skipped), root)
    sources = [replace(source, root=root) for source in found]
    return Search(sources, skipped.sentences({file for one in sources for file in one.files}))


def _sources(groups: list[Group], root: Path) -> list[ScanSource]:
    if all(group.kind == "nothing" for group in groups):
        raise InputError(
            f"{root}: holds no {FORMAT_NAMES} files. Give the folder of scans, with any other "
            "archives unpacked."
        )
    if len(groups) == 1:
        return [_only_source(groups[0], root)]
    short = Counter(group.parts[-1].casefold() for group in groups)
    # Where some of a folder's scans need its name to be told apart, all of them carry it.
    prefixed = {
        group.parts[:-1]
        for group in groups
        if short[group.parts[-1].casefold()] > 1 or names.is_generic(group.parts[-1])
    }
    sources = [_source(g, g.parts[:-1] in prefixed or g.in_patient_folder) for g in groups]
    sources = _without_misleading_aliases(_made_unique(sources))
    return sorted(sources, key=lambda source: natural_order(source.name))


def _without_misleading_aliases(sources: list[ScanSource]) -> list[ScanSource]:
    """A table's `2` means the folder `002`, and not the second study of another patient."""
    taken = {source.name.casefold().lstrip("0") for source in sources}
    return [
        replace(s, aliases=tuple(a for a in s.aliases if a.casefold().lstrip("0") not in taken))
        for s in sources
    ]


def _source(group: Group, prefixed: bool) -> ScanSource:
    name = "_".join(group.parts) if prefixed else group.parts[-1]
    tails = ["/".join(group.parts[start:]) for start in range(len(group.parts))]
    return replace(_named(group, name, [*tails, "_".join(group.parts)]), folders=group.parts[:-1])


def _only_source(group: Group, root: Path) -> ScanSource:
    """`scans/001/` is called 001, and `049/brain/` is called 049."""
    outer = names.folder_name(root)
    if not group.parts or names.is_generic(group.parts[0]) or (root / "DICOMDIR").exists():
        return _named(replace(group, path=root), outer, list(group.parts))
    return _named(group, group.parts[0], [outer])


def _named(group: Group, name: str, others: list[str]) -> ScanSource:
    file_name = [group.path.name] if group.path.is_file() else []
    in_headers = [name for header in group.headers for name in header.identifiers]
    aliases = dict.fromkeys([*others, *file_name, *group.identifiers, *in_headers])
    return ScanSource(name, group.path, group.files, tuple(a for a in aliases if a and a != name))


def _made_unique(sources: list[ScanSource]) -> list[ScanSource]:
    """`a.nii` beside `a.nii.gz` keep their extensions; any clash that is left gets a count."""
    counts = Counter(source.name.casefold() for source in sources)
    taken = {name for name, count in counts.items() if count == 1}
    unique = []
    for source in sources:
        if counts[source.name.casefold()] > 1:
            base = source.name + source.path.name.removeprefix(names.stem(source.path))
            name, copy = base, 1
            while name.casefold() in taken:
                copy += 1
                name = f"{base}_{copy}"
            taken.add(name.casefold())
            source = replace(source, name=name, aliases=(source.name, *source.aliases))
        unique.append(source)
    return unique
