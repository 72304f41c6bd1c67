"""Lists, counts and the order of names, as people expect to read them."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path


def listing(items: Iterable[object], most: int = 20) -> str:
    """With commas between them, and cut short when there are many. A file shows as its name."""
    every = list(items)
    shown = ", ".join(item.name if isinstance(item, Path) else str(item) for item in every[:most])
    return shown if len(every) <= most else f"{shown} and {len(every) - most:,} more"


def quoted(items: Iterable[str], most: int = 20) -> str:
    return listing((repr(item[:80]) for item in items), most)


def counted(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"


def said_once(messages: Mapping[str, str], noun: str, most: int = 8) -> str:
    """Words faults of one kind, by name, as one: the first in full and the others by name."""
    first, *others = messages
    more = f" The same goes for {counted(len(others), f'more {noun}')}: {quoted(others, most)}."
    return messages[first] + (more if others else "")


def on_lines(lines: Iterable[int]) -> str:
    distinct = sorted(set(lines))
    return f"line{'' if len(distinct) == 1 else 's'} {listing(distinct, 8)}"


def natural_order(name: str) -> tuple[str, str]:
    """A sort key under which 2 comes before 10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(40), name.casefold()), name


def markdown_text(text: str) -> str:
    """Escapes what Markdown would take for markup, and joins the lines."""
    return re.sub(r"([\\|<>*`\[\]&])", r"\\\1", re.sub(r"[ \t\r\n]+", " ", text).strip(" "))


def markdown_table(rows: Iterable[Iterable[str]]) -> str:
    """The first row is the header."""
    cells = [list(map(markdown_text, row)) for row in rows]
    cells.insert(1, ["---"] * len(cells[0]))
    return "".join(f"| {' | '.join(row)} |\n" for row in cells)
