"""The summary that closes a command."""

from collections.abc import Sequence
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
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

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield from (Segment(f"{line}\n") for line in self.opening)
        if self.rows:
            table = Table(box=box.SIMPLE_HEAD)
            for heading in self.rows[0]:
                table.add_column(Text(heading), overflow="fold")
            for row in self.rows[1:]:
                table.add_row(*map(Text, row))
            yield table
        # Unwrapped, so that a path can be copied.
        yield from (Segment(f"{line}\n") for line in self.lines)

    def __str__(self) -> str:
        console = Console(width=120, color_system=None)
        with console.capture() as capture:
            console.print(self, crop=False)
        return capture.get()


def with_interval(estimate: Estimate, sign: str = "") -> str:
    if estimate.value is None:
        return "undefined"
    if estimate.low is None or estimate.high is None:
        return f"{estimate.value:{sign}.3f}"
    return f"{estimate.value:{sign}.3f} ({estimate.low:.3f} to {estimate.high:.3f})"
