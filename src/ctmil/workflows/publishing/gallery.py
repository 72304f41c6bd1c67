"""The gallery chooses the cases for the report's viewer, and reads them again."""

from collections.abc import Mapping
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from ctmil.cohort import Case
from ctmil.config.inputs import Reading
from ctmil.errors import InputError
from ctmil.model import Prediction
from ctmil.outlines import Outlines
from ctmil.preprocessing.prepare import Recipe
from ctmil.report.viewer import MOST_CASES, Layer, embed_case
from ctmil.runtime.prefetch import prefetch
from ctmil.runtime.progress import say, track
from ctmil.workflows.publishing.maps import attention_maps, shown_window

_MOST_TARGETS = 6


def gather_cases(
    predictions: Mapping[Case, Prediction],
    recipe: Recipe,
    reading: Reading,
    lesions: Outlines,
    warnings: Mapping[str, str],
) -> list[dict[str, Any]]:
    chosen = [case for case in choose_cases(predictions) if case.source.files]

    def embed(case: Case) -> dict[str, Any] | None:
        try:
            scan = case.read(reading)
        except InputError as error:
            say(f"Left out of the viewer: {error}")
            return None
        outlines = {index: partial(lesions.mask, case, index) for index in lesions.slices(case)}
        layers = _layers(case, predictions[case])
        window = shown_window(recipe, scan)
        return embed_case(scan, window, layers, outlines, warnings.get(case.name, ""), len(chosen))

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


def _layers(case: Case, prediction: Prediction) -> list[Layer]:
    findings, interest = list(prediction.findings.items()), _interest(case, prediction)
    order = sorted(
        range(len(findings)), key=lambda i: (interest[i][0], findings[i][1].probability)
    )[::-1]
    return [
        Layer(
            target=target,
            probability=finding.probability,
            predicted=finding.predicted,
            threshold=finding.threshold,
            slice_threshold=finding.slice_threshold,
            label=float(case.labels[output]) if len(case.labels) else np.nan,
            scores=finding.slice_scores,
            weights=finding.slice_weights,
            slice_labels=None if case.slice_labels is None else case.slice_labels[:, output],
            evidence=partial(prediction.maps, target),
            attention=partial(attention_maps, prediction, target),
        )
        for output in order[:_MOST_TARGETS]
        for target, finding in [findings[output]]
    ]
