"""A target is classified as yes or no, or as one of three or more classes."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ctmil.config.inputs import Target
from ctmil.evaluation.performance import measure_classes, measure_output
from ctmil.evaluation.results import Performance
from ctmil.tasks.calibration import Calibration, Sample
from ctmil.tasks.platt import fit_platt, fit_softmax
from ctmil.tasks.task import Labels, Loss, Mask, Pool, Task, mean_of_highest


def task_for(target: Target, span: slice, slice_labelled: bool, background: int | None) -> Task:
    """`background` is the class that means no finding, if there are three or more."""
    if len(target.classes) == 2:
        return Binary(target, span, slice_labelled)
    return Multiclass(target, span, slice_labelled, background)


class Classification(Task):
    """The loss is −(N/n_y) log p_y, with N and n_y counted on the training rows.

    Dividing by a batch's own weights instead would cancel them when the batch is one bag.
    """

    @abstractmethod
    def _one_hot(self, labels: Tensor) -> Tensor: ...

    @abstractmethod
    def _class_logits(self, logits: Tensor) -> Tensor: ...

    def loss(self, training_labels: Tensor, balanced: bool) -> Loss:
        counts = self._one_hot(training_labels).sum(dim=0)
        weights = counts.sum() / counts.clamp(min=1) if balanced else torch.ones_like(counts)

        def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
            logs = self._class_logits(logits).log_softmax(dim=1)
            return -(weights * self._one_hot(labels) * logs).sum()

        return cross_entropy

    def measure(self, rows: pd.DataFrame) -> dict[str, Performance]:
        return {
            name: found for name in self.target.outputs if (found := measure_output(rows, name))
        }


class Binary(Classification):
    """It has one output, which is the logit of the finding."""

    has_background = True

    def is_background(self, labels: Labels) -> Mask:
        return np.asarray(labels[..., 0] == 0)

    def log_odds(self, logits: Tensor) -> Tensor:
        return logits

    def suspicion(self, logits: Tensor, label: Labels) -> Tensor:
        return logits[:, 0]

    def calibrate_scans(
        self, logits: NDArray[np.float32], validation: Sample, training: Sample
    ) -> Calibration:
        return _one_against_rest(logits, validation, training)

    calibrate_slices = calibrate_scans

    def _one_hot(self, labels: Tensor) -> Tensor:
        return torch.cat([1 - labels, labels], dim=1).nan_to_num()

    def _class_logits(self, logits: Tensor) -> Tensor:
        return functional.pad(logits, (1, 0))


@dataclass(frozen=True, eq=False)
class Multiclass(Classification):
    """It has one output for each class, and they share a softmax."""

    background: int | None

    @property
    def has_background(self) -> bool:
        return self.background is not None

    def is_background(self, labels: Labels) -> Mask:
        if self.background is None:
            return np.zeros(labels.shape[:-1], bool)
        return np.asarray(labels[..., self.background] == 1)

    def log_odds(self, logits: Tensor) -> Tensor:
        """Each finding is set against the background, and the background against them all."""
        if self.background is None:
            return logits
        return self._with_background(logits - logits[:, self.background, None])

    def pool_slices(self, logits: Tensor, pool: Pool = mean_of_highest) -> Tensor:
        """Every scan has some normal slices, so a scan is normal only if it shows no finding."""
        pooled = super().pool_slices(logits, pool)
        return pooled if self.background is None else self._with_background(pooled)

    def suspicion(self, logits: Tensor, label: Labels) -> Tensor:
        own = self.log_odds(logits)[:, int(label.argmax())]
        return -own if self.is_background(label) else own

    def calibrate_scans(
        self, logits: NDArray[np.float32], validation: Sample, training: Sample
    ) -> Calibration:
        """Where slices are labelled, a scan can hold several classes, and each is judged alone."""
        fit = _one_against_rest if self.slice_labelled else self.calibrate_slices
        return fit(logits, validation, training)

    def calibrate_slices(
        self, logits: NDArray[np.float32], validation: Sample, training: Sample
    ) -> Calibration:
        shares = training.prevalence
        slope, intercepts = fit_softmax(logits, validation.labels, validation.weights, shares)
        return Calibration(
            slopes=(slope,) * len(shares),
            intercepts=intercepts,
            thresholds=tuple(shares),
            exclusive=((0, len(shares)),),
        )

    def measure(self, rows: pd.DataFrame) -> dict[str, Performance]:
        together = measure_classes(rows, self.target.outputs)
        return ({self.target.name: together} if together else {}) | super().measure(rows)

    def _with_background(self, log_odds: Tensor) -> Tensor:
        at = self.background or 0
        before, after = log_odds[..., :at], log_odds[..., at + 1 :]
        rest = torch.cat([before, after], dim=-1).logsumexp(dim=-1, keepdim=True)
        return torch.cat([before, -rest, after], dim=-1)

    def _one_hot(self, labels: Tensor) -> Tensor:
        return labels.nan_to_num()

    def _class_logits(self, logits: Tensor) -> Tensor:
        return logits


def _one_against_rest(
    logits: NDArray[np.float32], validation: Sample, training: Sample
) -> Calibration:
    """For calibrated probabilities, the prevalence is the threshold of best balanced accuracy."""
    shares = training.prevalence
    slopes, intercepts = zip(
        *(
            fit_platt(scores, labels, validation.weights, share)
            for scores, labels, share in zip(logits.T, validation.labels.T, shares, strict=True)
        ),
        strict=True,
    )
    return Calibration(slopes=slopes, intercepts=intercepts, thresholds=tuple(shares))
