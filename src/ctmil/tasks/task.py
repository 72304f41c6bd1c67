"""This module holds the interface of a task, and the tasks of one model side by side."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.cohort import Case
from ctmil.config.inputs import Target
from ctmil.evaluation.results import Performance
from ctmil.tasks.calibration import Calibration, Sample

type Labels = NDArray[np.float32]
"""The last axis is the output. A label is 1, 0, or NaN for unknown."""
type Mask = NDArray[np.bool_]
type Loss = Callable[[Tensor, Tensor], Tensor]
"""A loss takes logits and labels, both [row, output]."""

type Pool = Callable[[Tensor], Tensor]
"""A pooling turns [slice, output] into [output]."""

TOP_SLICES = 3


def mean_of_highest(logits: Tensor) -> Tensor:
    return logits.topk(torch.sym_min(TOP_SLICES, logits.shape[0]), dim=0).values.mean(dim=0)


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """A task stands for one target. The arrays that it takes and gives hold its own outputs."""

    target: Target
    span: slice
    """Its outputs lie here among those of the model."""
    slice_labelled: bool
    """Some of the training patients have slice labels for it."""

    @abstractmethod
    def is_background(self, labels: Labels) -> Mask:
        """Tells which rows are known to show no finding."""

    @property
    @abstractmethod
    def has_background(self) -> bool:
        """Some class means that there is no finding. Three types of tumour have none."""

    @abstractmethod
    def loss(self, training_labels: Tensor, balanced: bool) -> Loss:
        """Returns the loss summed over the rows. Rows without a label add nothing."""

    @abstractmethod
    def log_odds(self, logits: Tensor) -> Tensor:
        """Turns logits [slice, output] into scores that can be compared between slices."""

    @abstractmethod
    def suspicion(self, logits: Tensor, label: Labels) -> Tensor:
        """Scores each slice by how much it shows its scan's finding, or any in a clear scan."""

    @abstractmethod
    def calibrate_scans(
        self, logits: NDArray[np.float32], validation: Sample, training: Sample
    ) -> Calibration:
        """Fits probabilities to the validation rows, and thresholds to the training rows."""

    @abstractmethod
    def calibrate_slices(
        self, logits: NDArray[np.float32], validation: Sample, training: Sample
    ) -> Calibration:
        """Does the same for rows that are slices."""

    @abstractmethod
    def measure(self, rows: pd.DataFrame) -> dict[str, Performance]:
        """Returns figures by name, from the labelled rows of `scans.csv` or of `slices.csv`."""

    def pool_slices(self, logits: Tensor, pool: Pool = mean_of_highest) -> Tensor:
        """Returns a scan's logits, from those of its slices."""
        return pool(self.log_odds(logits))

    def known_slices(self, case: Case) -> Labels:
        """Returns the table's slice labels. A scan without a finding has none in any slice."""
        label = case.labels[self.span]
        alone = case.summary.shape[0] == 1 and case.slice_labels is None
        if alone or self.is_background(label):
            return np.tile(label, (case.summary.shape[0], 1))
        if case.slice_labels is None:
            return np.full((case.summary.shape[0], len(label)), np.nan, np.float32)
        return case.slice_labels[:, self.span]

    def slice_targets(self, case: Case) -> Labels:
        """Returns what each slice teaches. Without slice labels in training, that is nothing."""
        known = self.known_slices(case)
        return known if self.slice_labelled else np.full_like(known, np.nan)

    def scan_target(self, case: Case) -> Labels:
        """Returns what the scan's label teaches. It adds nothing to slices that imply it."""
        label, slices = case.labels[self.span], self.slice_targets(case)
        unexplained = (label == 1) & ~(slices == 1).any(axis=0)
        implied = not np.isnan(slices).all() and not unexplained.any()
        return np.full_like(label, np.nan) if implied else label

    def scan_sample(self, cases: Sequence[Case]) -> Sample:
        return Sample(np.stack([case.labels[self.span] for case in cases]), np.ones(len(cases)))

    def slice_sample(self, cases: Sequence[Case]) -> Sample:
        """Annotated scans stand for all the scans with their label.

        The slices of every clear scan are known, but perhaps those of only a few others. Counted
        plainly, the finding would seem far rarer than it is.
        """
        targets = [self.slice_targets(case) for case in cases]
        lengths = np.array([len(rows) for rows in targets])
        annotated = np.array([not np.isnan(rows).all() for rows in targets])
        labels = np.nan_to_num(self.scan_sample(cases).labels, nan=-1)
        stratum = np.unique(labels, axis=0, return_inverse=True)[1].ravel()
        known = np.bincount(stratum, lengths * annotated)
        weights = np.bincount(stratum, lengths) / np.maximum(known, 1)
        return Sample(np.concatenate(targets), np.repeat(weights[stratum], lengths))


class Tasks:
    """The tasks of one model lie side by side. These arrays hold the outputs of them all."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = tuple(tasks)
        self.slice_labelled = tuple(t.slice_labelled for t in self for _ in t.target.outputs)
        """It has one value for each output."""

    def __iter__(self) -> Iterator[Task]:
        return iter(self._tasks)

    def slice_targets(self, case: Case) -> Labels:
        return np.hstack([task.slice_targets(case) for task in self])

    def scan_targets(self, case: Case) -> Labels:
        return np.hstack([task.scan_target(case) for task in self])

    def clear_slices(self, case: Case) -> Mask:
        """Tells which slices are known to show none of the findings."""
        clear = [t.is_background(t.known_slices(case)) for t in self if t.has_background]
        return np.asarray(np.all(clear, axis=0) if clear else np.zeros(case.summary.shape[0], bool))

    def log_odds(self, logits: Tensor) -> Tensor:
        return torch.cat([task.log_odds(logits[:, task.span]) for task in self], dim=1)

    def pool_slices(self, logits: Tensor, pool: Pool = mean_of_highest) -> Tensor:
        return torch.cat([task.pool_slices(logits[:, task.span], pool) for task in self])

    def loss(self, training_labels: Tensor, balanced: bool) -> Loss:
        """Returns the loss averaged over the labelled rows and the tasks."""
        losses = [(t.span, t.loss(training_labels[:, t.span], balanced)) for t in self]

        def mean(logits: Tensor, labels: Tensor) -> Tensor:
            first, *rest = (loss(logits[:, span], labels[:, span]) for span, loss in losses)
            rows = (~labels.isnan()).any(dim=1).sum().clamp(min=1)
            return sum(rest, first) / (rows * len(losses))

        return mean
