"""The summary that closes a command."""

import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderResult
from rich.segment import Segment, Segments
from rich.table import Table
from rich.text import Text

from ctmil.evaluation import Estimate


@dataclass(frozen=True)
class Summary:
    """A table whose first row is its header, and lines below it."""

    rows: Sequence[Sequence[str]]
    lines: Sequence[str] = ()
    opening: Sequence[str] = ()
    """The lines above the table."""
    more_tables: Sequence[Sequence[Sequence[str]]] = ()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        on_screen = console.is_terminal or "COLUMNS" in os.environ
        yield from self._parts(options.max_width if on_screen else None)

    def _parts(self, width: int | None) -> Iterator[Segments | Table]:
        yield Segments(_printed(self.opening, width))
        for rows in filter(None, [self.rows, *self.more_tables]):
            table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
            for heading in rows[0]:
                table.add_column(Text(heading), overflow="fold")
            for row in rows[1:]:
                table.add_row(*map(Text, row))
            yield table
        yield Segments(_printed(self.lines, width))

    def __str__(self) -> str:
        console = Console(width=120, color_system=None)
        with console.capture() as capture:
            console.print(Group(*self._parts(None)), crop=False)
        return capture.get()


def _printed(lines: Sequence[str], width: int | None) -> Iterator[Segment]:
    """Sentences break between words on a screen. A path stays whole, so that it can be copied."""
    for line in "\n".join(lines).splitlines():
        parts = [line]
        if width and line.endswith((".", "?")):
            parts = textwrap.wrap(
                line, width, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False
            )
        yield from (Segment(f"{part}\n") for part in parts)


def with_interval(estimate: Estimate, sign: str = "") -> str:
    if estimate.value is None:
        return "undefined"
    if estimate.low is None or estimate.high is None:
        return f"{estimate.value:{sign}.3f}"
    return f"{estimate.value:{sign}.3f} ({estimate.low:.3f} to {estimate.high:.3f})"
