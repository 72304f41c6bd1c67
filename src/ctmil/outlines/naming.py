"""Which scan and which finding the name of a file, a folder or a cell stands for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ctmil.cohort import Case, match_names, place_slices
from ctmil.cohort.names import is_uid
from ctmil.cohort.slices import no_such_slice
from ctmil.cohort.table import column_key
from ctmil.config.inputs import SliceNumbers, Target
from ctmil.errors import InputError
from ctmil.wording import counted, quoted


class Naming:
    """Looks names up in one cohort."""

    def __init__(
        self, cases: Sequence[Case], targets: Sequence[Target], numbers: SliceNumbers | None
    ) -> None:
        self._cases, self._numbers = cases, numbers
        meanings = defaultdict(set)
        for target in targets:
            own = [target.column] if len(target.outputs) == 1 else target.classes
            for output, word in zip(target.outputs, own, strict=True):
                meanings[column_key(output)].add(output)
                meanings[column_key(word)].add(output)
        self.outputs = [output for target in targets for output in target.outputs]
        self._by_word = {word: found.pop() for word, found in meanings.items() if len(found) == 1}

    def output(self, word: str) -> str | None:
        """Returns the output that a target's name or a class's name stands for."""
        return self._by_word.get(column_key(word))

    def scans(self, names: Iterable[str]) -> dict[str, Case]:
        """Returns the case for each name that fits exactly one."""
        fits = match_names(dict.fromkeys(names), [case.source for case in self._cases])
        return {name: self._cases[fit[0]] for name, fit in fits.items() if len(fit) == 1}

    @cached_property
    def slices_by_uid(self) -> dict[str, tuple[Case, int]]:
        return {
            uid: (case, index)
            for case in self._cases
            for index, uid in enumerate(case.summary.sop_instance_uids or ())
        }

    def slice_indices(self, named: Sequence[tuple[Case, str, str]], source: Path) -> list[int]:
        """Finds each (case, slice name, place in the source), or refuses the first that fails."""
        cells: Mapping[str, list[str]] = defaultdict(list)
        for case, cell, _ in named:
            cells[case.name].append(cell)
        summaries = {case.name: case.summary for case, _, _ in named}
        # Outlines skip slices, so the lack of a slice 0 says nothing of how they count.
        dicom = any(summary.sop_instance_uids for summary in summaries.values())
        places = place_slices(
            cells, summaries, self._numbers or (None if dicom else "file"), source
        )
        for case, cell, where in named:
            if cell not in places[case.name]:
                reason = no_such_slice(case.name, [cell], case.summary, self._numbers)
                raise InputError(f"{where}: {reason}")
        return [places[case.name][cell] for case, cell, _ in named]

    def remark_on_strays(self, source: Path, strays: Iterable[str], matched: bool) -> list[str]:
        """Words what fitted no scan, and refuses a source in which nothing did."""
        shown = ["(a UID)" if is_uid(name) else name for name in dict.fromkeys(strays)]
        if not matched:
            raise InputError(
                f"{source}: no outline names one of the scans (found: {quoted(shown, 3)}). "
                f"The scans are named like {quoted((case.name for case in self._cases), 3)}."
            )
        if not shown:
            return []
        return [
            f"{source.name}: no single scan fits {counted(len(shown), 'name')} "
            f"({quoted(shown, 5)}). Those outlines are left out."
        ]
