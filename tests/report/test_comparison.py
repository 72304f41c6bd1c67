"""The comparison table states each recipe's threshold beside its decisions."""

import numpy as np
import pandas as pd
import pytest

from ctmil.evaluation.results import Metrics, NetworkSize
from ctmil.workflows.publishing.comparison import Run, write_comparison


def run(seed, thresholds):
    folds, labels = np.arange(40) // 20, np.arange(40) % 2
    scores = 0.3 * labels + 0.7 * np.random.default_rng(seed).random(40)
    cuts, names = np.array(thresholds)[folds], [f"s{index}" for index in range(40)]
    known = {"scan": names, "patient": names, "fold": folds, "target": "bleed", "label": labels}
    scans = pd.DataFrame(known).assign(probability=scores, predicted=scores >= cuts, threshold=cuts)
    metrics = Metrics(
        {}, 40, 40, {}, [], [], {}, cautions=["Take care."], network=NetworkSize(1, [])
    )
    return Run("separate", scans, pd.DataFrame(), metrics.to_dict())


def test_thresholds_are_means_over_folds_and_seeds(tmp_path):
    runs = {
        "a": [run(0, [0.4, 0.5]), run(1, [0.5, 0.6])],
        "b": [run(s, [0.2, 0.3]) for s in (2, 3)],
    }
    table = write_comparison(tmp_path, runs)
    assert table["threshold"].tolist() == pytest.approx([0.5, 0.25])
    assert table["npv"][1] == 1 and table["auroc_difference_high"][0] == 0
    text = (tmp_path / "comparison.md").read_text()
    header, _, _, second = (line.split(" | ") for line in text.splitlines()[:4])
    assert second[header.index("threshold")] == "0.25" and "Take care." in text
