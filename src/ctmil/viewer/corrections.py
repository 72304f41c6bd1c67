"""Every change is kept in a journal, from which the corrected tables are written."""

import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from threading import RLock

from filelock import FileLock
from pydantic import BaseModel
from xxhash import xxh3_64_hexdigest

from ctmil.errors import InputError
from ctmil.runtime.files import write_bytes, write_text
from ctmil.scans.limits import refusing
from ctmil.viewer.annotations import Annotation, Change, clear_class
from ctmil.viewer.run import Run
from ctmil.viewer.tables import CONFIG, LABELS, PATIENTS, SLICES, Tables

FOLDER = "corrections"
_JOURNAL = "changes.json"


class Step(BaseModel):
    time: datetime
    slice_count: int
    change: Change


class Journal(BaseModel):
    steps: dict[str, list[Step]] = {}
    """Each scan's changes are in the order in which they were made."""
    written: dict[str, str] = {}
    """Each file has the hash with which it was last written."""


class Corrections:
    def __init__(self, run: Run) -> None:
        self._run, self.folder = run, run.folder / FOLDER
        self._journal, self._tables = self._read(), Tables(run, self.folder)
        self._laid_out: dict[str, list[Step]] = {}
        self._lock = RLock()

    def steps(self, number: int) -> list[Step]:
        return self._journal.steps.get(self._name(number), [])

    def annotations(self, number: int) -> list[Annotation]:
        """Returns the scan's present labels for each target."""
        return self._replay(number, self.steps(number))

    def counts(self, number: int) -> list[int]:
        """Counts the scan's labels, slice labels and boxes that differ from the run's."""
        if not self.steps(number):
            return [0, 0, 0]
        pairs = zip(self.annotations(number), self._replay(number, []), strict=True)
        return [sum(kind) for kind in zip(*(a.differences(b) for a, b in pairs), strict=True)]

    def make(self, number: int, change: Change) -> None:
        record = self._run.record(number)
        shape = len(record["numbers"]), record["rows"], record["columns"]
        change.check(self._run.index.targets, shape)
        if self._run.index.by_patient and change.kind == "slice":
            raise InputError("This run's labels are the patients'. Draw a box instead.")
        step = Step(time=datetime.now(UTC), slice_count=shape[0], change=change)
        with self._editing() as journal:
            steps = journal.steps.setdefault(self._name(number), [])
            before, after = self._replay(number, steps), self._replay(number, [*steps, step])
            if after != before:
                steps.append(step)
            if (label := after[change.target].label) != before[change.target].label:
                relabel = Change(kind="label", target=change.target, value=label)
                for other in self.sharing_label(number):
                    same = Step(time=step.time, slice_count=0, change=relabel)
                    journal.steps.setdefault(self._name(other), []).append(same)

    def undo(self, number: int) -> None:
        """Takes back the scan's last change, or the last one of all that share its label."""
        names = map(self._name, [number, *self.sharing_label(number)])
        with self._editing() as journal:
            own = [steps for name in names if (steps := journal.steps.get(name))]
            last = max((steps[-1].time for steps in own), default=None)
            for steps in own:
                if steps[-1].time == last:
                    steps.pop()

    @property
    def command(self) -> str | None:
        """It trains on the corrections, if there are any."""
        if not any(self._journal.steps.values()):
            return None
        folder = self.folder.absolute()
        table = folder / (SLICES if SLICES in self._journal.written else LABELS)
        further = ["--table", folder / PATIENTS] if self._run.index.by_patient else []
        parts = [self._run.locator.root, table, *further, "--config", folder / CONFIG]
        return f"ctmil train {shlex.join(map(str, parts))} --out NEW"

    def _name(self, number: int) -> str:
        return self._run.index.entries[number].name

    def _replay(self, number: int, steps: Sequence[Step]) -> list[Annotation]:
        index = self._run.index
        found = [Annotation.of(given) for given in index.entries[number].given]
        for step in steps:
            at = step.change.target
            found[at] = found[at].after(
                step.change, clear_class(index.targets[at]), step.slice_count
            )
        return found

    def sharing_label(self, number: int) -> list[int]:
        """Lists the patient's other scans, if the label is the patient's."""
        if not self._run.index.by_patient:
            return []
        patients = [entry.columns["patient"] for entry in self._run.index.entries]
        return [at for at, one in enumerate(patients) if one == patients[number] and at != number]

    @contextmanager
    def _editing(self) -> Iterator[Journal]:
        """Reads the journal afresh, since a second viewer may have the same run open."""
        try:
            self.folder.mkdir(exist_ok=True)
            with self._lock, FileLock(self.folder / ".ctmil-lock"):
                yield (journal := self._read())
                self._write(journal)
                self._journal = journal
                self._write_tables()
        except OSError as error:
            raise InputError(
                f"{self.folder}: cannot be written ({error.strerror}). Close its tables in other "
                "programs, or copy the run to a folder that can be written. Then try again."
            ) from None

    def _write_tables(self) -> None:
        for number, entry in enumerate(self._run.index.entries):
            if self._laid_out.get(entry.name) != (steps := self.steps(number)):
                self._tables.update(entry, self.annotations(number), self.counts(number))
                self._laid_out[entry.name] = steps
        try:
            for name, text in self._tables.files().items():
                # Without the mark, a spreadsheet reads the names in another code page.
                encoding = "utf-8" if name == CONFIG else "utf-8-sig"
                self._replace(self.folder / name, text and text.encode(encoding, "replace"))
        finally:
            self._write(self._journal)

    def _replace(self, path: Path, content: bytes | str | None) -> None:
        """A file that was edited by hand is set aside, and not overwritten."""
        written = self._journal.written
        if path.exists() and (now := xxh3_64_hexdigest(path.read_bytes())) != written.get(
            path.name
        ):
            path.replace(path.with_stem(f"{path.stem}-edited-{now[:8]}"))
        if isinstance(content, bytes):
            write_bytes(path, content)
            written[path.name] = xxh3_64_hexdigest(content)
        else:
            path.unlink(missing_ok=True)
            written.pop(path.name, None)

    def _read(self) -> Journal:
        if not (path := self.folder / _JOURNAL).exists():
            return Journal()
        with refusing(path, "it is damaged"):
            return Journal.model_validate_json(path.read_bytes())

    def _write(self, journal: Journal) -> None:
        write_text(self.folder / _JOURNAL, journal.model_dump_json())
