"""These figures show how well a model finds a lesion, beside rules that read no pixel."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ctmil.evaluation.intervals import Floats
from ctmil.evaluation.metrics import auroc, share, within_scan_auroc
from ctmil.evaluation.results import Localisation


def localise(rows: pd.DataFrame) -> Localisation:
    """`rows` has `scan`, `patient`, `label` and `score` for every slice of one target, in order.

    An outlined slice also says whether the map's peak is on the lesion (`hit`), whether the
    image's `centre` is, and what share of the image the lesion covers (`area`).
    """
    found = rank_slices(rows) if rows["label"].count() else Localisation()
    if (outlined := rows.dropna(subset="hit")).empty:
        return found
    rules = {"model": "hit", "image_centre": "centre", "random_pixel": "area"}
    rates = {name: share(outlined[column], outlined["patient"]) for name, column in rules.items()}
    return replace(found, outlined_slices=len(outlined), hit_rate=rates)


def rank_slices(rows: pd.DataFrame) -> Localisation:
    """The rule `middle` ranks slices by closeness to the scan's middle, and `usual_height` by
    closeness to the mean height of the positive slices of the other patients."""
    scans = rows.groupby("scan", sort=False)
    heights = ((scans.cumcount() + 0.5) / scans["scan"].transform("size")).to_numpy()
    rules = {
        "model": rows["score"].to_numpy(),
        "middle": -np.abs(heights - 0.5).round(9),
        "usual_height": -np.abs(heights - _usual_heights(rows, heights)),
    }
    labels, patients = rows["label"], rows["patient"]
    return Localisation(
        slices=int(labels.count()),
        positive_slices=int(labels.sum()),
        pooled_auroc={name: auroc(labels, rule, patients) for name, rule in rules.items()},
        within_scan_auroc={
            name: within_scan_auroc(labels, rule, rows["scan"], patients)
            for name, rule in rules.items()
        },
    )


def _usual_heights(rows: pd.DataFrame, heights: Floats) -> Floats:
    positive = (rows["label"] == 1).to_numpy(np.float64)
    patients = pd.factorize(rows["patient"])[0]
    total, count = (
        values.sum() - np.bincount(patients, values)[patients]
        for values in (positive * heights, positive)
    )
    return np.asarray(np.where(count > 0, total / np.maximum(count, 1), 0.5))
