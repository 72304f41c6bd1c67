"""An open run gives the viewer its index, its records and the pixels of its scans."""

from functools import cached_property, lru_cache
from pathlib import Path
from threading import Lock

from ctmil.config.settings import Settings
from ctmil.errors import InputError
from ctmil.report.viewer import Layer, Record, describe_case
from ctmil.scans import Scan, summarise
from ctmil.viewer.archive import ARCHIVE, Archive, Entry
from ctmil.viewer.earlier import EarlierRun
from ctmil.viewer.locating import Locator
from ctmil.viewer.results import SliceTable, settings_of

_SCANS_KEPT = 2
_RECORDS_KEPT = 16
_NOT_SCORED = "This scan served only for training, so no model that never saw it has scored it."


class Run:
    def __init__(self, folder: Path, scans: Path | None = None) -> None:
        self.folder, self._slices = folder, SliceTable(folder)
        self._source = (
            Archive(folder) if (folder / ARCHIVE).exists() else EarlierRun(folder, self._slices)
        )
        self.index = self._source.index
        self.locator = Locator(self._root(scans), self.index.reading)
        # Several requests for one scan wait for one reading, and memory holds few scans.
        self._reading = Lock()
        self._scan = lru_cache(_SCANS_KEPT)(lambda n: self.locator.read(self.index.entries[n]))
        self._record = lru_cache(_RECORDS_KEPT)(self._describe)

    def scan(self, number: int) -> Scan:
        with self._reading:
            return self._scan(number)

    def record(self, number: int) -> Record:
        """It is refused, like the scan, if the pixels are not those that the run had."""
        with self._reading:
            return self._record(number)

    @cached_property
    def settings(self) -> Settings:
        return settings_of(self.folder, self.index.reading)

    def slice_cells(self, entry: Entry) -> list[str]:
        return [*map(str, entry.slice_numbers)] or self._slices.cells(entry.name)

    def _describe(self, number: int) -> Record:
        entry, scan = self.index.entries[number], self._scan(number)
        if isinstance(self._source, EarlierRun):
            return self._source.record(entry, scan)
        if entry.probabilities:
            return self._source.record(number)
        layers = [Layer(output) for output in self.index.outputs]
        return describe_case(
            entry.name, summarise(scan), self.index.recipe, layers, {}, _NOT_SCORED
        )

    def _root(self, given: Path | None) -> Path:
        if not self.index.entries:
            raise InputError(
                f"{self.folder}: the run has no scan to show. Embeddings need --with-scans."
            )
        remedy = f"Give the folder of scans: ctmil view {self.folder} SCANS."
        if given is None and self.index.root is None:
            raise InputError(
                f"{self.folder}: the run does not record where its scans are. {remedy}"
            )
        if not (root := given or Path(self.index.root or "")).exists():
            raise InputError(f"{root}: the scans are not there. {remedy}")
        return root.absolute()
