"""A further table adds its columns to the scans. Each of its rows names a scan or a patient."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ctmil.cohort import headings, names, words
from ctmil.cohort.table import TableLike, TextTable, column_key, read_table
from ctmil.config.inputs import Table
from ctmil.errors import InputError
from ctmil.scans import ScanSource
from ctmil.wording import counted, on_lines, quoted


@dataclass(frozen=True)
class Further:
    """It has a column of scans, of patients, or both."""

    text: TextTable
    scan: str | None
    patient: str | None

    @property
    def columns(self) -> list[str]:
        return [name for name in self.text.cells if name not in (self.scan, self.patient)]

    def without(self, first: TextTable, lent: Collection[str]) -> Further:
        """Leaves out the columns that the first table has, as its own or `lent` to it."""
        keys, notes = set(map(column_key, first.cells)), self.text.notes
        taken = [name for name in self.columns if column_key(name) in keys]
        if twice := [name for name in taken if name not in lent]:
            remark = f"the first table has {quoted(twice, 8)} too, and its values are used."
            notes = (*notes, f"{self.text.path}: {remark}")
        cells = {name: cells for name, cells in self.text.cells.items() if name not in taken}
        return replace(self, text=replace(self.text, cells=cells, notes=notes))

    def rows_for(
        self, sources: Sequence[ScanSource], patients: Mapping[str, str]
    ) -> dict[str, int]:
        """Returns the row of each scan that has one. `patients` are a table's, by scan."""
        path, keys = self.text.path, self.text.cells[self.scan or self.patient or ""]
        known = {key for key in keys if not words.is_unknown(key)}
        if self.scan is None and patients:
            scans = defaultdict(list)
            for index, source in enumerate(sources):
                scans[words.identifier(patients.get(source.name, ""))].append(index)
            fits = {key: scans[words.identifier(key)] for key in known}
        else:
            fits = (names.match_names if self.scan else names.match_patients)(known, sources)
        found: dict[str, int] = {}
        for row, key in enumerate(keys):
            owners = [sources[index].name for index in fits.get(key, ())]
            if self.scan and len(owners) > 1:
                raise InputError(
                    f"{path}, line {self.text.lines[row]}: the name fits several scans "
                    f"({quoted(owners, 5)}). Write the name of one in full, or head the column "
                    "'patient' if the row is about them all."
                )
            for owner in owners:
                self._refuse_conflict(owner, found.setdefault(owner, row), row)
        if not found:
            by_patient = self.scan is None and patients
            examples = "as the other table does" if by_patient else _named_like(sources)
            raise InputError(
                f"{path}: column {self.scan or self.patient!r} names none of the "
                f"{'scans' if self.scan else 'patients'}. Name them {examples}."
            )
        return found

    def _refuse_conflict(self, scan: str, first: int, second: int) -> None:
        for name in self.columns if first != second else ():
            cells = self.text.cells[name]
            if words.word(cells[first]) != words.word(cells[second]):
                lines = on_lines(self.text.lines[row] for row in (first, second))
                raise InputError(
                    f"{self.text.path}, {lines}: two rows about scan {scan!r} differ in {name!r}. "
                    "Keep one. A table with a row for each slice has to be the first table."
                )


def read_further(given: TableLike, table: Table, wanted: Iterable[str] = ()) -> Further:
    """`book.xlsx#Clinic` reads that sheet. The `wanted` columns help to find the header."""
    sheet = None
    if isinstance(given, str | Path) and "#" in Path(given).name and not Path(given).exists():
        given, _, sheet = str(given).rpartition("#")
    scans = [*filter(None, [table.scan_column]), *headings.SCAN]
    patients = [*filter(None, [table.patient_column]), *headings.PATIENT]
    expected = [*scans, *patients, *wanted]
    text = read_table(
        given, sheet=sheet, encoding=table.encoding, expected=expected, sheet_option="FILE#SHEET"
    )
    scan = text.find(*scans)
    patient = text.find(*patients) or headings.patient_column(text, scan, ())
    if scan is None and patient is None:
        raise InputError(
            f"{text.path}: no column names the scans or the patients, among "
            f"{quoted(text.cells, 8)}. Head that column 'scan' or 'patient'."
        )
    return Further(text, scan, patient)


def patients_in(
    tables: Sequence[Further], sources: Sequence[ScanSource]
) -> tuple[str, dict[str, str]] | None:
    """Returns the patient column that ties most scans together, with its cell for each scan."""
    found = [
        (one.patient, {scan: one.text.cells[one.patient][row] for scan, row in rows.items()})
        for one in tables
        if one.patient and (one.scan or not any(other.scan and other.patient for other in tables))
        for rows in [one.rows_for(sources, {})]
    ]
    return max(found, key=lambda one: len(one[1]) - len(set(one[1].values())), default=None)


def linked_patients(tables: Sequence[Further], sources: Sequence[ScanSource]) -> dict[str, str]:
    """A table that names both scans and patients lets the others go by patient."""
    found = patients_in([one for one in tables if one.scan], sources)
    return found[1] if found else {}


def join(
    tables: Sequence[Further], sources: Sequence[ScanSource], patients: Mapping[str, str]
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Returns each scan's cell in every column, and remarks. The first filled cell counts."""
    patients = patients or linked_patients(tables, sources)
    cells: dict[str, dict[str, str]] = {source.name: {} for source in sources}
    spellings: dict[str, str] = {}
    remarks: list[str] = []
    for one in tables:
        rows, text = one.rows_for(sources, patients), one.text
        for name in one.columns:
            shared, column = spellings.setdefault(column_key(name), name), text.cells[name]
            for scan, own in cells.items():
                own[shared] = own.get(shared) or (column[rows[scan]] if scan in rows else "")
        remarks += text.notes
        if twice := sorted(text.repeated):
            remarks.append(f"{text.path}: of the columns named {quoted(twice)}, the first is used.")
        if rowless := [scan for scan in cells if scan not in rows]:
            remarks.append(
                f"{text.path}: no row for {counted(len(rowless), 'scan')}: {quoted(rowless)}. "
                "Their cells count as blank."
            )
    return cells, remarks


def _named_like(sources: Sequence[ScanSource]) -> str:
    return f"like the scans, which are called {quoted((one.name for one in sources[:3]), 3)}"
