"""These types hold a run's figures. Their fields are the keys of `metrics.json`.

A field that was added after release 0.2.1 has a default, so that earlier files still load.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from pydantic import ConfigDict, TypeAdapter, model_serializer, with_config

from ctmil.cohort.cases import Exclusion
from ctmil.evaluation.froc import Froc
from ctmil.evaluation.intervals import Difference, Estimate

type Estimates = dict[str, Estimate]
type Differences = dict[str, Difference]
type History = Sequence[Mapping[str, float | None]]
"""A network's history holds its losses by name for each epoch."""


class _Sparse:
    """A part that does not apply to the run is None, and is left out of the file."""

    @model_serializer(mode="wrap")
    def _without_none(self, serialise: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in serialise(self).items() if value is not None}


@dataclass(frozen=True)
class Performance:
    """This is how well one target is predicted at one level, by scan or by slice."""

    count: int
    pooled: Estimates
    folds: dict[int, Estimates]
    fold_counts: dict[int, int]
    confusion: list[list[int]]
    """[label][prediction]"""
    threshold: float | None = None
    """It is the saved model's, and None where the likeliest class is the decision."""
    fold_thresholds: dict[int, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Localisation(_Sparse):
    """The first four parts need slice labels and the others outlines. Estimates are by rule."""

    slices: int | None = None
    positive_slices: int | None = None
    pooled_auroc: Estimates | None = None
    within_scan_auroc: Estimates | None = None
    outlined_slices: int | None = None
    hit_rate: Estimates | None = None


@dataclass(frozen=True)
class Subgroup:
    scans: int
    positive: int
    auroc: Estimate
    sensitivity: Estimate
    specificity: Estimate


@dataclass(frozen=True)
class ProbeResult:
    auroc: Estimate
    p_value: float
    """It is adjusted for the number of probes and targets."""
    flagged: bool


@dataclass(frozen=True)
class TargetAudit:
    patients: int
    flagged_above: float | None
    """A probe has to exceed this AUROC. It is None when there is nothing to test."""
    probes: dict[str, ProbeResult]
    """Only those that differ between the scans can be tested."""


@dataclass(frozen=True)
class Shortcut:
    target: str
    probe: str
    auroc: Estimate
    p_value: float


@dataclass(frozen=True)
class Audit:
    flagged: list[Shortcut]
    false_alarm_rate: float
    probes: list[str]
    """These are known for at least one scan."""
    targets: dict[str, TargetAudit]
    unknown: list[str] = field(default_factory=list)

    @property
    def tested(self) -> list[str]:
        """Lists the probes that were tested for at least one target."""
        return [p for p in self.probes if any(p in one.probes for one in self.targets.values())]


@dataclass(frozen=True)
class BestProbe:
    probe: str
    auroc: Estimate


@dataclass(frozen=True)
class Baseline:
    """This is what can be had for one target without looking at the anatomy."""

    prevalence: float
    majority_accuracy: float
    best_probe: BestProbe | None
    demographics: Estimates = field(default_factory=dict)
    """It holds the AUROC of `age`, `sex` and `age and sex`, as far as they are known."""


@dataclass(frozen=True)
class OperatingPoints:
    sensitivity_at_90_specificity: Estimate
    calibration_slope: Estimate
    calibration_intercept: Estimate


@dataclass(frozen=True)
class Clinical:
    """Three models scored the same rows: the covariates alone, the imaging alone, and both."""

    columns: list[str]
    covariates: Estimates
    imaging: Estimates
    combined: Estimates
    differences: dict[str, Differences]
    """The first key reads like `combined - covariates`."""


@dataclass(frozen=True)
class Comparison:
    """The model and another run or a reader scored the same `count` scans or patients."""

    kind: Literal["run", "reader"]
    count: int
    model: Estimates
    other: Estimates
    difference: Differences
    """It is the model's figure minus the other's."""


@dataclass(frozen=True)
class Development:
    """Beside a locked test set, these are the other patients, as inner validation scored them."""

    scans: int
    patients: int
    auroc: Estimates
    """It is by output."""


@dataclass(frozen=True)
class NetworkSize:
    parameters: int
    map_shape: list[int]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Metrics(_Sparse):
    """This is the content of `metrics.json`. A dictionary's first key is the target's name."""

    targets: dict[str, dict[str, Performance]]
    """The second key is the level: `scan` or `patient`, and `slice`."""
    scans: int
    patients: int
    fold_names: dict[int, str]
    exclusions: list[Exclusion]
    remarks: list[str]
    warnings: dict[str, str]
    patients_identified: bool | None = None
    cautions: list[str] = field(default_factory=list)
    # Only training gives the next four.
    pretrained_on: list[str] | None = None
    network: NetworkSize | None = None
    epoch_seconds: float | None = None
    histories: dict[int, list[History]] | None = None
    development: Development | None = None
    """There is one if all the other figures are those of a locked test set."""
    threshold_rule: str | None = None
    # The runs of a comparison lack the rest.
    audit: Audit | None = None
    baselines: dict[str, Baseline] = field(default_factory=dict)
    localisation: dict[str, Localisation] = field(default_factory=dict)
    subgroups: dict[str, dict[str, dict[str, Subgroup]]] = field(default_factory=dict)
    """The second key is the column, and the third its value."""
    froc: dict[str, Froc] = field(default_factory=dict)
    operating: dict[str, OperatingPoints] = field(default_factory=dict)
    clinical: dict[str, Clinical] = field(default_factory=dict)
    against: dict[str, dict[str, Comparison]] = field(default_factory=dict)
    """The second key is the name of the run or of the reader's column."""

    @property
    def unit(self) -> str:
        """Says whether a label belongs to a `scan` or to a `patient`."""
        return "patient" if any("patient" in of for of in self.targets.values()) else "scan"

    @staticmethod
    def from_dict(content: Mapping[str, Any]) -> Metrics:
        return _adapter().validate_python(content)

    def to_dict(self) -> dict[str, Any]:
        return dict(_adapter().dump_python(self, mode="json"))


@cache
def _adapter() -> TypeAdapter[Metrics]:
    return TypeAdapter(Metrics)
