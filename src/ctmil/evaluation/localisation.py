"""How well slice scores and map peaks find a lesion, beside rules that read no pixel."""

from typing import Any

import numpy as np
import pandas as pd

from ctmil.evaluation.bootstrap import Floats
from ctmil.evaluation.metrics import auroc, share, within_scan_auroc


def rank_slices(rows: pd.DataFrame) -> dict[str, Any]:
    """`rows` has `scan`, `patient`, `label` and `score` for every slice, in order.

    `middle` ranks slices by closeness to the scan's middle, and `usual_height` by closeness to the
    mean height of the positive slices of the other patients.
    """
    scans = rows.groupby("scan", sort=False)
    heights = ((scans.cumcount() + 0.5) / scans["scan"].transform("size")).to_numpy()
    rules = {
        "model": rows["score"].to_numpy(),
        "middle": -np.abs(heights - 0.5).round(9),
        "usual_height": -np.abs(heights - _usual_heights(rows, heights)),
    }
    labels, patients = rows["label"], rows["patient"]
    return {
        "slices": int(labels.count()),
        "positive_slices": int(labels.sum()),
        "pooled_auroc": {name: auroc(labels, rule, patients) for name, rule in rules.items()},
        "within_scan_auroc": {
            name: within_scan_auroc(labels, rule, rows["scan"], patients)
            for name, rule in rules.items()
        },
    }


def hit_rates(rows: pd.DataFrame) -> dict[str, Any]:
    """`rows` has, for each outlined slice, its `patient`, whether the map's peak is on the lesion
    (`hit`), whether the image's `centre` is, and the lesion's share of the image (`area`)."""
    rules = {"model": "hit", "image_centre": "centre", "random_pixel": "area"}
    return {
        "outlined_slices": len(rows),
        "hit_rate": {name: share(rows[column], rows["patient"]) for name, column in rules.items()},
    }


def _usual_heights(rows: pd.DataFrame, heights: Floats) -> Floats:
    positive = (rows["label"] == 1).to_numpy(np.float64)
    patients = pd.factorize(rows["patient"])[0]
    total, count = (
        values.sum() - np.bincount(patients, values)[patients]
        for values in (positive * heights, positive)
    )
    return np.where(count > 0, total / np.maximum(count, 1), 0.5)
