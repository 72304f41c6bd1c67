"""The gallery chooses the cases for the report's viewer, and reads them again."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, zip_longest

import numpy as np

from ctmil.cohort import Case
from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.findings import Candidate, CellMap
from ctmil.model import Prediction
from ctmil.outlines import Outlines
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.viewer import (
    MOST_CASES,
    Layer,
    Record,
    choose_slices,
    describe_case,
    predicted_layer,
    with_pictures,
)
from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.progress import say, track
from ctmil.workflows.publishing.findings import Found, outlines_of

_MOST_TARGETS = 6


def gather_cases(
    predictions: Mapping[Case, Prediction],
    found: Found,
    recipe: Recipe,
    reading: Reading,
    lesions: Outlines,
    warnings: Mapping[str, str],
) -> list[Record]:
    chosen = [case for case in choose_cases(predictions) if case.source.files]

    def embed(case: Case) -> Record | None:
        try:
            scan = case.read(reading)
        except InputError as error:
            say(f"Left out of the viewer: {error}")
            return None
        layers = _main_layers(case, predictions[case], found[case])
        outlines, warning = outlines_of(case, lesions), warnings.get(case.name, "")
        shown = choose_slices(layers, outlines, len(scan.pixels), len(chosen))
        record = describe_case(case.name, case.summary, recipe, layers, outlines, warning, shown)
        return with_pictures(record, scan, len(chosen))

    embedded = track(prefetch(embed, chosen), "Writing the report", len(chosen))
    return [case for case in embedded if case]


def choose_cases(predictions: Mapping[Case, Prediction]) -> list[Case]:
    """Chooses the worst errors, then the surest right answers of either kind. Without labels, it
    chooses the likeliest findings."""
    ranked = sorted(predictions, key=lambda c: max(_interest(c, predictions[c])), reverse=True)
    if not any(len(case.labels) for case in ranked):
        return ranked[:MOST_CASES]
    wrong = [case for case in ranked if max(_interest(case, predictions[case]))[0]]
    right = ranked[len(wrong) :][::-1]
    kinds = [[case for case in right if (case.labels == 1).any() == kind] for kind in (True, False)]
    right = [case for case in chain(*zip_longest(*kinds)) if case]
    # Errors alone would not show what the model does when it is right.
    errors = max(MOST_CASES * 5 // 8, MOST_CASES - len(right))
    return [*wrong[:errors], *right][:MOST_CASES]


def _interest(case: Case, prediction: Prediction) -> list[tuple[bool, float]]:
    """Says for each output whether the decision is wrong, and how far off the probability is."""
    findings = prediction.findings.values()
    if not len(case.labels):
        return [(finding.predicted, finding.probability) for finding in findings]
    return [
        (False, 0.0) if np.isnan(label) else (f.predicted != label, abs(f.probability - label))
        for f, label in zip(findings, case.labels.tolist(), strict=True)
    ]


def layers_of(
    case: Case, prediction: Prediction, found: Mapping[str, Sequence[Candidate]]
) -> list[Layer]:
    return [
        replace(
            predicted_layer(prediction, target, candidates),
            label=float(case.labels[output]) if len(case.labels) else np.nan,
            slice_labels=None if case.slice_labels is None else case.slice_labels[:, output],
        )
        for output, (target, candidates) in enumerate(found.items())
    ]


def _main_layers(
    case: Case, prediction: Prediction, found: Mapping[str, Sequence[Candidate]]
) -> list[Layer]:
    """Wrong decisions come first, and a finding's class before the one that means no finding."""
    pairs = zip(layers_of(case, prediction, found), _interest(case, prediction), strict=True)
    ranked = sorted(pairs, key=lambda p: (p[1][0], bool(p[0].candidates), p[0].probability))[::-1]
    return [
        replace(
            layer,
            maps={**layer.maps, "attention": CellMap.of_attention(prediction, layer.target)},
            weights=prediction.finding(layer.target).slice_weights,
        )
        for layer, _ in ranked[:_MOST_TARGETS]
    ]
