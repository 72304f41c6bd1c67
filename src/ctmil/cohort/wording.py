"""Lists and counts in messages."""

from collections.abc import Iterable


def listing(items: Iterable[object], most: int = 20) -> str:
    """The items with commas between them, cut short when there are many."""
    every = list(items)
    shown = ", ".join(str(item) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def quoted(items: Iterable[str], most: int = 20) -> str:
    return listing((repr(item[:80]) for item in items), most)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def on_lines(lines: Iterable[int]) -> str:
    distinct = sorted(set(lines))
    return f"line{'' if len(distinct) == 1 else 's'} {listing(distinct, 8)}"
