"""Refusals."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(Exception):
    """Input that ctmil will not use. The message names the file, the cause and the remedy."""


class MachineError(Exception):
    """The machine failed, as with a cache that cannot be written. No scan is to blame for it.

    It is no `InputError`, so code that skips a bad scan lets it pass. The command then stops.
    """


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name closest to a misspelt one, or else lists them."""
    by_folded = {option.casefold(): option for option in known}
    if close := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {', '.join(list(by_folded.values())[:30])}."
