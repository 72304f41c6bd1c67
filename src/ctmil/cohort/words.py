"""What the words and numbers in a table's cells mean."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

# Spreadsheets write true and false in the language of the computer that saved them.
_YES = {"1", "yes", "y", "true", "t", "positive", "pos", "present", "+", "x", "✓", "✔"}
_YES |= {"ja", "oui", "si", "sí", "sì", "sim", "wahr", "vrai", "verdadero", "vero", "waar"}
_NO = {"0", "no", "n", "false", "f", "negative", "neg", "absent"}
_NO |= {"nein", "non", "nee", "não", "falsch", "faux", "falso", "onwaar"}
_UNKNOWN = {"", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "?", "unknown", "missing"}
_UNKNOWN |= {".", "-", "--", "–", "—", "#n/a", "#value!", "#ref!", "#div/0!", "#name?"}
_BACKGROUND = _NO | {"normal", "healthy", "control", "none", "benign", "background"}
_NUMBER = re.compile(r"[+-]?([0-9]{1,18}([.,][0-9]{0,18})?|[.,][0-9]{1,18})([eE][+-]?[0-9]{1,2})?")


def number(cell: str) -> Decimal | None:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return Decimal(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def integer(cell: str) -> int | None:
    """The whole number in a cell, also when written as 049 or 49.0."""
    value = number(cell)
    return int(value) if value is not None and value == int(value) else None


def folded(cell: str) -> str:
    """Text without the differences that a reader would not count: case, spacing, composition."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def word(cell: str) -> str:
    """The form in which two spellings of one value are equal."""
    text = folded(cell)
    text = text.rstrip(".,; ") or text
    value = number(text)
    return text if value is None else f"{value.normalize() + 0:f}"


def is_unknown(cell: str) -> bool:
    return (text := folded(cell)) in _UNKNOWN or text.rstrip(".") in _UNKNOWN


def truth(cell: str) -> bool | None:
    """Whether a cell says yes or no; None when it says neither."""
    said = word(cell)
    return True if said in _YES else False if said in _NO else None


def is_yes_no(cells: Iterable[str]) -> bool:
    return all(truth(cell) is not None for cell in cells)


def background(classes: Sequence[str]) -> int | None:
    """The index of the one class whose name means that there is no finding."""
    found = [
        index
        for index, name in enumerate(classes)
        if word(name) in _BACKGROUND or re.match(r"(no|non|not|without)[ _-]", word(name))
    ]
    return found[0] if len(found) == 1 else None
