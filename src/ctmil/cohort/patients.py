"""Which scans are of one patient."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence

from ctmil.cohort import words
from ctmil.cohort.ledger import Ledger
from ctmil.scans import ScanSummary
from ctmil.wording import natural_order, quoted

_MANY_SCANS = 10


def name_patients(
    scans: Mapping[str, ScanSummary],
    stated: Mapping[str, str],
    used: Iterable[str],
    ledger: Ledger,
) -> dict[str, str]:
    """The patient of each scan in `used`, given the patients `stated` in the table.

    `scans` also holds the scans that are not used, since they can link two that are.
    """
    groups = _Groups(scans)
    for same in grouped({scan: words.folded(name) for scan, name in stated.items()}):
        groups.join(same)
    for same in grouped({scan: summary.content_hash for scan, summary in scans.items()}):
        groups.join(same)
    for same in grouped({scan: summary.input_hash for scan, summary in scans.items()}):
        groups.join(same)
    used = sorted(used, key=natural_order)
    unnamed, overruled = set(used) - set(stated), {}
    for same in _by_header(scans, bool(unnamed), ledger):
        named = {groups.root(scan) for scan in same if scan in stated}
        if len(named) > 1 and unnamed.isdisjoint(same):
            overruled[same[0]] = (
                f"Scans {quoted(same, 8)} share a patient ID in their headers, but the table "
                "names several patients. The table is followed: check that it is right."
            )
        else:
            groups.join(same)
    ledger.each(overruled, fatal=False)

    patients: dict[str, str] = {}
    taken = {words.folded(name) for name in stated.values()}
    for same in grouped({scan: groups.root(scan) for scan in used}):
        if in_table := [stated[scan] for scan in same if scan in stated]:
            name = min(in_table, key=natural_order)
        else:
            name = same[0]
            while words.folded(name) in taken:
                name += " (scan)"
        patients |= dict.fromkeys(same, name)
    return patients


def grouped(keys: Mapping[str, Hashable]) -> list[list[str]]:
    """The scans that share each key."""
    groups = defaultdict(list)
    for scan, key in keys.items():
        groups[key].append(scan)
    return list(groups.values())


def _by_header(scans: Mapping[str, ScanSummary], needed: bool, ledger: Ledger) -> list[list[str]]:
    """The scans that share a DICOM patient ID, unless it is an anonymiser's constant."""
    keys = {scan: summary.patient_key for scan, summary in scans.items() if summary.patient_key}
    # Copies of one scan say nothing about how widely an ID is shared.
    volumes = Counter(key for key, _ in {(keys[scan], scans[scan].content_hash) for scan in keys})
    total = len({summary.content_hash for summary in scans.values()})
    remedy = "Name the patients in a column of the table (--patient-column)."
    trusted = []
    for same in grouped(keys):
        count = volumes[keys[same[0]]]
        constant = count == total > 2 or (count >= _MANY_SCANS and count > total / 2)
        if not constant:
            trusted.append(same)
        if needed and constant:
            ledger.note(
                f"{len(same)} of {len(scans)} scans have the same patient ID, as an anonymiser "
                "leaves them, so each counts as its own patient. If any patient has several "
                f"scans, the figures will be too good. {remedy}"
            )
        elif needed and count >= _MANY_SCANS:
            ledger.note(
                f"{len(same)} scans ({quoted(same, 3)}) have the same patient ID and count as "
                f"one patient. That is wrong if an anonymiser wrote it. {remedy}"
            )
    return trusted


class _Groups:
    """Disjoint sets of scans."""

    def __init__(self, scans: Iterable[str]) -> None:
        self._parent = {scan: scan for scan in scans}

    def root(self, scan: str) -> str:
        while self._parent[scan] != scan:
            self._parent[scan] = self._parent[self._parent[scan]]
            scan = self._parent[scan]
        return scan

    def join(self, scans: Sequence[str]) -> None:
        for scan in scans[1:]:
            self._parent[self.root(scan)] = self.root(scans[0])
