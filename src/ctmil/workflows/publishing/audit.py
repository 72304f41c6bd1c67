"""These figures put the headline to the test: shortcuts, baselines, subgroups and localisation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ctmil.cohort import Case
from ctmil.evaluation.localisation import localise
from ctmil.evaluation.performance import binary_figures
from ctmil.evaluation.probes import demographic_features, probe_features
from ctmil.evaluation.results import Audit, Baseline, BestProbe, Localisation, Shortcut, Subgroup
from ctmil.evaluation.shortcuts import FALSE_ALARM_RATE, audit_label, score_alone
from ctmil.evaluation.subgroups import Characteristic, divide
from ctmil.outlines import Outlines
from ctmil.workflows.ingest.columns import Columns


def audit(cases: Sequence[Case], outputs: Sequence[str], columns: Columns, seed: int) -> Audit:
    """The audit reads labels, headers and the pixels outside the body, and no prediction."""
    probes = probe_features(
        [case.summary for case in cases],
        {name: [cells[case.name] for case in cases] for name, cells in columns.items()},
    )
    labels, patients = np.stack([case.labels for case in cases]), [case.patient for case in cases]
    targets = {
        output: audit_label(probes, labels[:, index], patients, targets=len(outputs), seed=seed)
        for index, output in enumerate(outputs)
    }
    flagged = [
        Shortcut(output, name, probed.auroc, probed.p_value)
        for output, audited in targets.items()
        for name, probed in sorted(audited.probes.items(), key=lambda p: -(p[1].auroc.value or 0))
        if probed.flagged
    ]
    known = [name for name, features in probes.items() if features.size]
    return Audit(flagged, FALSE_ALARM_RATE, known, targets, [p for p in probes if p not in known])


def baselines(
    scans: pd.DataFrame, cases: Sequence[Case], audited: Audit, seed: int
) -> dict[str, Baseline]:
    """`scans` holds the labelled rows of `scans.csv`, and `cases` are those that were audited."""
    demographics = demographic_features([c.summary for c in cases], [c.columns for c in cases])
    labels, patients = np.stack([case.labels for case in cases]), [case.patient for case in cases]
    prevalences, found = scans["label"].astype(float).groupby(scans["target"]).mean(), {}
    for index, (output, of_target) in enumerate(audited.targets.items()):
        if output in prevalences:
            prevalence = float(prevalences[output])
            probes = [BestProbe(name, probed.auroc) for name, probed in of_target.probes.items()]
            found[output] = Baseline(
                prevalence=prevalence,
                majority_accuracy=max(prevalence, 1 - prevalence),
                best_probe=max(probes, key=lambda one: one.auroc.value or 0, default=None),
                demographics=score_alone(demographics, labels[:, index], patients, seed),
            )
    return found


def subgroups(
    scans: pd.DataFrame, columns: Sequence[Characteristic]
) -> dict[str, dict[str, dict[str, Subgroup]]]:
    """Divides the labelled rows of `scans.csv` by output, column and value."""
    figures: dict[str, dict[str, dict[str, Subgroup]]] = {}
    for output, rows in scans.groupby("target", sort=False):
        for one in columns:
            groups = divide(one.name, [one.cells[scan] for scan in rows["scan"]], one.cuts)
            figures.setdefault(output, {})[one.name] = {
                value: _subgroup(rows.iloc[members]) for value, members in groups.items()
            }
    return figures


def _subgroup(rows: pd.DataFrame) -> Subgroup:
    figures = binary_figures(rows)
    shown = (figures[name] for name in ("auroc", "sensitivity", "specificity"))
    return Subgroup(len(rows), int(rows["label"].sum()), *shown)


def score_peaks(slices: pd.DataFrame, cases: Sequence[Case], lesions: Outlines) -> pd.DataFrame:
    """Gives `hit`, `centre` and `area` for the rows of `slices.csv` that have an outline.

    An outline does not count for a target that its scan or its slice is labelled free of.
    """
    places, found = slices.groupby(["scan", "target"], sort=False).indices, {}
    labels = slices["label"].to_numpy()
    peaks = slices[["peak_row", "peak_column"]].to_numpy()
    outputs = slices["target"].unique()
    for case in cases:
        for output, label in zip(outputs, case.labels, strict=True):
            for index in lesions.slices(case, output):
                row = places[case.name, output][index]
                if label != 0 and labels[row] != 0 and not np.isnan(peaks[row, 0]):
                    mask = lesions.mask(case, index, output)
                    centre = mask[mask.shape[0] // 2, mask.shape[1] // 2]
                    found[row] = (mask[tuple(peaks[row])], centre, mask.mean())
    return pd.DataFrame(list(found.values()), list(found), ["hit", "centre", "area"], dtype=float)


def localisation(
    slices: pd.DataFrame, scans: pd.DataFrame, peaks: pd.DataFrame
) -> dict[str, Localisation]:
    table = slices[["scan", "target", "label", "score"]].join(peaks)
    table["patient"] = table["scan"].map(dict(zip(scans["scan"], scans["patient"], strict=True)))
    found = {output: localise(rows) for output, rows in table.groupby("target", sort=False)}
    return {output: one for output, one in found.items() if one != Localisation()}
