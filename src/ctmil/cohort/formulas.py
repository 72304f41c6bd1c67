"""Text that a spreadsheet would run as a formula is written with a leading apostrophe."""

import re

FORMULA = re.compile(r"^(\s*[=+\-@]|[\t\r])")


def escaped(cell: str) -> str:
    return f"'{cell}" if FORMULA.match(cell) else cell


def unescaped(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell[1:]) else cell
