"""Which scans are of one patient, by all the evidence that there is."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from ctmil.cohort import words
from ctmil.cohort.ledger import Ledger
from ctmil.scans import ScanSummary
from ctmil.scans.likeness import near_copies
from ctmil.wording import counted, natural_order, quoted

_MANY_SCANS = 10
_MOST_ALIASES = 3
"""An identifier that more of the table's patients share than this is an anonymiser's."""
_REMEDY = "Name the patients in a column of the table (--patient-column)."


@dataclass(frozen=True)
class Stated:
    """What the table says about patients."""

    patients: Mapping[str, str] = field(default_factory=dict)
    """By scan."""
    private: bool = False
    """The cells may be people's names, so patients are called after their scans instead."""
    final: bool = False
    """The user chose the column and the folds, so only the pixels may join its patients."""


@dataclass(frozen=True)
class Patients:
    names: Mapping[str, str]
    """By scan."""
    unidentified: frozenset[str]
    """The scans whose patient no column, header or folder names."""
    evidence: Mapping[str, Sequence[str]]
    """For each patient, what joins their scans beyond the table, such as "a study UID"."""


def find_patients(
    scans: Mapping[str, ScanSummary],
    stated: Stated,
    folders: Mapping[str, Hashable],
    used: Collection[str],
    ledger: Ledger,
) -> Patients:
    """Finds the patient of each scan in `used`. `folders` holds the patient folder of a scan.

    `scans` also holds the scans that are not used, since they can link two that are.
    """
    table = {scan: words.identifier(name) for scan, name in stated.patients.items()}
    groups = _Groups(scans)
    groups.join(grouped(table))
    groups.join(grouped({scan: one.content_hash for scan, one in scans.items()}), "their pixels")
    groups.join(grouped({scan: one.input_hash for scan, one in scans.items()}), "their embeddings")

    ids = {scan: one.patient_key for scan, one in scans.items() if one.patient_key}
    by_id = _believable(grouped(ids), scans, table)
    believed = {scan: ids[scan] for same in by_id for scan in same}
    if not table:
        _report_shared_ids(ids, believed, scans, ledger)
    studies = {scan: one.study_key for scan, one in scans.items() if one.study_key}
    in_folders = {scan: folders[scan] for scan in scans if scan in folders}
    known = believed | table
    for shared, sets in {
        "a patient ID in their headers": by_id,
        "a study UID": _believable(grouped(studies), scans, known),
        "a patient's folder or name": _believable(grouped(in_folders), scans, table),
    }.items():
        apart = [same for same in sets if len(set(map(groups.root, same))) > 1]
        if stated.final:
            outcome = "The table is followed: check that it is right."
            _report(apart, shared, table, outcome, ledger)
            continue
        groups.join(apart, shared)
        if table or sets is not by_id:
            _report(apart, shared, table, "They count as one patient.", ledger)
    shared = "nearly identical pixels, as two reconstructions of one scan do"
    apart = [same for same in _alike(scans, known) if len(set(map(groups.root, same))) > 1]
    groups.join(apart, "nearly identical pixels")
    _report(apart, shared, {}, "They count as one patient.", ledger)

    names = _names(groups, used, {} if stated.private else stated.patients)
    identified = {groups.root(scan) for scan in scans if scan in known or scan in folders}
    evidence: dict[str, list[str]] = defaultdict(list)
    for scan in used:
        evidence[names[scan]] += groups.evidence[scan]
    return Patients(
        names,
        frozenset(scan for scan in used if groups.root(scan) not in identified),
        {name: sorted(set(found)) for name, found in evidence.items()},
    )


def grouped(keys: Mapping[str, Hashable]) -> list[list[str]]:
    """The scans that share each key."""
    groups = defaultdict(list)
    for scan, key in keys.items():
        groups[key].append(scan)
    return list(groups.values())


