"""A cohort: the scans that will be used, with their labels, and what stood in the way."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ctmil.cohort.corrections import Corrections
from ctmil.config.inputs import Reading, Target
from ctmil.errors import InputError
from ctmil.scans import Scan, ScanSource, ScanSummary, content_hash
from ctmil.scans.outline import Outline, ScanOutlines, paint_volume


@dataclass(frozen=True)
class Surveyed:
    """A scan that was found, with its summary or else the reason it cannot be read."""

    source: ScanSource
    summary: ScanSummary | None
    error: str | None = None


@dataclass(frozen=True)
class Problem:
    """Something the user should know. A fatal one stops the work."""

    message: str
    fatal: bool


class Absence:
    """These are the reasons for an exclusion, other than that the scan cannot be read."""

    NO_ROW = "it has no row in the table"
    NO_LABEL = "its labels are blank"
    NO_SCAN = "it is in the table, but no scan was found"


@dataclass(frozen=True)
class Exclusion:
    """A scan, or a table row's name for one, that is not among the cases."""

    scan: str
    reason: str


@dataclass(frozen=True, eq=False)
class Case:
    """One usable scan. Labels are 1, 0 or NaN for unknown; several classes are one-hot."""

    name: str
    source: ScanSource
    summary: ScanSummary
    patient: str
    fold: int | None
    labels: NDArray[np.float32]
    """[output]"""
    slice_labels: NDArray[np.float32] | None = None
    """[slice, output], aligned with `Scan.pixels`. None when no row labels one of its slices."""
    columns: Mapping[str, str] = field(default_factory=dict)
    """The table's other columns, blank where the scan has no single value."""
    outlines: ScanOutlines = field(default_factory=dict)
    """Training learns from these outlines of its lesions."""
    organ: ScanOutlines = field(default_factory=dict)
    """With `--within`, a model looks only here."""

    def read(self, reading: Reading) -> Scan:
        """The scan that was summarised, or a refusal."""
        scan = self.source.read(reading)
        if content_hash(scan) != self.summary.content_hash:
            raise self.changed()
        if self.organ:
            return replace(scan, organ=paint_volume(self.organ, scan.pixels.shape))
        return scan

    def may_show(self, index: int, outline: Outline, outputs: Sequence[str]) -> NDArray[np.bool_]:
        """Tells for each output whether an outline on this slice counts for it."""
        named = np.array([outline.output in (None, output) for output in outputs])
        labels = self.labels if self.slice_labels is None else self.slice_labels[index]
        return np.asarray(named & (self.labels != 0) & (labels != 0))

    def changed(self) -> InputError:
        return InputError(f"{self.source.path}: the files changed during this run. Run it again.")


@dataclass(frozen=True)
class Cohort:
    """The cases, in the order in which their scans were found."""

    cases: tuple[Case, ...]
    targets: tuple[Target, ...] = ()
    problems: tuple[Problem, ...] = ()
    exclusions: tuple[Exclusion, ...] = ()
    fold_names: Mapping[int, str] = field(default_factory=dict)
    """Every fold in order, with the table's word for it or else its number."""
    unidentified: frozenset[str] = frozenset()
    """The cases whose patient no column, DICOM header or folder names."""
    by_patient: bool = False
    """A row labels a patient, and some patients have several scans. Those make one bag."""
    corrections: Corrections = field(default_factory=dict)

    @property
    def patients_identified(self) -> bool:
        """Whether every scan's patient is known, so that a split by patient can be promised."""
        return not self.unidentified

    @property
    def patient_caveat(self) -> str | None:
        """What a reader of the figures must know if some patients are not identified."""
        if self.patients_identified:
            return None
        whose = "the patients, so each scan"
        if (count := len(self.unidentified)) < len(self.cases):
            whose = f"the patient of {count:,} of the {len(self.cases):,} scans, so each of those"
        patients = [case.patient for case in self.cases if case.name in self.unidentified]
        joined = len(set(patients)) < len(patients)
        unless = ", unless it shares its pixels or its study with another" if joined else ""
        return (
            f"Nothing identifies {whose} was counted as one patient{unless}. "
            "If a patient has several scans, the figures may be too good."
        )

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names along the last axis of the labels."""
        return tuple(output for target in self.targets for output in target.outputs)

    @property
    def embedding_shape(self) -> tuple[int, int, int] | None:
        """Rows, columns and features, if the cases are embeddings."""
        embedded = self.cases[0].summary.embedded if self.cases else None
        return embedded.shape if embedded else None

    def raise_if_fatal(self) -> None:
        """Refuses the cohort with one error that lists every fatal problem."""
        fatal = [problem.message for problem in self.problems if problem.fatal]
        if len(fatal) == 1:
            raise InputError(fatal[0])
        if fatal:
            raise InputError("\n- ".join([f"{len(fatal)} problems to mend first:", *fatal]))


def output_spans(targets: Sequence[Target]) -> list[tuple[Target, slice]]:
    """Each target with its place along the output axis."""
    spans, start = [], 0
    for target in targets:
        spans.append((target, slice(start, start + len(target.outputs))))
        start += len(target.outputs)
    return spans


def class_members(labels: NDArray[np.float32]) -> NDArray[np.bool_]:
    """One target's labels [..., output] as [..., class]. An unknown label is in no class."""
    if labels.shape[-1] == 1:
        return np.concatenate([labels == 0, labels == 1], axis=-1)
    return np.asarray(labels == 1)
