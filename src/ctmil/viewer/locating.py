"""A run's scans are found again, wherever their folder now is."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from ctmil.cohort import match_names
from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.runtime.files import fingerprint
from ctmil.scans import Scan, ScanSource, content_hash, names, search_scans
from ctmil.scans.volumes import files_of
from ctmil.viewer.archive import Entry


def route_to(source: ScanSource) -> tuple[str, ...] | None:
    """Gives a hash for each step from the root, since exports name folders by patient and UID."""
    if source.root is None or not source.path.is_relative_to(source.root):
        return None
    return tuple(map(_key, source.path.relative_to(source.root).parts))


def _key(name: str) -> str:
    return fingerprint(name)[:12]


class Locator:
    """It reads scans from under one folder, and from nowhere else."""

    def __init__(self, root: Path, reading: Reading) -> None:
        self.root, self._reading = root, reading

    def read(self, entry: Entry) -> Scan:
        """Returns the scan with the pixels that the run had, or says why it cannot."""
        fault = InputError(
            f"{self.root}: holds no scan called {entry.name!r}. Give the run's folder of scans: "
            "ctmil view RUN SCANS."
        )
        for source in self._sources(entry):
            try:
                scan = source.read(self._reading)
            except InputError as error:
                fault = error
                continue
            if entry.content_hash in (None, content_hash(scan)):
                return scan
            fault = changed(entry.name)
        raise fault

    def _sources(self, entry: Entry) -> Iterator[ScanSource]:
        """The route spares a search, which reads headers of every scan in the folder."""
        if entry.route is not None and (path := self._follow(entry.route)):
            files = names.files_under(path) if path.is_dir() else files_of(path)
            yield ScanSource(entry.name, path, tuple(files))
        if len(fits := match_names([entry.name], self._found)[entry.name]) == 1:
            yield self._found[fits[0]]

    def _follow(self, route: Sequence[str]) -> Path | None:
        path: Path | None = self.root
        for key in route:
            children = path.iterdir() if path and path.is_dir() else ()
            path = next((child for child in children if _key(child.name) == key), None)
        return path

    @cached_property
    def _found(self) -> list[ScanSource]:
        return search_scans(self.root, self._reading.series).sources


def changed(name: str) -> InputError:
    return InputError(
        f"{name}: these are not the pixels that the run scored, so its map would not fit them. "
        "Give the original scans, or score the new ones with ctmil predict."
    )
