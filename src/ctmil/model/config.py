"""These classes are the format of `model.json`, which holds all of a model but its weights.

A change to them needs a new `FORMAT`, and a step in `migration.py`.
"""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import JsonValue
from torch import Tensor

from ctmil.cohort import output_spans
from ctmil.config.inputs import Section, Target
from ctmil.config.threshold import BALANCED, Threshold
from ctmil.errors import InputError
from ctmil.evaluation.clinical import ClinicalModel
from ctmil.networks.hub import Blueprint
from ctmil.preprocessing.crop import Grid
from ctmil.preprocessing.prepare import Recipe
from ctmil.scans.embeddings import describe_shape
from ctmil.tasks import Calibration, Labels, Tasks, task_for
from ctmil.training.member import Logits, smooth

FORMAT = 3
_MOST_SCORES = 1000


class TrunkConfig(Section):
    """The fields mean what the `trunk` settings of those names do."""

    name: str
    stages: int
    fine_map: bool
    patch_size: int | None
    normalise: bool


class Blend(Section):
    """This is added to a logit before calibration. Each weight is given by output."""

    overview: tuple[float, ...]
    neighbours: tuple[float, ...] = (0.0,)
    """Each of the two slices beside a slice has this weight."""

    def scan_logits(self, logits: Logits) -> Tensor:
        return logits.scan_logits + self._overview(logits)

    def slice_logits(self, logits: Logits) -> Tensor:
        return smooth(logits.slice_logits, self.neighbours) + self._overview(logits)

    def _overview(self, logits: Logits) -> Tensor:
        return logits.overview * logits.overview.new_tensor(self.overview)


class ValidationScores(Section):
    """One output had these probabilities in inner validation, so any rule can be applied later."""

    prevalence: float
    positives: tuple[float, ...]
    negatives: tuple[float, ...]

    @classmethod
    def of(cls, probabilities: NDArray[np.float64], labels: Labels, prevalence: float) -> Self:
        """It keeps them sorted and without names, and thins them evenly in a large cohort."""
        positives, negatives = (
            tuple(own[np.linspace(0, len(own) - 1, min(len(own), _MOST_SCORES)).astype(int)])
            for label in (1, 0)
            for own in [np.sort(probabilities[labels == label])]
        )
        return cls(prevalence=prevalence, positives=positives, negatives=negatives)


class Adaptation(Section):
    """`ctmil adapt` made the model from another."""

    source_checksum: str | None
    scans: int
    patients: int
    heads: bool
    """The networks after the trunk were trained further, and not only calibrated."""


class FoldConfig(Section):
    """These members never saw one outer fold. Their mean logit is calibrated."""

    number: int
    encoders: tuple[int, ...]
    """Each member uses this one of the saved encoders."""
    slice_labelled: tuple[bool, ...]
    """For each output, it says whether the members learned from slice labels."""
    scans: Calibration
    slices: Calibration
    scan_blend: Blend
    slice_blend: Blend
    validation: tuple[ValidationScores, ...] = ()
    """There is one for each output, except in a model of an earlier format."""

    def with_threshold(self, rule: Threshold) -> Self:
        thresholds = tuple(
            rule.choose(v.positives, v.negatives, v.prevalence) for v in self.validation
        )
        if rule.kind == "fixed":
            thresholds = (rule.value,) * len(self.scans.thresholds)
        if not thresholds:
            raise InputError(
                "This model was saved by an earlier release, without its validation scores. Give "
                "--threshold a probability, or train again."
            )
        changes = {"thresholds": thresholds, "by_likeliest": rule.kind == "balanced"}
        return self.model_copy(update={"scans": self.scans.model_copy(update=changes)})


class ModelConfig(Section):
    format: Literal[3] = 3
    preset: str
    series: str | None
    """Training asked for this DICOM series. A UID is not recorded."""
    preprocessing: Recipe
    trunk: TrunkConfig
    method: str
    """It is the method's name, as in `network.pooling`."""
    architecture: dict[str, JsonValue]
    """The method builds its network from these values."""
    smooth_slices: bool
    grid: Grid
    label_columns: tuple[Target, ...]
    task: Literal["separate", "any", "first", "first-alone"]
    targets: tuple[Target, ...]
    backgrounds: tuple[int | None, ...]
    """For each target of three or more classes, this class means that there is no finding."""
    seen_scans: tuple[str, ...]
    """These are hashes of the inputs of every scan used in training or pre-training."""
    usual: dict[str, tuple[float, float]]
    """The training scans had this range of spacing, size and brightness."""
    anatomies: tuple[str, ...]
    embedding_shape: tuple[int, int, int] | None = None
    """If the model takes embeddings, a slice has these rows, columns and features."""
    by_patient: bool = False
    """It learned from all the scans of a patient as one bag."""
    threshold: str | None = None
    """This rule chose the scans' thresholds. Earlier formats did not record theirs."""
    folds: tuple[FoldConfig, ...] = ()
    ensemble: Literal["all", "one-a-fold"] = "all"
    """These members score new scans. The others serve the held-out patients of their folds."""
    clinical: ClinicalModel | None = None
    adaptations: tuple[Adaptation, ...] = ()
    trunk_blueprint: Blueprint | None = None
    trunk_response: tuple[float, ...] = ()
    """It identifies a trunk that is the user's module: see `OwnTrunk.response`."""
    weights_checksum: str | None = None
    """It ties this file to its weights."""

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(output for target in self.targets for output in target.outputs)

    @property
    def slice_labelled(self) -> tuple[bool, ...]:
        """For each output, it says whether any fold learned from slice labels."""
        return tuple(map(any, zip(*(fold.slice_labelled for fold in self.folds), strict=True)))

    def with_threshold(self, rule: str = BALANCED) -> Self:
        folds = tuple(fold.with_threshold(Threshold.parse(rule)) for fold in self.folds)
        return self.model_copy(update={"folds": folds, "threshold": rule})

    def tasks(self, slice_labelled: Sequence[bool]) -> Tasks:
        spans = zip(output_spans(self.targets), self.backgrounds, strict=True)
        return Tasks(
            task_for(target, span, slice_labelled[span.start], background)
            for (target, span), background in spans
        )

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
    def slice_shares(self) -> list[list[float]]:
        """[fold, output] are the shares in a slice's probability. Only slice labels earn one."""
        labelled = np.array([fold.slice_labelled for fold in self.folds], float)
        return list((labelled / np.maximum(labelled.sum(axis=0), 1)).tolist())

    @property
    def scan_rule(self) -> Calibration:
        """It decides for the ensemble, whose thresholds are the means of the folds'."""
        return _joint([fold.scans for fold in self.folds], 1 / len(self.folds))

    @property
    def slice_rule(self) -> Calibration:
        return _joint([fold.slices for fold in self.folds], self.slice_shares)


def _joint(folds: Sequence[Calibration], shares: float | list[list[float]]) -> Calibration:
    thresholds = (np.array([fold.thresholds for fold in folds]) * shares).sum(axis=0)
    exclusive = [span for span in folds[0].exclusive if all(span in f.exclusive for f in folds)]
    joint = {"thresholds": tuple(thresholds.tolist()), "exclusive": tuple(exclusive)}
    return folds[0].model_copy(update=joint)
