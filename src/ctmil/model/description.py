"""All of a saved model but its weights: the content of `model.json`."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit, softmax

from ctmil.config.inputs import Section, Target
from ctmil.config.settings import Network, Task, Trunk
from ctmil.model.member import Opinion
from ctmil.preprocessing.placement import Grid
from ctmil.preprocessing.prepare import Recipe

FORMAT = 1


class Calibration(Section):
    """probability = σ(slope · logit + intercept), with one of each per output."""

    slopes: tuple[float, ...]
    intercepts: tuple[float, ...]
    thresholds: tuple[float, ...]
    exclusive: tuple[tuple[int, int], ...] = ()
    """Ranges of outputs that share a softmax, in which the likeliest class is the decision."""

    def probabilities(self, logits: NDArray[np.float32]) -> NDArray[np.float64]:
        """[..., output]"""
        scaled = logits * np.array(self.slopes) + np.array(self.intercepts)
        probabilities: NDArray[np.float64] = expit(scaled)
        for start, stop in self.exclusive:
            probabilities[..., start:stop] = softmax(scaled[..., start:stop], axis=-1)
        return probabilities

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

    def scan_logits(self, opinion: Opinion) -> NDArray[np.float32]:
        return opinion.scan_logits + self._overview(opinion)

    def slice_logits(self, opinion: Opinion) -> NDArray[np.float32]:
        return smooth(opinion.slice_logits, self.neighbours) + self._overview(opinion)

    def _overview(self, opinion: Opinion) -> NDArray[np.float32]:
        return np.asarray(opinion.overview * self.overview, np.float32)


class Fold(Section):
    """The networks that never saw one outer fold. Their mean logit is calibrated."""

    number: int
    encoders: tuple[int, ...]
    """For each member, which of the saved encoders it uses."""
    scans: Calibration
    slices: Calibration
    scan_blend: Blend
    slice_blend: Blend

    def scan_probabilities(self, opinion: Opinion) -> NDArray[np.float64]:
        return self.scans.probabilities(self.scan_blend.scan_logits(opinion))

    def slice_probabilities(self, opinion: Opinion) -> NDArray[np.float64]:
        return self.slices.probabilities(self.slice_blend.slice_logits(opinion))


def smooth(logits: NDArray[np.float32], weights: ArrayLike) -> NDArray[np.float32]:
    """Along the slices of [slice, output]. The first and last slices stand in for their gaps."""
    padded = np.pad(logits, ((1, 1), (0, 0)), mode="edge")
    return np.asarray(logits + (padded[:-2] + padded[2:] - 2 * logits) * weights, np.float32)


class Description(Section):
    format: Literal[1] = 1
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
    """Hashes of the pixels of every scan used in training or pre-training."""
    usual: dict[str, tuple[float, float]]
    """The range of spacing, size and brightness among the training scans."""
    anatomies: tuple[str, ...]
    folds: tuple[Fold, ...]

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(output for target in self.targets for output in target.outputs)
