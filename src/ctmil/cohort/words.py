"""What the words and numbers in a table's cells mean."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import lru_cache

# Spreadsheets write true and false in the language of the computer that saved them.
_YES = {"1", "yes", "y", "true", "t", "positive", "pos", "present", "+", "x", "✓", "✔"}
_YES |= {"ja", "oui", "si", "sí", "sì", "sim", "wahr", "vrai", "verdadero", "vero", "waar"}
_YES |= {"да", "истина", "tak", "prawda", "ano", "evet", "是", "有", "阳性", "あり", "positiv"}
_NO = {"0", "no", "n", "false", "f", "negative", "neg", "absent"}
_NO |= {"nein", "non", "nee", "não", "falsch", "faux", "falso", "onwaar"}
_NO |= {"нет", "ложь", "nie", "fałsz", "ne", "nej", "否", "无", "阴性", "なし", "negativ"}
_UNKNOWN = {"", "na", "n/a", "n.a.", "<na>", "nan", "null", "\\n", "?", "unknown", "missing"}
_UNKNOWN |= {".", "-", "--", "–", "—", "#n/a", "#value!", "#ref!", "#div/0!", "#name?"}
_UNKNOWN |= {"#null!", "#num!", "#nv", "unk", "not known", "not available", "not assessed", "tbd"}
_UNKNOWN |= {"no data", "no label", "unlabelled", "unlabeled", "unbekannt", "inconnu", "k.a"}
_UNKNOWN |= {"desconocido", "sconosciuto", "onbekend", "неизвестно", "нет данных", "未知", "不明"}
_NORMAL = """
    normal healthy control controls none nothing background unremarkable nil nad
    normale normaal normalny normální normál normaali gesund unauffällig kontrolle kein keine
    sain saine témoin aucun aucune sano sana saudável ninguno nessuno nenhum controle controllo
    gezond geen frisk zdrowy norma sağlıklı норма нормальный здоров здоровый контроль
    正常 健康 对照 無 无 なし 정상
"""
_BACKGROUND = _NO | set(_NORMAL.split())
_HARMLESS = {"benign", "benigne", "bénin", "benigno", "gutartig", "доброкачественный", "良性"}
_NEGATION = re.compile(
    r"(?:no|non|not|without|kein|keine|ohne|sans|pas de|sin|sem|senza|geen|bez|без|нет)[ _-]+(.+)"
    r"|(?-i:No|Non|Not)((?-i:[A-Z][a-z]).*)|(.+?)[ _-]+(?:free|absent)",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"[+-]?([0-9]{1,18}([.,][0-9]{0,18})?|[.,][0-9]{1,18})([eE][+-]?[0-9]{1,2})?")


def number(cell: str) -> Decimal | None:
    cell = unicodedata.normalize("NFKC", cell).replace("−", "-")
    return Decimal(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


@lru_cache(maxsize=2**14)  # A table of slices repeats the same numbers for every scan.
def integer(cell: str) -> int | None:
    """The whole number in a cell, also when written as 049 or 49.0."""
    value = number(cell)
    return int(value) if value is not None and value == int(value) else None


def names_a_test_set(cell: str) -> bool:
    return bool(re.fullmatch(r"(test|testing|h[eo]ld[ -]?out)([ _-]?(set|cohort))?", folded(cell)))


def folded(cell: str) -> str:
    """Text without the differences that a reader would not count: case, spacing, composition."""
    return " ".join(unicodedata.normalize("NFKC", cell).casefold().split())


def word(cell: str) -> str:
    """The form in which two spellings of one value are equal."""
    text = folded(cell)
    text = text.rstrip(".,; ") or text
    value = number(text)
    return text if value is None else f"{value.normalize() + 0:f}"


def identifier(cell: str) -> str:
    """Returns the form in which `7`, `007` and `7.0` are equal, and so are `P7` and `p-007`."""
    text = re.sub(r"^(\d+)[.,]00?$", r"\1", folded(cell))
    parts = re.findall(r"\d+|[^\W\d_]+", text)
    return " ".join(part.lstrip("0") or "0" for part in parts) or text


def is_unknown(cell: str) -> bool:
    return (text := folded(cell)) in _UNKNOWN or text.rstrip(".") in _UNKNOWN


def truth(cell: str) -> bool | None:
    """Whether a cell says yes or no; None when it says neither."""
    said = word(cell)
    return True if said in _YES else False if said in _NO else None


def is_yes_no(cells: Iterable[str]) -> bool:
    return all(truth(cell) is not None for cell in cells)


def negated(name: str) -> str | None:
    """Returns what a name such as `No_Hemorrhage` denies, or None if it denies nothing."""
    found = _NEGATION.fullmatch(name.strip())
    return next(part for part in found.groups() if part) if found else None


def means_no_finding(name: str) -> bool:
    return word(name) in _BACKGROUND - _NO or negated(name) is not None


def background(classes: Sequence[str]) -> int | None:
    """Returns the index of the one class whose name means that there is no finding.

    `normal` and its kin come first, then names such as `no tumour`, and last `benign`.
    """

    def denies(name: str) -> bool:
        # Beside two other classes, `non-small cell` is a disease.
        return negated(name) is not None and (len(classes) == 2 or not name.startswith("non"))

    for fits in (_BACKGROUND.__contains__, denies, _HARMLESS.__contains__):
        if found := [index for index, name in enumerate(classes) if fits(word(name))]:
            return found[0] if len(found) == 1 else None
    return None
