"""Subgroups divide the scans by the values of a column."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ctmil.cohort import words
from ctmil.evaluation.probes import as_numbers, names_a_source
from ctmil.wording import natural_order

_BLANK, _OTHERS = "(blank)", "(others)"
_FEW_LEVELS = 6
_MOST_LEVELS = 20
_SCANS_PER_LEVEL = 3


def worth_dividing(column: str, cells: Sequence[str]) -> bool:
    """Accepts sites, age and columns with a few values that repeat, but no names or notes."""
    levels = len({words.word(cell) for cell in cells})
    if words.folded(column).partition(" ")[0] == "age" and as_numbers(cells) is not None:
        return levels > 1
    few = levels <= _FEW_LEVELS or names_a_source(column)
    return few and 1 < levels <= len(cells) / _SCANS_PER_LEVEL


def divide(column: str, cells: Sequence[str]) -> dict[str, list[int]]:
    """Lists the scans in each group. A measurement is cut into thirds."""
    spellings: dict[str, str] = {}
    values = [
        _BLANK if words.is_unknown(cell) else spellings.setdefault(words.word(cell), cell)
        for cell in cells
    ]
    numbers = None if names_a_source(column) else as_numbers(cells)
    if numbers is not None and len(spellings) > _FEW_LEVELS:
        thirds = np.searchsorted(np.nanquantile(numbers, [1 / 3, 2 / 3]), numbers)
        known = ~np.isnan(numbers)
        parts = [np.flatnonzero(known & (thirds == third)) for third in range(3)]
        groups = {f"{numbers[p].min():g} to {numbers[p].max():g}": p for p in parts if len(p)}
        groups[_BLANK] = np.flatnonzero(~known)
        return {name: members.tolist() for name, members in groups.items() if len(members)}
    common = [value for value, _ in Counter(values).most_common(_MOST_LEVELS)]
    found: dict[str, list[int]] = {
        name: [] for name in [*sorted(common, key=natural_order), _OTHERS]
    }
    for index, value in enumerate(values):
        found[value if value in found else _OTHERS].append(index)
    return {name: members for name, members in found.items() if members}
