"""Tells the folders of patients from those of classes, sites and batches."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import median

from ctmil.cohort import words
from ctmil.scans import ScanSource, names

_PATIENT = re.compile(
    r"(?:patient|paciente|paziente|subject|subj|sub|participant|pat|pt|p)[-_ ]?\d+(?=$|[-_ .])"
)
_COLLECTION = re.compile(
    r"(?<![a-z])(site|cent(er|re|ro)|hospital|clinic|klinik|institution|scanner|vendor|batch|part"
    r"|chunk|shard|dis[ck]|export|download|(sub|data)?set|split|fold|train(ing)?|test(ing)?"
    r"|val(id(ation)?)?|class|label|grade|stage|group|cohort|month|week|day)(?![a-z])"
)
_VISIT = re.compile(
    r"(19|20)\d\d([-_.]?\d\d){0,2}|baseline|follow[-_ ]?up[-_ ]?\d*|pre|post|before|after"
    r"|(visit|time(point)?|session|ses|tp?|year|phase)[-_ ]?\d+|native|arterial|venous|delayed"
)
_LEAST_FOLDERS = 4

type Route = tuple[str, ...]
"""The names of the folders that lead to a scan, and last its own."""


def patient_folders(
    sources: Sequence[ScanSource], known: Mapping[str, str], classes: Collection[str]
) -> dict[str, Route]:
    """Returns a key for the patient of each scan whose path names one.

    `known` gives the patients that the table or the headers name, by scan. `classes` are the
    words for classes and sites. The outermost level of folders that looks like patients is used.
    """
    routes = {source.name: _route(source) for source in sources}
    depths = range(max(map(len, routes.values()), default=0))
    levels = [{scan: r for scan, r in routes.items() if len(r) > depth} for depth in depths]
    found: dict[str, Route] = {}
    for depth, level in enumerate(levels):
        level = {scan: route for scan, route in level.items() if scan not in found}
        found |= _named_as_patients(level, depth) or _shaped_as_patients(
            level, depth, known, classes
        )
    return found


def names_a_collection(name: str) -> bool:
    """Whether a folder or a column is named for a site, a batch, a class or the like."""
    return _COLLECTION.search(name.casefold()) is not None


def _route(source: ScanSource) -> Route:
    own = names.stem(source.path) if source.files else source.name
    # Loose DICOM files of several scans all have their folder as their path.
    if source.folders[-1:] == (own,) and own not in source.name:
        own = source.name
    return tuple(words.folded(name) for name in (*source.folders, own))


def _named_as_patients(routes: Mapping[str, Route], depth: int) -> dict[str, Route]:
    """Finds names such as `patient7` and `sub-07_ses-2`."""
    codes = {
        scan: words.identifier(match[0])
        for scan, route in routes.items()
        if (match := _PATIENT.match(route[depth]))
    }
    keys = _keys(routes, codes, depth)
    sizes = Counter(keys.values()).values()
    return keys if len(sizes) > 2 and median(sizes) <= 2 * len(sizes) else {}


def _shaped_as_patients(
    routes: Mapping[str, Route], depth: int, known: Mapping[str, str], classes: Collection[str]
) -> dict[str, Route]:
    """Patients have many folders with a few scans each. Classes and sites have the opposite."""
    members = defaultdict(list)
    level = Counter(route[depth] for route in routes.values())
    of_classes = 2 * len(set(level).intersection(classes)) > len(level)
    recurring = len(level) < len(routes)
    for scan, route in routes.items():
        name = route[depth]
        under_visit = recurring and depth > 0 and _VISIT.fullmatch(route[depth - 1])
        other = names_a_collection(name) or _VISIT.fullmatch(name)
        if (len(route) > depth + 1 or under_visit) and not other and not of_classes:
            members[route[: depth + 1]].append(scan)
    # A patient with only one scan has a folder too, but there it is the scan's own.
    patterns = {names.template(folder[-1]) for folder in members}
    alone = [scan for scan, r in routes.items() if len(r) == depth + 1 and r not in members]
    alike = [scan for scan in alone if names.template(routes[scan][depth]) in patterns]
    sizes = [len(scans) for scans in members.values()] + [1] * len(alike)
    if not members or len(sizes) < _LEAST_FOLDERS:
        return {}
    several = [scans for scans in members.values() if len(scans) > 1]
    mixed = sum(len({known[scan] for scan in scans if scan in known}) > 1 for scans in several)
    usual = median(sizes)
    most = len(sizes) if _named_within(routes, members) else len(sizes) ** 0.5
    if usual > most or 2 * mixed > len(several):
        return {}
    codes = {
        scan: words.identifier(folder[-1])
        for folder, scans in members.items()
        if len(scans) <= max(12, 6 * usual)
        for scan in scans
    }
    return _keys(routes, codes | {s: words.identifier(routes[s][depth]) for s in alike}, depth)


def _named_within(routes: Mapping[str, Route], members: Mapping[Route, Sequence[str]]) -> bool:
    """Whether most scans are named as a patient's are: after their folder, or by a visit."""
    inner = [(folder[-1], routes[scan][-1]) for folder, scans in members.items() for scan in scans]
    counts = Counter(name for _, name in inner if not name.isdigit())
    fits = [folder in name or counts[name] > 1 or _VISIT.fullmatch(name) for folder, name in inner]
    return 2 * sum(map(bool, fits)) > len(inner)


def _keys(routes: Mapping[str, Route], codes: Mapping[str, str], depth: int) -> dict[str, Route]:
    """`ill/P1` and `well/P1` are one patient, unless each folder numbers its patients afresh."""
    outer = {
        scan: tuple(name for name in routes[scan][:depth] if not _VISIT.fullmatch(name))
        for scan in codes
    }
    held = defaultdict(set)
    for scan, code in codes.items():
        held[outer[scan]].add(code)
    places = Counter(code for own in held.values() for code in own)
    afresh = any(all(places[code] > 1 for code in own) for own in held.values())
    return {scan: (*(outer[scan] if afresh else ()), code) for scan, code in codes.items()}
