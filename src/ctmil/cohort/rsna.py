"""The RSNA haemorrhage table, which has a row for each slice and finding."""

import re

from ctmil.cohort.files import check_cells
from ctmil.cohort.table import TextTable, column_key
from ctmil.errors import InputError

COLUMNS = ("id", "label")
_ID = re.compile(r"(ID_[0-9A-Za-z]+)_([A-Za-z]\w*)")


def is_long(table: TextTable) -> bool:
    names = sorted(map(column_key, table.cells))
    return names == list(COLUMNS) and _ID.fullmatch(table["id"][0]) is not None


def widen(table: TextTable) -> TextTable:
    """One row per slice, named by `sop_instance_uid`, and one column per finding."""
    uids: list[str] = []
    lines: list[int] = []
    findings: dict[str, dict[int, str]] = {}
    row_of: dict[str, int] = {}
    for line, name, value in zip(table.lines, table["id"], table["label"], strict=True):
        if not (parts := _ID.fullmatch(name)):
            raise InputError(
                f"{table.path}, line {line}: the ID does not have the form ID_<slice>_<finding>, "
                "as the first row's has. Correct or remove the row."
            )
        uid, finding = parts.groups()
        values = findings.setdefault(finding, {})
        # A second answer for a slice gets a row of its own, to be reported like any conflict.
        if uid not in row_of or values.get(row_of[uid], value) != value:
            row_of[uid] = len(uids)
            uids.append(uid)
            lines.append(line)
        values[row_of[uid]] = value
    check_cells(table.path, len(uids) * len(findings))
    cells = {
        finding: [values.get(row, "") for row in range(len(uids))]
        for finding, values in findings.items()
    }
    return TextTable(table.path, {"sop_instance_uid": uids, **cells}, lines)
