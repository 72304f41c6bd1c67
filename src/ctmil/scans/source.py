"""A scan on disk."""

from dataclasses import dataclass, field
from pathlib import Path

from ctmil.config.inputs import Reading
from ctmil.scans.scan import Scan


@dataclass(frozen=True)
class ScanSource:
    """The files of one scan, not yet read."""

    name: str
    path: Path
    files: tuple[Path, ...] = field(repr=False)
    aliases: tuple[str, ...] = field(default=(), repr=False)
    """Other names that a table may use. They can be header identifiers: never print them."""

    def read(self, reading: Reading = Reading()) -> Scan:  # noqa: B008
        raise NotImplementedError


def find_scans(path: Path | str) -> list[ScanSource]:
    raise NotImplementedError


def read_scan(
    path: Path | str,
    *,
    series: str | int | None = None,
    offset: float | None = None,
    prewindowed: bool = False,
) -> Scan:
    raise NotImplementedError