def _believable(
    sets: Iterable[list[str]], scans: Mapping[str, ScanSummary], known: Mapping[str, str]
) -> list[list[str]]:
    """Leaves out the sets whose identifier must be a constant that an anonymiser wrote."""
    total = _volumes(scans, scans)

    def is_constant(same: Sequence[str]) -> bool:
        count, named = _volumes(same, scans), {known[scan] for scan in same if scan in known}
        if len(named) > _MOST_ALIASES:
            return True
        return count == total > 2 or (count >= _MANY_SCANS and count > total / 2)

    return [same for same in sets if not is_constant(same)]


def _volumes(same: Iterable[str], scans: Mapping[str, ScanSummary]) -> int:
    """Copies of one scan say nothing about how widely an identifier is shared."""
    return len({scans[scan].content_hash for scan in same})


def _alike(scans: Mapping[str, ScanSummary], known: Mapping[str, str]) -> list[list[str]]:
    """Finds reconstructions of one scan. A large part of a cohort cannot be that."""
    signed = {one.content_hash: (scan, one.likeness) for scan, one in scans.items() if one.likeness}
    names = [scan for scan, _ in signed.values()]
    copies = _Groups(names)
    pairs = near_copies([signature for _, signature in signed.values()])
    copies.join([names[one], names[other]] for one, other in pairs)
    sets = grouped({scan: copies.root(scan) for scan in names})
    return _believable((s for s in sets if 1 < len(s) <= max(3, len(names) / 4)), scans, known)


def _report(
    sets: Sequence[list[str]], shared: str, table: Mapping[str, str], outcome: str, ledger: Ledger
) -> None:
    messages = {}
    for same in sets:
        clash = len({table[scan] for scan in same if scan in table}) > 1
        but = ", but the table names several patients" if clash else ""
        messages[same[0]] = f"Scans {quoted(same, 8)} share {shared}{but}. {outcome}"
    ledger.each(messages, fatal=False, noun="group", most=5)


def _report_shared_ids(
    ids: Mapping[str, str],
    believed: Collection[str],
    scans: Mapping[str, ScanSummary],
    ledger: Ledger,
) -> None:
    many = {}
    for same in grouped(ids):
        if same[0] not in believed:
            ledger.note(
                f"{len(same)} of {len(scans)} scans have the same patient ID, as an anonymiser "
                f"leaves them, so that ID is ignored. {_REMEDY}"
            )
        elif _volumes(same, scans) >= _MANY_SCANS:
            many[same[0]] = (
                f"{counted(len(same), 'scan')} ({quoted(same, 3)}) have the same patient ID and "
                f"count as one patient. That is wrong if an anonymiser wrote it. {_REMEDY}"
            )
    ledger.each(many, fatal=False, noun="group")


def _names(groups: _Groups, used: Iterable[str], stated: Mapping[str, str]) -> dict[str, str]:
    """A patient is called as in the table, or else after their first scan."""
    patients: dict[str, str] = {}
    for same in grouped({scan: groups.root(scan) for scan in sorted(used, key=natural_order)}):
        name = min((stated[scan] for scan in same if scan in stated), key=natural_order, default="")
        patients |= dict.fromkeys(same, name or same[0])
    return patients


class _Groups:
    """Disjoint sets of scans."""

    def __init__(self, scans: Iterable[str]) -> None:
        self._parent = {scan: scan for scan in scans}
        self.evidence: dict[str, list[str]] = defaultdict(list)

    def root(self, scan: str) -> str:
        while self._parent[scan] != scan:
            self._parent[scan] = self._parent[self._parent[scan]]
            scan = self._parent[scan]
        return scan

    def join(self, sets: Iterable[Sequence[str]], evidence: str | None = None) -> None:
        for first, *others in sets:
            for scan in others:
                if evidence and self.root(scan) != self.root(first):
                    self.evidence[first].append(evidence)
                    self.evidence[scan].append(evidence)
                self._parent[self.root(scan)] = self.root(first)
