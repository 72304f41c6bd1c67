"""Keeps identifiers out of notes, which reach tables and reports."""

import re
from collections.abc import Iterable

_UID = re.compile(r"[0-9]+(\.[0-9]+){4,}|2\.25\.[0-9]{20,}(\.[0-9]+)*")
"""The second form is derived from a UUID, and has only three parts."""
_SHORTEST_IDENTIFIER = 4
"""A shorter one, such as a patient numbered 12, cannot be told from any other word or number."""
_TECHNICAL = """
    abd abdomen arterial ax axial blood body bone brain c ce chest contrast cor coronal ct cta
    delayed head helical iv kernel lung mediastinum mip mm mpr native neck non pelvis plain portal
    post pre recon routine sag sagittal sharp soft spine standard std thick thin thorax tissue
    venous w with without wo
"""
_TECHNICAL_WORD = re.compile(
    "|".join([*_TECHNICAL.split(), r"[a-z]{0,2}[0-9]{1,3}[a-z]{0,2}"]), re.IGNORECASE
)


def without_identifiers(text: str, identifiers: Iterable[str] = ()) -> str:
    """Exports put UIDs, patient IDs and names into the names of their files."""
    text = _UID.sub("(UID)", text)
    for identifier in sorted(identifiers, key=len, reverse=True):
        if len(identifier) >= _SHORTEST_IDENTIFIER:
            whole = rf"(?<![^\W_]){re.escape(identifier)}(?![^\W_])"
            text = re.sub(whole, "(patient)", text, flags=re.IGNORECASE)
    return text


def is_technical(description: str) -> bool:
    """Says whether free text holds only words and short numbers that describe a CT series."""
    words = re.findall(r"[^\W_]+", description)
    numbers = sum(word.isdigit() for word in words)
    return numbers <= 2 and all(map(_TECHNICAL_WORD.fullmatch, words))
