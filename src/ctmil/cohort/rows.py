"""Which rows of the table belong to which scan."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from ctmil.cohort import names
from ctmil.cohort.cases import Absence, Surveyed
from ctmil.cohort.labels import Labels
from ctmil.cohort.ledger import Ledger
from ctmil.wording import counted, listing, on_lines, quoted


def rows_by_scan(
    surveyed: Sequence[Surveyed], labels: Labels, ledger: Ledger, *, skip: bool
) -> dict[int, list[int]]:
    """Row indices by index in `surveyed`. With `skip`, a labelled row needs no scan."""
    fits = labels.fits([item.source for item in surveyed])
    repeats = Counter(labels.scans or ())
    holders = _holders_of_uids(surveyed) if labels.uids is not None else {}
    rows: dict[int, list[int]] = defaultdict(list)
    lost: dict[str, list[int]] = defaultdict(list)
    unclear: dict[str, list[int]] = defaultdict(list)
    for row in range(len(labels.lines)):
        name = labels.scans[row] if labels.scans is not None else ""
        owners: Sequence[int] = fits.get(name, ())
        if labels.uids is not None and (not name or len(owners) > 1):
            # Copies of a file share their UID, and so their label.
            held = holders.get(names.without_extension(labels.uids[row]), ())
            owners = [owner for owner in held if not name or owner in owners]
        elif len(owners) > 1 and not (
            labels.names_patients and repeats[name] == 1 and _one_patient(surveyed, owners)
        ):
            unclear[name].append(row)
            continue
        for owner in owners:
            rows[owner].append(row)
        if not owners:
            lost[name].append(row)

    ledger.each(
        {
            _shown(name, own, labels): f"{labels.path}: {_cited(name, own, labels)} fits several "
            f"scans ({quoted((surveyed[index].source.name for index in fits[name]), 5)}). "
            "Write the name of one in full."
            for name, own in unclear.items()
        },
        fatal=True,
        noun="name",
    )
    _report_lost(lost, surveyed, labels, ledger, skip)
    return dict(rows)


def _one_patient(surveyed: Sequence[Surveyed], owners: Sequence[int]) -> bool:
    """Two hospitals may give one name to two people, and then their headers differ."""
    summaries = (surveyed[owner].summary for owner in owners)
    return len({one.patient_key for one in summaries if one and one.patient_key}) < 2


def _holders_of_uids(surveyed: Sequence[Surveyed]) -> dict[str, tuple[int, ...]]:
    holders: dict[str, tuple[int, ...]] = {}
    for index, item in enumerate(surveyed):
        if item.summary is not None:
            uids = set(item.summary.sop_instance_uids or ())
        else:  # files are often named by UID, which ties rows to a scan that cannot be read
            uids = {names.without_extension(file.name) for file in item.source.files}
        for uid in uids - {""}:
            holders[uid] = (*holders.get(uid, ()), index)
    return holders


def _report_lost(
    lost: Mapping[str, list[int]],
    surveyed: Sequence[Surveyed],
    labels: Labels,
    ledger: Ledger,
    skip: bool,
) -> None:
    missed = {name: known for name, rows in lost.items() if (known := labels.labelled(rows))}
    spoilt = len(missed) + len(missed.get("", ())[1:])
    tell = ledger.note if skip else partial(ledger.fatal, scans=spoilt)
    outcome = "Left out." if skip else "Or go on without them with --skip-unreadable."
    if nameless := missed.pop("", None):
        lines = on_lines(labels.lines[row] for row in nameless)
        ledger.exclude(f"({lines})", Absence.NO_SCAN)
        if labels.scans is None:
            cause, remedy = "no scan holds the slice", "Add the files or remove the rows."
        else:
            cause, remedy = "a label without a scan's name", "Name the scan in every row."
        tell(f"{labels.path}, {lines}: {cause}. {'' if skip else remedy + ' '}{outcome}")
    for name, rows in missed.items():
        ledger.exclude(_shown(name, rows, labels), Absence.NO_SCAN)
    if missed:
        examples = quoted((item.source.name for item in surveyed[:3]), 3)
        remedy = f"Correct the names (scans are named like {examples}) or add the scans. "
        tell(
            f"{labels.path}: no scan was found for {counted(len(missed), 'name')}: "
            f"{listing(_cited(name, rows, labels) for name, rows in missed.items())}. "
            f"{'' if skip else remedy}{outcome}"
        )
    if idle := [rows for name, rows in lost.items() if name and name not in missed]:
        lines = on_lines(labels.lines[row] for rows in idle for row in rows)
        ledger.note(f"{labels.path}, {lines}: neither a label nor a scan. Left out.")


def _shown(name: str, rows: Sequence[int], labels: Labels) -> str:
    return f"({on_lines(labels.lines[row] for row in rows)})" if names.is_uid(name) else name


def _cited(name: str, rows: Sequence[int], labels: Labels) -> str:
    line = labels.lines[rows[0]]
    return f"the UID on line {line}" if names.is_uid(name) else f"{name[:80]!r} (line {line})"
