"""Where a label belongs to a patient, all of that patient's scans are one bag."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from ctmil.cohort import Case
from ctmil.errors import InputError
from ctmil.model.prediction import Prediction
from ctmil.preprocessing.crop import CropTransform
from ctmil.runtime.cache import cache_path
from ctmil.runtime.files import fingerprint
from ctmil.scans.outline import outlines_hash
from ctmil.training.store import Store, Stored
from ctmil.training.views import View


@dataclass(frozen=True, eq=False)
class PatientCase(Case):
    """To a method it is one long scan, in which the patient's scans follow each other."""

    scans: tuple[Case, ...] = ()


def join_patients(cases: Sequence[Case]) -> list[Case]:
    """A patient with one scan stays the case that it was."""
    by_patient = defaultdict(list)
    for case in cases:
        by_patient[case.patient].append(case)
    return [own[0] if len(own) == 1 else _joined(own) for own in by_patient.values()]


def scans_of(case: Case) -> tuple[Case, ...]:
    return case.scans if isinstance(case, PatientCase) else (case,)


def in_order[T](
    cases: Sequence[Case], results: Iterable[tuple[Case, Sequence[T]]]
) -> dict[Case, T]:
    """Takes each bag with a result for each of its scans, and gives those in the cohort's order."""
    merged = {s: r for bag, own in results for s, r in zip(scans_of(bag), own, strict=True)}
    return {case: merged[case] for case in cases if case in merged}


def _joined(scans: Sequence[Case]) -> PatientCase:
    first = scans[0]
    if any(scan.outlines for scan in scans):
        raise InputError(
            "Outlines belong to single scans, but the table labels patients. Give the table a "
            "row for each scan, or leave out --train-masks and --train-boxes."
        )
    parts = [
        (s.summary.input_hash, s.summary.pixel_spacing_mm, s.summary.header_window, within)
        for s in scans
        for within in [s.organ and outlines_hash(s.organ)]
    ]
    shape = (sum(scan.summary.shape[0] for scan in scans), *first.summary.shape[1:])
    summary = first.summary.model_copy(update={"shape": shape, "content_hash": fingerprint(parts)})
    return replace(PatientCase(**vars(first)), summary=summary, scans=tuple(scans))


class PatientStore(Store):
    """It lays the images of a patient's scans end to end."""

    def image(self, case: Case, view: View | None = None) -> Stored:
        if view is not None or not isinstance(case, PatientCase):
            return super().image(case, view)
        path = cache_path("images", self.recipe, case.summary.content_hash)
        if entry := Stored.open(path):
            return entry
        parts = [self.image(scan) for scan in case.scans]
        return Stored.write(path, torch.cat([part.read() for part in parts]), parts[0].transform)


def by_scan(case: Case, prediction: Prediction, store: Store) -> list[Prediction]:
    """Returns a prediction for each of the case's `scans_of`."""
    if not isinstance(case, PatientCase):
        return [prediction]
    parts = [(scan.summary.shape[0], store.image(scan).transform) for scan in case.scans]
    return split_prediction(prediction, parts)


def split_prediction(
    prediction: Prediction, scans: Sequence[tuple[int, CropTransform]]
) -> list[Prediction]:
    """Gives each scan, known by its number of slices and its crop, its part of a patient's."""
    stops, predictions = np.cumsum([count for count, _ in scans]).tolist(), []
    for stop, (count, transform) in zip(stops, scans, strict=True):
        own, findings = slice(stop - count, stop), {}
        for name, finding in prediction.findings.items():
            weights, called = finding.slice_weights, finding.slices_predicted
            # An LSTM's windows reach across the scans, so only its slices' weights can be divided.
            by_slice = len(finding.weights) == len(weights)
            findings[name] = replace(
                finding,
                share=float(weights[own].sum() / weights.sum()),
                slice_scores=finding.slice_scores[own],
                slices_predicted=None if called is None else called[own],
                weights=finding.weights[own] if by_slice else weights[own, None],
                slice_weights=weights[own],
                heat=finding.heat[own],
            )
        predictions.append(Prediction(findings, transform, prediction.grid))
    return predictions
