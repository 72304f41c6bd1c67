"""One label column: which classes it has, and which of them each row is in."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort import words
from ctmil.cohort.table import TextTable
from ctmil.errors import InputError, nearest
from ctmil.wording import natural_order, quoted

MAX_NAMED_CLASSES = 50
MAX_NUMBERED_CLASSES = 10
_NO_YES = ("0", "1")
_CODE = re.compile(r"-[0-9]+|9+|9+[678]|88+|77+|666+")
"""The numbers that registries and statistics packages write for "unknown"."""


class LabelColumn:
    """A column's cells, with `blank` in place of the empty ones and `unknown` codes left out."""

    def __init__(
        self, table: TextTable, name: str, blank: str | None = None, unknown: Sequence[str] = ()
    ) -> None:
        self._codes = {words.word(code) for code in unknown}
        self.name = name
        self._table = table
        self._cells = table.cells[name]
        counts = Counter(self._cells)
        self._empty = counts[""] if blank is None else 0
        self._words: dict[str, str] = {}
        self._spellings: dict[str, str] = {}
        self._counts: Counter[str] = Counter()
        for cell in sorted(counts, key=lambda cell: (not cell, -counts[cell], cell)):
            text = cell or (blank or "").strip()
            if text == "-" and "+" in counts:
                text = "0"
            if not words.is_unknown(text) and words.word(text) not in self._codes:
                self._words[cell] = said = words.word(text)
                self._spellings.setdefault(said, text if words.number(text) is None else said)
                self._counts[said] += counts[cell]

    @property
    def values(self) -> list[str]:
        """The distinct known values, each in its commonest spelling."""
        return sorted(self._spellings.values(), key=natural_order)

    @property
    def could_be_labels(self) -> bool:
        """Whether the values repeat as classes do, and not as measurements or remarks."""
        if not self.values or self._is_continuous or len(self.values) > MAX_NAMED_CLASSES:
            return False
        return len(self.values) <= max(2, self._counts.total() // 2)

    def holds(self, value: str) -> bool:
        return any(_same(value, known) for known in self.values)

    def infer(self, positive: str | None) -> tuple[str, ...]:
        """Returns the classes that this column describes. Of two, the second is the finding."""
        values = self.values
        if not values:
            raise self.refusal("holds no labels. Fill it in, or choose another with --label.")
        if self._is_continuous:
            raise self.refusal(
                f"holds measurements ({quoted(values, 5)}), and ctmil predicts classes. "
                "Add a column that sorts them into classes, and name it with --label."
            )
        self._refuse_codes([] if positive is None else [positive])
        if words.is_yes_no(values):
            values = sorted({_NO_YES[bool(words.truth(value))] for value in values})
        if len(values) == 1:
            raise self.refusal(self._one_class_cause())
        if positive is not None:
            return self._against_the_rest(values, positive)
        if len(values) > MAX_NAMED_CLASSES:
            raise self.refusal(
                f"has {len(values):,} different values ({quoted(values, 5)}), and at most "
                f"{MAX_NAMED_CLASSES} classes are allowed. Choose another with --label."
            )
        if len(values) > 2:
            self._refuse_strays()
            return tuple(values)
        if set(values) == {"-1", "1"} and not self._empty:
            return "-1", "1"
        if (negative := words.background(values)) is None:
            raise self.refusal(
                f"has the classes {quoted(values)}. Say which is the finding with --positive."
            )
        return values[negative], values[1 - negative]

    def encode(self, classes: Sequence[str], positive: str | None = None) -> NDArray[np.float32]:
        """[row, output]: 1, 0 or NaN. `positive` overrides what a two-class target calls so."""
        self._refuse_codes(classes if positive is None else [positive, *classes])
        if positive is not None and len(classes) == 2:
            index = {said: int(_same(said, positive)) for said in self._spellings}
        else:
            index = self._class_indices(classes)
        by_cell = {cell: index[said] for cell, said in self._words.items()}
        codes = np.fromiter((by_cell.get(cell, -1) for cell in self._cells), np.intp)
        one_hot = np.eye(len(classes), dtype=np.float32)[codes]
        one_hot[codes < 0] = np.nan
        return one_hot[:, 1:] if len(classes) == 2 else one_hot

    def doubts(self, classes: Sequence[str], positive: str | None) -> list[str]:
        """Says where a saved model's classes may not mean what this table does."""
        found = []
        if self._empty and len(self.values) == 1:
            found.append(self._one_class_cause())
        if positive is None and len(classes) == 2 and self.values:
            finding, remedy = classes[1], "If that is wrong, name it with --positive."
            if words.is_yes_no(self.values) and not any(map(self.holds, classes)):
                found.append(f"is read with yes as the finding, {finding!r}. {remedy}")
            elif _is_rest(classes) and not self.holds(finding):
                found.append(f"never holds the finding, {finding!r}. {remedy}")
        return [self.message(cause) for cause in found]

    def merged_values(self, classes: Sequence[str]) -> list[str]:
        """Says which values count as negative, where one class stands against the rest."""
        if not _is_rest(classes):
            return []
        rest = quoted(value for value in self.values if not _same(value, classes[1]))
        return [self.message(f"is read with {rest} as negative. --unknown VALUE leaves one out.")]

    def missing(self, positive: str) -> InputError:
        return self.refusal(
            f"never holds {positive!r} (--positive). {nearest(positive, self.values)}"
        )

    @property
    def _is_continuous(self) -> bool:
        numbers = [value for value in self._spellings if words.number(value) is not None]
        if len(numbers) <= len(self._spellings) / 2:
            return False
        if any(words.integer(value) is None for value in numbers):
            return True
        return len(numbers) > min(MAX_NUMBERED_CLASSES, max(4, self._counts.total() // 2))

    def _against_the_rest(self, values: Sequence[str], positive: str) -> tuple[str, str]:
        rest = [value for value in values if not _same(value, positive)]
        if len(rest) == len(values):
            raise self.missing(positive)
        finding = next(value for value in values if value not in rest)
        other = rest[0] if len(rest) == 1 else f"not {finding}"
        return other, finding

    def _class_indices(self, classes: Sequence[str]) -> dict[str, int]:
        by_word = {words.word(name): index for index, name in enumerate(classes)}
        binary = len(classes) == 2
        if binary and words.is_yes_no(self._spellings) and not any(map(self.holds, classes)):
            return {said: int(bool(words.truth(said))) for said in self._spellings}
        indices = {}
        for said, spelling in self._spellings.items():
            alike = [index for index, name in enumerate(classes) if _same(name, said)]
            if said in by_word:
                indices[said] = by_word[said]
            elif len(alike) == 1:
                indices[said] = alike[0]
            elif _is_rest(classes):
                indices[said] = 0
            else:
                remedy = " Or name the finding with --positive." if binary else ""
                raise self.refusal(
                    f"holds {spelling!r} on line {self._line(said)}, which is not one of the "
                    f"model's classes. {nearest(spelling, classes)}{remedy}"
                )
        return indices

    def _refuse_codes(self, classes: Sequence[str]) -> None:
        """A number that stands apart from the others, as 9 does from 0 and 1, is no class."""
        values = set(self._spellings)
        codes = {said for said in values if _CODE.fullmatch(said)}
        if self._codes or values <= {"-1", "1"} or values <= {"-1", "0"}:
            return
        for code in sorted(codes - {words.word(name) for name in classes}):
            if code.startswith("-") or str(int(code) - 1) not in values - codes:
                raise self.refusal(
                    f"holds {code} on line {self._line(code)}, which looks like a code for "
                    f"unknown. If it is, pass --unknown {code}. If it is a class, pass "
                    "--unknown NA, which says that the table has no such codes."
                )

    def _refuse_strays(self) -> None:
        """A few other words among yes and no are slips, and so is any word among 0 and 1."""
        strays = [said for said in self._spellings if words.truth(said) is None]
        answers = {words.truth(said) for said in self._spellings}
        few = sum(self._counts[said] for said in strays) <= max(1, self._counts.total() // 20)
        if (
            answers >= {True, False}
            and (few or set(_NO_YES) <= set(self._spellings))
            and not any(said[0].isdigit() or words.number(said) for said in strays)
        ):
            stray = self._spellings[strays[0]]
            raise self.refusal(
                f"holds yes and no, but {stray!r} on line {self._line(strays[0])}. Correct it, "
                f"or pass --unknown {stray!r} if it stands for unknown."
            )

    def _one_class_cause(self) -> str:
        only = self.values[0]
        if not self._empty:
            return f"holds only {only!r}. Training needs at least two classes."
        other = {True: "0", False: "1", None: "VALUE"}[words.truth(only)]
        return (
            f"holds only {only!r} and blanks, and a blank is unknown. "
            f"If a blank means the other class, say so with --blank {other}."
        )

    def _line(self, said: str) -> int:
        rows = zip(self._table.lines, self._cells, strict=True)
        return next(line for line, cell in rows if self._words.get(cell) == said)

    def message(self, cause: str) -> str:
        return f"{self._table.path}: column {self.name!r} {cause}"

    def refusal(self, cause: str) -> InputError:
        return InputError(self.message(cause))


def _same(one: str, other: str) -> bool:
    answer = words.truth(one)
    return words.word(one) == words.word(other) or (
        answer is not None and answer == words.truth(other)
    )


def _is_rest(classes: Sequence[str]) -> bool:
    return len(classes) == 2 and classes[0] == f"not {classes[1]}"
