"""All of a saved model but its weights: the content of `model.json`."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ctmil.config.inputs import Section, Target
from ctmil.config.settings import Network, Task, Trunk
from ctmil.errors import InputError
from ctmil.model.member import Opinion
from ctmil.preprocessing.placement import Grid
from ctmil.preprocessing.prepare import Recipe
from ctmil.scans.embeddings import describe_shape

FORMAT = 2
"""Format 1 lacks fields that have defaults, and its overview is widened as it is loaded."""


class Calibration(Section):
    """probability = σ(slope · logit + intercept), with one of each per output."""

    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]
    thresholds: tuple[float, ...]
    exclusive: tuple[tuple[int, int], ...] = ()
    """Ranges of outputs that share a softmax, in which the likeliest class is the decision."""

    def probabilities(self, logits: Tensor | NDArray[np.float32]) -> Tensor:
        """[..., output]"""
        # Confident scans would tie in float32, but that is all that many ONNX runtimes have.
        dtype = torch.float32 if torch.compiler.is_exporting() else torch.float64
        logits = torch.as_tensor(logits).to(dtype)
        scaled = logits * logits.new_tensor(self.slopes) + logits.new_tensor(self.intercepts)
        columns = list(scaled.sigmoid().unbind(-1))
        for start, stop in self.exclusive:
            columns[start:stop] = scaled[..., start:stop].softmax(dim=-1).unbind(-1)
        return torch.stack(columns, dim=-1)

    def threshold(self, output: int) -> float | None:
        shared = any(start <= output < stop for start, stop in self.exclusive)
        return None if shared else self.thresholds[output]

    def decide(self, probabilities: NDArray[np.float64]) -> NDArray[np.bool_]:
        decisions = probabilities >= np.array(self.thresholds)
        for start, stop in self.exclusive:
            likeliest = probabilities[..., start:stop].argmax(axis=-1)
            decisions[..., start:stop] = likeliest[..., None] == np.arange(stop - start)
        return decisions


class Blend(Section):
    """What is added to a logit before calibration. Each weight is given by output."""

    overview: tuple[float, ...]
    neighbours: tuple[float, ...] = (0.0,)
    """Of each of the two slices beside it."""

    def scan_logits(self, opinion: Opinion) -> Tensor:
        return opinion.scan_logits + self._overview(opinion)

    def slice_logits(self, opinion: Opinion) -> Tensor:
        return smooth(opinion.slice_logits, self.neighbours) + self._overview(opinion)

    def _overview(self, opinion: Opinion) -> Tensor:
        return opinion.overview * opinion.overview.new_tensor(self.overview)


class Fold(Section):
    """The networks that never saw one outer fold. Their mean logit is calibrated."""

    number: int
    encoders: tuple[int, ...]
    """For each member, which of the saved encoders it uses."""
    scans: Calibration
    slices: Calibration
    scan_blend: Blend
    slice_blend: Blend

    def scan_probabilities(self, opinion: Opinion) -> Tensor:
        return self.scans.probabilities(self.scan_blend.scan_logits(opinion))

    def slice_probabilities(self, opinion: Opinion) -> Tensor:
        return self.slices.probabilities(self.slice_blend.slice_logits(opinion))


def smooth(logits: Tensor, weights: float | Sequence[float]) -> Tensor:
    """Along the slices of [slice, output]. The first and last slices stand in for their gaps."""
    padded = torch.cat([logits[:1], logits, logits[-1:]])
    return logits + (padded[:-2] + padded[2:] - 2 * logits) * logits.new_tensor(weights)


class Description(Section):
    format: Literal[1, 2] = 2
    preset: str
    series: str | None
    """The DICOM series that training asked for, unless that was by UID."""
    preprocessing: Recipe
    trunk: Trunk
    network: Network
    grid: Grid
    label_columns: tuple[Target, ...]
    task: Task
    targets: tuple[Target, ...]
    slice_labelled: tuple[bool, ...]
    """For each output, whether it learned from slice labels."""
    seen_scans: tuple[str, ...]
    """Hashes of the pixels or embeddings of every scan used in training or pre-training."""
    usual: dict[str, tuple[float, float]]
    """The range of spacing, size and brightness among the training scans."""
    anatomies: tuple[str, ...]
    folds: tuple[Fold, ...]
    embedding_shape: tuple[int, int, int] | None = None
    """Rows, columns and features of a slice, if the model takes embeddings and not scans."""
    trunk_response: tuple[float, ...] = ()
    """Of the first encoder, if its trunk is the user's module: see `OwnTrunk.response`."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(output for target in self.targets for output in target.outputs)

    def check_input(self, name: object, embedding_shape: tuple[int, int, int] | None) -> None:
        """A scan has no `embedding_shape`."""
        if embedding_shape != self.embedding_shape:
            taken, given = (
                f"embeddings of {describe_shape(shape)}" if shape else "scans"
                for shape in (self.embedding_shape, embedding_shape)
            )
            raise InputError(
                f"{name}: the model takes {taken}, not {given}. Give it what it was trained on."
            )

    @property
    def scan_rule(self) -> Calibration:
        """For its `decide`: the ensemble's thresholds are the means of the folds'."""
        return _joint([fold.scans for fold in self.folds])

    @property
    def slice_rule(self) -> Calibration:
        return _joint([fold.slices for fold in self.folds])


def _joint(calibrations: Sequence[Calibration]) -> Calibration:
    thresholds = np.mean([calibration.thresholds for calibration in calibrations], axis=0)
    return calibrations[0].model_copy(update={"thresholds": tuple(thresholds.tolist())})
