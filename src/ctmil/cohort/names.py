"""Which scan a table means by a name."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from ctmil.cohort import words
from ctmil.scans import ScanSource
from ctmil.scans.formats import SUFFIXES

_EXTENSION = re.compile(f"({'|'.join(map(re.escape, SUFFIXES))})$", re.IGNORECASE)
_UID = re.compile(r"[0-9]+(\.[0-9]+){3,}")
type _Reading = tuple[Callable[[ScanSource], Iterable[str]], Callable[[str], str]]
"""The keys under which a scan is found, and the key of a name."""


def match_names(names: Iterable[str], sources: Sequence[ScanSource]) -> dict[str, list[int]]:
    """For each name, the indices of the sources that it fits best: none, one or several.

    A closer reading always wins: the exact name, then another letter case or a file extension,
    then an alias, then other leading zeros, then some of the folders in a nested name, then
    a date that a spreadsheet made of the name.
    """
    spellings: list[_Reading] = [
        (lambda source: [source.name], str),
        (lambda source: [_plain(source.name)], _plain),
        (lambda source: map(_plain, source.aliases), _plain),
        (lambda source: [_plain(source.path.absolute().as_posix())], _plain),
    ]
    guesses: list[_Reading] = [
        (lambda source: [_unpadded(source.name)], _unpadded),
        (lambda source: _folder_runs(source, _plain), _plain),
        (lambda source: _folder_runs(source, _unpadded), _unpadded),
        (lambda source: _as_dates(source.name), _plain),
    ]
    found: dict[str, list[int]] = {name: [] for name in names}
    guessed = set()
    for keys, key in [*spellings, *guesses]:
        if not (waiting := [name for name in found if not found[name]]):
            break
        index = defaultdict(list)
        for position, source in enumerate(sources):
            for one in set(keys(source)) - {""}:
                index[one].append(position)
        for name in waiting:
            found[name] = index.get(key(name), [])
            if (keys, key) in guesses and len(found[name]) == 1:
                guessed.add(name)
    # Folder 049 and another scan's patient ID 49 have an equal claim to the name 49. An alias
    # that many scans share, such as the file name in 049/1.png and 050/1.png, has none.
    plain_names = {_plain(source.name) for source in sources}
    by_number = defaultdict(list)
    for position, source in enumerate(sources):
        by_number[_unpadded(source.name)].append(position)
    for name, fits in found.items():
        if _plain(name) not in plain_names and _unpadded(name) in by_number:
            found[name] = sorted({*by_number[_unpadded(name)], *(fits if len(fits) == 1 else ())})
    # A table that has both 7 and 007 may mean two scans, so neither borrows the other's.
    claimed = {(fits[0], _plain(name)) for name, fits in found.items() if len(fits) == 1}
    claims = Counter(position for position, _ in claimed)
    return found | {name: [] for name in guessed if claims[found[name][0]] > 1}


def match_patients(names: Iterable[str], sources: Sequence[ScanSource]) -> dict[str, list[int]]:
    """Like `match_names`, but a patient `P1` with no fit gets `P1_arterial` and `p01-late`."""
    found = match_names(names, sources)
    waiting = {words.identifier(name): name for name, fits in found.items() if not fits}
    taken = {position for fits in found.values() for position in fits}
    starting = defaultdict(list)
    for position, source in enumerate(sources):
        if position not in taken and not is_uid(source.name):
            parts = words.identifier(_plain(source.name)).split()
            starts = (" ".join(parts[:end]) for end in range(len(parts), 0, -1))
            starting[next((start for start in starts if start in waiting), None)].append(position)
    return {name: fits or starting[words.identifier(name)] for name, fits in found.items()}


def without_extension(name: str) -> str:
    return _EXTENSION.sub("", name)


def is_uid(name: str) -> bool:
    """Whether a name holds a DICOM UID, which messages must not repeat."""
    return _UID.search(name) is not None


def _plain(name: str) -> str:
    path = words.folded(name).replace("\\", "/").removeprefix("./").rstrip("/")
    return without_extension(path)


def _unpadded(name: str) -> str:
    # Only 49.0 is a spreadsheet's doing: 1e3 and 1.000 are names.
    parts = (re.fullmatch(r"0*([0-9]+)([.,]00?)?|(.*)", part) for part in _plain(name).split("/"))
    return "/".join(part[1] or part[3] for part in parts if part)


def _as_dates(name: str) -> list[str]:
    """Returns the ways in which a workbook would give `10.03.2020` back, as year-month-day."""
    if parts := re.fullmatch(r"(\d{4})[-_. ]?(\d\d?)[-_. ]?(\d\d?)", name):
        return [f"{parts[1]}-{parts[2]:0>2}-{parts[3]:0>2}"]
    if parts := re.fullmatch(r"(\d\d?)[-_. ](\d\d?)[-_. ](\d{4})", name):
        day, month, year = (part.zfill(2) for part in parts.groups())
        # Dates with dots have the day first wherever they are written.
        return [f"{year}-{month}-{day}", *([] if "." in name else [f"{year}-{day}-{month}"])]
    return []


def _folder_runs(source: ScanSource, key: Callable[[str], str]) -> list[str]:
    """The leading and the trailing parts of the longest path among a scan's names."""
    path = max([source.name, *source.aliases], key=lambda name: name.count("/"))
    parts = key(path).split("/")
    return ["/".join(run) for cut in range(len(parts)) for run in (parts[:cut], parts[cut:])]
