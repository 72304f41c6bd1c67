"""Finds the column that names patients, under the headings that people give it."""

import re
import unicodedata
from collections.abc import Collection

from ctmil.cohort import words
from ctmil.cohort.table import TextTable

SCAN = ("scan", "scan_id", "scan_name")
PATIENT = ("patient", "patient_id")

_PERSON = (
    "patient(?:en|in|s|e)?|subject|subj|participante?|paciente?|paziente|pacjenta?|pasient"
    "|potilas|hasta|beteg|sujet|sujeto|soggetto|teilnehmer|proband(?:en)?|пациента?|паціент"
    "|患者|病人|病例|受试者|被験者|환자"
)
_SHORT = "pat|pt|pac|paz|sub|person|individual"
_NUMBER = (
    "id|ident|identifier|identifiant|uid|uuid|no|nr|n|nb|num|number|nummer|numero|numer|cislo"
    "|code|codigo|codice|kod|key|kennung|pseudonym|hash|ref|номер|код|ид|编号|編號|号|番号|번호"
)
_ADJECTIVE = "(?:anon(?:ymous|ymi[sz]ed)?|pseudo|unique|study|tcia|dicom|hospital|research)?"
_NAME = "name|nom|nombre|nome|naam|initials|фио|姓名|氏名"
_RECORD = (
    "mrn|medicalrecord(?:number|no)?|(?:nhs|hospital|chart)(?:number|no)|ipp|nhc|фио"
    "|住院号|病历号|病案号"
)


def _either_order(person: str, detail: str) -> str:
    return f"(?:{person})(?:{detail})|(?:{detail})(?:of|de|du|del|do|di)?(?:{person})"


_CODES = re.compile(
    f"{_ADJECTIVE}(?:{_PERSON}|pid|u?subjid|{_either_order(f'{_PERSON}|{_SHORT}', _NUMBER)})"
    f"{_ADJECTIVE}"
)
_PRIVATE = re.compile(f"(?:{_PERSON}|{_SHORT})?(?:{_RECORD})|{_either_order(_PERSON, _NAME)}")
_PERHAPS = re.compile(
    f"(?:{_SHORT}|case|fall|caso|cas|study|record|anon|pseudonym|id)(?:{_NUMBER})?|{_NAME}"
)
_SPLIT = ("split", "data_split", "set", "subset", "partition")
_TRAINING = re.compile("train|dev")
_LEAST_PATIENTS = 5


def patient_column(table: TextTable, scan: str | None, taken: Collection[str]) -> str | None:
    """Returns the likeliest column among those that are not `taken`, given the `scan` column.

    A vague heading such as `Case` counts only if its values group the scans as patients would.
    """
    free = {name: cells for name, cells in table.cells.items() if name not in taken}
    for pattern in (_CODES, _PRIVATE):
        fitting = [name for name in free if pattern.fullmatch(_letters(name))]
        # Fewer values make larger groups, which is the safe side.
        for name in sorted(fitting, key=lambda name: (name == scan, len(set(free[name])))):
            if len(_known(free[name])) > (2 if len(table) > _LEAST_PATIENTS else 0):
                return table.require(name)
    for name in free:
        if scan and _PERHAPS.fullmatch(_letters(name)) and groups_scans(table, name, scan):
            return table.require(name)
    return None


def split_column(table: TextTable) -> str | None:
    """Returns the column that sets a test set apart from training, under one of its usual names."""
    column = table.find(*_SPLIT)
    values = {words.folded(cell) for cell in _known(table.cells[column])} if column else set()
    tests = sum(map(words.names_a_test_set, values))
    return column if tests == 1 and any(map(_TRAINING.match, values)) else None


def is_private(column: str) -> bool:
    """Whether a column may hold names or record numbers, which must stay out of the results."""
    return bool(re.search(f"{_RECORD}|{_NAME}", _letters(column)))


def groups_scans(table: TextTable, column: str, scan: str) -> bool:
    """Whether a column gives each scan one code, and gives some codes to a few scans."""
    pairs = set(zip(table.cells[scan], table.cells[column], strict=True))
    codes, scans = _known(table.cells[column]), len(set(table.cells[scan]))
    measured = any(words.number(code) is not None and words.integer(code) is None for code in codes)
    few_each = max(_LEAST_PATIENTS, scans / 5) <= len(codes) < scans
    repeats = len(codes) < sum(code in codes for _, code in pairs)
    return len(pairs) == scans and few_each and repeats and not measured


def _known(cells: Collection[str]) -> set[str]:
    return {cell for cell in set(cells) if not words.is_unknown(cell)}


def _letters(name: str) -> str:
    """Drops accents, punctuation and remarks in brackets, so `N° patient` gives `npatient`."""
    name = re.sub(r"\(.*?\)", "", name.replace("#", "no").replace("№", "no"))
    decomposed = unicodedata.normalize("NFKD", name.casefold())
    return unicodedata.normalize("NFC", "".join(filter(str.isalnum, decomposed)))
