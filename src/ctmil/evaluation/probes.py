"""These features hold what is known of each scan apart from its anatomy, for the audit."""

import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ctmil.cohort import words
from ctmil.evaluation.intervals import Floats
from ctmil.scans import ScanSummary

OUTSIDE = "pixels outside the body"

_SOURCE_WORDS = """
    site centre center hospital institution institute clinic country city source origin dataset
    cohort scanner manufacturer vendor maker device machine station kernel protocol batch
    contrast bolus phase serie
"""
# The site of a lesion is a finding.
_FINDING_WORDS = """
    lesion tumor tumour cancer primary nodule bleed bleeding hemorrhage haemorrhage fracture injury
    biopsy anatomic anatomical body extravasation enhancement enhancing
"""
_AGE_WORDS = {"age", "âge", "alter", "edad", "età", "idade", "leeftijd", "возраст", "年龄"}
_SEX_WORDS = {"sex", "gender", "sexe", "sexo", "sesso", "geschlecht", "geslacht", "пол", "性别"}
_MOST_LEVELS = 40
_BANDS = 4

_NUMBERS: dict[str, Callable[[ScanSummary], Sequence[float | None]]] = {
    "slice count": lambda scan: scan.shape[:1],
    "image size": lambda scan: scan.shape[1:] if scan.tissue else (None, None),
    "pixel spacing": lambda scan: scan.pixel_spacing_mm or (None, None),
    "slice spacing": lambda scan: (scan.slice_gap_mm, scan.acquisition.thickness_mm),
    "tube current and voltage": lambda s: (s.acquisition.tube_current_ma, s.acquisition.kvp),
    "header window": lambda scan: scan.header_window or (None, None),
}
_CONTRAST = {True: "with", False: "without", None: None}
_NAMES: dict[str, Callable[[ScanSummary], str | None]] = {
    "maker": lambda scan: scan.acquisition.maker,
    "kernel": lambda scan: scan.acquisition.kernel,
    "bit depth": lambda scan: str(scan.hounsfield) if scan.tissue else None,
    "contrast agent": lambda scan: _CONTRAST[scan.acquisition.contrast],
    "series description": lambda scan: scan.acquisition.description_key,
}


def names_a_source(column: str) -> bool:
    """Tells whether a column's name suggests where or how a scan was made, not what it shows."""
    stems = {re.sub(r"(id|name|code|s)$", "", part) for part in _words_of(column)}
    return not stems.isdisjoint(_SOURCE_WORDS.split()) and stems.isdisjoint(_FINDING_WORDS.split())


def probe_features(
    scans: Sequence[ScanSummary], columns: Mapping[str, Sequence[str]]
) -> dict[str, Floats]:
    """Returns [scan, feature] for each probe, and for each of `columns`.

    A probe that is unknown for every scan has no features.
    """
    features = {
        name: _numeric(np.array([of(scan) for scan in scans], np.float64))
        for name, of in _NUMBERS.items()
    }
    features |= {name: _levels([of(scan) or "" for scan in scans]) for name, of in _NAMES.items()}
    features[OUTSIDE] = np.array([scan.tissue.outside if scan.tissue else () for scan in scans])
    return features | {f"column {name}": _cells(cells) for name, cells in columns.items()}


def demographic_cells(
    scans: Sequence[ScanSummary], rows: Sequence[Mapping[str, str]]
) -> list[tuple[str, list[str]]]:
    """Returns the name and cells of age and of sex. The table's `rows` go before the headers."""

    def cells(names: set[str], usual: str, in_headers: Sequence[object]) -> tuple[str, list[str]]:
        fitting = [column for column in rows[0] if not names.isdisjoint(_words_of(column))]
        column = min(fitting, key=lambda name: len(_words_of(name)), default=usual)
        return column, [
            cell if not words.is_unknown(cell := row.get(column, "")) else str(header or "")
            for row, header in zip(rows, in_headers, strict=True)
        ]

    name, ages = cells(_AGE_WORDS, "Age (years)", [scan.age_years for scan in scans])
    # A table may copy the header's 045Y, or hold bands such as 40-49.
    ages = [cell.rstrip("Yy") for cell in ages]
    return [(name, ages), cells(_SEX_WORDS, "Sex", [scan.sex for scan in scans])]


def demographic_features(
    scans: Sequence[ScanSummary], rows: Sequence[Mapping[str, str]]
) -> dict[str, Floats]:
    """Returns [scan, feature] for age, sex and both."""
    (_, ages), (_, sexes) = demographic_cells(scans, rows)
    years = as_numbers(ages)
    # Bands would drown a weak, steady trend with age, and so flatter the model beside it.
    age = _cells(ages) if years is None else _numeric(years[:, None])[:, :2]
    sex = _levels([words.word(cell) for cell in sexes])
    both = {"age and sex": np.hstack([age, sex])} if age.size and sex.size else {}
    return {"age": age, "sex": sex} | both


def _words_of(column: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column).casefold())


def as_numbers(cells: Sequence[str]) -> Floats | None:
    """Gives NaN where a cell is unknown, and None if any other is not a number."""
    numbers = [np.nan if words.is_unknown(cell) else words.number(cell) for cell in cells]
    return None if None in numbers else np.array(numbers, np.float64)


def _cells(cells: Sequence[str]) -> Floats:
    numbers, levels = as_numbers(cells), _levels([words.word(cell) for cell in cells])
    # A number may be a measurement or a site's code.
    return levels if numbers is None else np.hstack([levels, _numeric(numbers[:, None])])


def _levels(values: Sequence[str]) -> Floats:
    counts = Counter(values if any(values) else ())
    common = [level for level, _ in counts.most_common(_MOST_LEVELS)]
    return np.array([[value == level for level in common] for value in values], np.float64)


def _numeric(values: Floats) -> Floats:
    """Gives each column, whether it is missing, and its bands, which can show a middle range."""
    parts = []
    for column in values.round(3).T:
        missing = np.isnan(column)
        if not missing.all():
            filled = np.where(missing, np.nanmedian(column), column)
            bands = np.searchsorted(np.quantile(filled, np.arange(1, _BANDS) / _BANDS), filled)
            parts += [filled, missing, *(bands == band for band in range(_BANDS))]
    return np.array(parts, np.float64).reshape(-1, len(values)).T
