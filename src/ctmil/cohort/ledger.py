"""Collects problems and exclusions, so that one pass reports them all."""

from collections.abc import Sequence

from ctmil.cohort.cases import Exclusion, Problem
from ctmil.wording import counted

_MOST_OF_A_KIND = 20


class Ledger:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.exclusions: list[Exclusion] = []

    def fatal(self, message: str) -> None:
        self.problems.append(Problem(message, fatal=True))

    def note(self, message: str) -> None:
        self.problems.append(Problem(message, fatal=False))

    def each(self, messages: Sequence[str], *, fatal: bool) -> None:
        """Problems of one kind, cut short so that they do not bury the others."""
        self.problems += [Problem(message, fatal) for message in messages[:_MOST_OF_A_KIND]]
        if (more := len(messages) - _MOST_OF_A_KIND) > 0:
            self.problems.append(Problem(f"And {counted(more, 'more problem')} like it.", fatal))

    def exclude(self, scan: str, reason: str) -> None:
        self.exclusions.append(Exclusion(scan, reason))
