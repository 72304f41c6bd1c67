"""A covariate is a column of numbers or of categories. These classes turn its cells into terms."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal

import numpy as np

from ctmil.cohort import words
from ctmil.config.inputs import Section
from ctmil.errors import InputError
from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.probes import names_a_source
from ctmil.wording import natural_order

MOST_CATEGORIES = 30


class Measurement(Section):
    """A number is held within its training range and standardised. A blank takes the median."""

    kind: Literal["number"] = "number"
    name: str
    median: float
    least: float
    most: float
    deviation: float
    marks_blanks: bool
    """Some training rows were blank, so being blank is a term of its own."""

    @classmethod
    def fit(cls, name: str, cells: Sequence[str]) -> Measurement:
        values = _numbers(cells)
        known = np.zeros(1) if np.isnan(values).all() else values[~np.isnan(values)]
        return cls(
            name=name,
            median=float(np.median(known)),
            least=known.min(),
            most=known.max(),
            deviation=known.std() or 1,
            marks_blanks=bool(np.isnan(values).any()),
        )

    def terms(self, cells: Sequence[str]) -> Floats:
        values = _numbers(cells)
        scaled = (values.clip(self.least, self.most) - self.median) / self.deviation
        return np.column_stack([np.nan_to_num(scaled), *[np.isnan(values)] * self.marks_blanks])

    def understands(self, cell: str) -> bool:
        return words.number(cell) is not None


class Category(Section):
    """Each level has a term, centred on its share. A value that training lacked is the average."""

    kind: Literal["category"] = "category"
    name: str
    shares: dict[str, float]
    """Each level had this share of the training rows. The level "" is the blanks."""

    @classmethod
    def fit(cls, name: str, cells: Sequence[str]) -> Category:
        counts = Counter(categories(cells))
        levels = sorted(counts, key=natural_order)
        return cls(name=name, shares={level: counts[level] / len(cells) for level in levels})

    def terms(self, cells: Sequence[str]) -> Floats:
        levels = list(self.shares)
        found = {cell: _level(cell, levels) for cell in set(cells)}
        member = np.array([[found[cell] == level for level in levels] for cell in cells])
        return np.asarray(member - np.outer(member.any(axis=1), list(self.shares.values())))

    def understands(self, cell: str) -> bool:
        return _level(cell, list(self.shares)) is not None


Covariate = Measurement | Category


def kind_of(name: str, cells: Mapping[str, str]) -> type[Covariate]:
    """Decides between numbers and categories, without any label. `cells` are by scan."""
    known = {scan: cell for scan, cell in cells.items() if not words.is_unknown(cell)}
    texts = {scan: cell for scan, cell in known.items() if words.number(cell) is None}
    levels = set(categories(list(known.values())))
    if len(levels) < 2:
        raise InputError(
            f"--covariate: column {name!r} has {'one value' if levels else 'no values'}, and so "
            "cannot tell the scans apart. If a blank stands for a value, write that value in."
        )
    if not texts and not names_a_source(name):
        refuse_thousands(name, known.values())
        return Measurement
    if texts and len(levels) - len(set(texts.values())) > max(5, len(set(texts.values()))):
        scan, cell = next(iter(texts.items()))
        raise InputError(
            f"--covariate: column {name!r} holds numbers, but {cell[:80]!r} for scan {scan!r}. "
            "Write a plain number there, or leave the cell empty."
        )
    if len(levels) > min(MOST_CATEGORIES, max(2, len(known) // 2)):
        raise InputError(
            f"--covariate: column {name!r} has {len(levels):,} different values in "
            f"{len(known):,} rows, which is too many for categories. Sort them into a few."
        )
    return Category


def refuse_thousands(name: str, cells: Collection[str]) -> None:
    """Beside 987, a cell such as 1,234 or 1.234 is hardly a little more than one."""
    marked = [cell for cell in cells if re.search("[.,]", cell)]
    grouped = marked and all(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked)
    if grouped and any(re.fullmatch(r"[1-9]\d{2,}", cell) for cell in cells):
        raise InputError(
            f"The covariate {name!r} holds {marked[0]!r}, which may be in the thousands. Write "
            "its numbers without a separator of thousands."
        )


def categories(cells: Sequence[str]) -> list[str]:
    """Gives each cell its level, so that `Male`, `male` and `M` are one. A blank gives ""."""
    known = [cell for cell in set(cells) if not words.is_unknown(cell)]
    yes_no = words.is_yes_no(known)
    spellings = {_key(cell, yes_no): cell for cell in sorted(known, key=lambda c: (len(c), c))}
    return ["" if words.is_unknown(cell) else spellings[_key(cell, yes_no)] for cell in cells]


def _level(cell: str, levels: Sequence[str]) -> str | None:
    if words.is_unknown(cell):
        return "" if "" in levels else None
    yes_no = words.is_yes_no([cell, *filter(None, levels)])
    return {_key(level, yes_no): level for level in levels if level}.get(_key(cell, yes_no))


def _key(cell: str, yes_no: bool) -> object:
    said = words.word(cell)
    return words.truth(cell) if yes_no else {"male": "m", "female": "f"}.get(said, said)


def _numbers(cells: Sequence[str]) -> Floats:
    return np.array([words.number(cell) for cell in cells], np.float64)
