"""Labelled scans are cut into bags, and the bags are dealt into batches."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctmil.cohort import Case
from ctmil.tasks import Labels, Tasks


@dataclass(frozen=True)
class LabelledBag:
    """It is a whole scan, or one slice of it. NaN marks what is not to be learned from."""

    case: Case
    start: int
    scan_labels: Labels
    """[output]"""
    slice_labels: Labels
    """[slice, output]"""

    def __len__(self) -> int:
        return len(self.slice_labels)


type Batch = Sequence[LabelledBag]


@dataclass(frozen=True)
class LabelledBags:
    scans: list[LabelledBag]
    slices: list[LabelledBag]

    @property
    def cases(self) -> list[Case]:
        return list(dict.fromkeys(bag.case for bag in [*self.scans, *self.slices]))

    def batches(
        self, scans_per_step: int, slices_per_step: int, rng: np.random.Generator | None = None
    ) -> list[Batch]:
        """Returns one epoch, which is shuffled if there is a generator."""
        batches: list[Batch] = []
        for bags, size in ((self.scans, scans_per_step), (self.slices, slices_per_step)):
            order = rng.permutation(len(bags)) if rng else np.arange(len(bags))
            batches += [
                [bags[i] for i in order[at : at + size]] for at in range(0, len(bags), size)
            ]
        return [batches[i] for i in rng.permutation(len(batches))] if rng else batches


def make_bags(cases: Sequence[Case], tasks: Tasks, whole_scans: bool) -> LabelledBags:
    """Labelled slices are bags of their own, unless the network needs `whole_scans`."""
    bags = LabelledBags([], [])
    for case in cases:
        of_scan, of_slices = tasks.scan_targets(case), tasks.slice_targets(case)
        if not whole_scans:
            unknown = np.full_like(of_scan, np.nan)
            for index in np.flatnonzero(~np.isnan(of_slices).all(axis=1)).tolist():
                bags.slices.append(LabelledBag(case, index, unknown, of_slices[index : index + 1]))
            of_slices = np.full_like(of_slices, np.nan)
        if not (np.isnan(of_scan).all() and np.isnan(of_slices).all()):
            bags.scans.append(LabelledBag(case, 0, of_scan, of_slices))
    return bags
