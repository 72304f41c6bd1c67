"""Subgroups divide the scans by the values of a column."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from ctmil.cohort import words
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.probes import as_numbers, names_a_source
from ctmil.wording import natural_order

BLANK, _OTHERS = "(blank)", "(others)"
_FEW_LEVELS = 6
_MOST_LEVELS = 20
_SCANS_PER_LEVEL = 3


@dataclass(frozen=True)
class Characteristic:
    """It is a column by which the scans are described or divided."""

    name: str
    cells: Mapping[str, str]
    """They are by scan."""
    cuts: Sequence[float] = ()


def worth_dividing(column: str, cells: Sequence[str]) -> bool:
    """Accepts sites, age and columns with a few values that repeat, but no names or notes."""
    levels = len({words.word(cell) for cell in cells})
    if words.folded(column).partition(" ")[0] == "age" and as_numbers(cells) is not None:
        return levels > 1
    few = levels <= _FEW_LEVELS or names_a_source(column)
    return few and 1 < levels <= len(cells) / _SCANS_PER_LEVEL


def measurements(column: str, cells: Sequence[str], cuts: Sequence[float] = ()) -> Floats | None:
    """Returns the column's numbers, unless they are a few codes or the numbers of sites."""
    levels = {words.word(cell) for cell in cells if not words.is_unknown(cell)}
    coded = len(levels) <= _FEW_LEVELS or names_a_source(column)
    return None if coded and not cuts else as_numbers(cells)


def divide(column: str, cells: Sequence[str], cuts: Sequence[float] = ()) -> dict[str, list[int]]:
    """Lists the scans in each group. A measurement is cut at the `cuts`, or else into thirds."""
    if (numbers := measurements(column, cells, cuts)) is not None:
        return _bands(numbers, cuts)
    spellings: dict[str, str] = {}
    values = [
        BLANK if words.is_unknown(cell) else spellings.setdefault(words.word(cell), cell)
        for cell in cells
    ]
    common = [value for value, _ in Counter(values).most_common(_MOST_LEVELS)]
    found: dict[str, list[int]] = {
        name: [] for name in [*sorted(common, key=natural_order), _OTHERS]
    }
    for index, value in enumerate(values):
        found[value if value in found else _OTHERS].append(index)
    return {name: members for name, members in found.items() if members}


def _bands(numbers: Floats, cuts: Sequence[float]) -> dict[str, list[int]]:
    known = ~np.isnan(numbers)
    if cuts:
        names = [
            f"<{cuts[0]:g}",
            *(f"{a:g} to <{b:g}" for a, b in pairwise(cuts)),
            f"≥{cuts[-1]:g}",
        ]
        bands = np.searchsorted(cuts, numbers, side="right")
        groups = {name: known & (bands == band) for band, name in enumerate(names)}
    else:
        bands = np.searchsorted(np.nanquantile(numbers, [1 / 3, 2 / 3]), numbers)
        parts = [known & (bands == third) for third in range(3)]
        groups = {f"{numbers[p].min():g} to {numbers[p].max():g}": p for p in parts if p.any()}
    groups[BLANK] = ~known
    return {name: np.flatnonzero(own).tolist() for name, own in groups.items() if own.any()}
