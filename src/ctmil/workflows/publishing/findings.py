"""These functions make the rows of `findings.csv`, and score them against the outlines."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from ctmil.cohort import Case
from ctmil.evaluation.froc import Froc, froc
from ctmil.findings import Candidate, CellMap, Measures, find_candidates, measure
from ctmil.findings.lesions import match_lesions
from ctmil.model import ModelConfig, Prediction
from ctmil.outlines import Outlines
from ctmil.scans.outline import ScanOutlines

type Found = Mapping[Case, Mapping[str, Sequence[Candidate]]]
"""Each scan has its findings by output."""

_PIXELS = ["peak_row", "peak_column", "top", "left", "bottom", "right"]
_MEASURES = [field.name for field in fields(Measures)]
_COLUMNS = ["scan", "target", "finding", "score", "first_slice", "last_slice", "peak_slice"]


def find_all(predictions: Mapping[Case, Prediction], model: ModelConfig) -> Found:
    """A class that means that there is no finding has none."""
    pairs = zip(model.targets, model.backgrounds, strict=True)
    clear = {t.outputs[at] for t, at in pairs if at is not None and len(t.outputs) > 1}
    return {
        case: {
            output: [] if output in clear else find_candidates(CellMap.of_evidence(one, output))
            for output in one.findings
        }
        for case, one in predictions.items()
    }


def finding_table(found: Found, lesions: Outlines) -> tuple[pd.DataFrame, dict[str, Froc]]:
    """Returns the rows, and the FROC of each output that has outlines."""
    rows, judged = [], []
    for case, by_output in found.items():
        for at, (output, candidates) in enumerate(by_output.items()):
            count, matches = _judge(case, at, list(by_output), candidates, lesions)
            if count is not None:
                judged.append((case.name, output, case.patient, count))
            rows += [
                {"target": output, "finding": number, **_row(case, candidate), "lesion": match}
                for number, (candidate, match) in enumerate(
                    zip(candidates, matches, strict=True), 1
                )
            ]
    scans = pd.DataFrame(judged, columns=["scan", "target", "patient", "lesions"])
    scans = scans.set_index("scan").groupby("target", sort=False)
    whole = [*_PIXELS, "peak_instance_number", "lesion"]
    table = pd.DataFrame(rows, columns=[*_COLUMNS, *_PIXELS, *_MEASURES, *whole[-2:]])
    table = table.astype(dict.fromkeys(whole, "Int64") | dict.fromkeys(_MEASURES[1:], float))
    curves = {
        output: froc(table[table["target"] == output], own)
        for output, own in scans
        if own["lesions"].any()
    }
    table.loc[~table["target"].isin(curves), "lesion"] = None
    return table if curves else table.drop(columns="lesion"), curves


def outlines_of(case: Case, lesions: Outlines) -> ScanOutlines:
    """Those that were given for evaluation come before those that training had."""
    return lesions.of_scan(case) or case.outlines


def _row(case: Case, candidate: Candidate) -> dict[str, Any]:
    numbers, instances = case.summary.slice_numbers, case.summary.instance_numbers
    pixels = (*candidate.peak, *candidate.box) if candidate.peak and candidate.box else ()
    return {
        "scan": case.name,
        "score": candidate.score,
        "first_slice": numbers[candidate.first],
        "last_slice": numbers[candidate.last],
        "peak_slice": numbers[candidate.peak_index],
        **dict(zip(_PIXELS, pixels, strict=False)),
        **vars(measure(candidate, case.summary)),
        "peak_instance_number": instances and instances[candidate.peak_index],
    }


def _judge(
    case: Case, at: int, outputs: Sequence[str], candidates: Sequence[Candidate], lesions: Outlines
) -> tuple[int | None, Sequence[int | None]]:
    """Counts a scan's lesions, if they are known, and gives each finding's `lesion`."""
    unknown = None, [None] * len(candidates)
    if not (len(case.labels) and candidates and candidates[0].peak):
        return unknown
    outlines = {
        index: counting
        for index, own in outlines_of(case, lesions).items()
        if (counting := [one for one in own if case.may_show(index, one, outputs)[at]])
    }
    if not outlines and case.labels[at] != 0:
        return unknown
    labels = np.zeros(0) if case.slice_labels is None else case.slice_labels[:, at]
    positive = np.flatnonzero(labels == 1).tolist()
    return match_lesions(candidates, outlines, case.summary.shape, positive)
