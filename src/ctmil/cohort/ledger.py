"""Collects problems and exclusions, so that one pass reports them all."""

from collections.abc import Mapping

from ctmil.cohort.cases import Exclusion, Problem
from ctmil.wording import said_once

_WIDESPREAD = 3


class Ledger:
    def __init__(self) -> None:
        self.problems: list[Problem] = []
        self.exclusions: list[Exclusion] = []
        self.widespread = False
        """One mistake has spoilt several scans, so whatever is counted afterwards will be off."""

    def fatal(self, message: str, scans: int = 0) -> None:
        """`scans` is the number of scans that the problem spoils."""
        self.problems.append(Problem(message, fatal=True))
        self.widespread |= scans >= _WIDESPREAD

    def note(self, message: str) -> None:
        self.problems.append(Problem(message, fatal=False))

    def each(
        self, messages: Mapping[str, str], *, fatal: bool, noun: str = "scan", most: int = 8
    ) -> None:
        """Reports faults of one kind as one problem. They are keyed by what they concern."""
        if not messages:
            return
        message = said_once(messages, noun, most)
        if fatal:
            self.fatal(message, len(messages))
        else:
            self.note(message)

    def exclude(self, scan: str, reason: str) -> None:
        self.exclusions.append(Exclusion(scan, reason))
