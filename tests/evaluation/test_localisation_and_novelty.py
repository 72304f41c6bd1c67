from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from ctmil.config.windows import Window
from ctmil.evaluation.localisation import rank_slices
from ctmil.evaluation.novelty import differences, usual_ranges
from ctmil.preprocessing.prepare import apply_window
from ctmil.scans import Scan, summarise
from ctmil.scans.phantoms import make_phantom

BRAIN = [Window.model_validate("brain")]


def test_slice_figures_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    parts = []
    for scan, count in enumerate(random.integers(9, 20, 8)):
        height = (np.arange(count) + 0.5) / count
        label = np.abs(height - random.uniform(0.65, 0.85)) < 0.1
        part = {"label": label * 1.0, "score": random.random(count) + label / 2, "height": height}
        parts.append(pd.DataFrame(part).assign(scan=scan, patient=scan // 2))
    rows = pd.concat(parts, ignore_index=True)
    usual = [rows.height[(rows.label == 1) & (rows.patient != own)].mean() for own in rows.patient]
    rows["model"], rows["usual_height"] = rows.score, -(rows.height - usual).abs()
    rows["middle"] = -(rows.height - 0.5).abs().round(6)
    figures = rank_slices(rows[["scan", "patient", "label", "score"]])
    for rule in ("model", "middle", "usual_height"):
        within = [roc_auc_score(part.label, part[rule]) for _, part in rows.groupby("scan")]
        assert figures.within_scan_auroc[rule].value == pytest.approx(np.mean(within))
        pooled = roc_auc_score(rows.label, rows[rule])
        assert figures.pooled_auroc[rule].value == pytest.approx(pooled)


def head(seed):
    return make_phantom(slices=6, size=64, seed=seed).scan


@pytest.fixture(scope="module")
def compare():
    ranges = usual_ranges([summarise(head(seed)) for seed in range(10)], BRAIN)
    return lambda scan: " ".join(differences(summarise(scan), BRAIN, ranges, ["head"]))


def test_like_scans_pass(compare):
    assert [compare(head(seed)) for seed in range(10, 30)] == [""] * 20


def test_each_kind_of_difference_is_named(compare):
    scan = head(50)
    assert "anatomy: chest" in compare(make_phantom("chest", slices=6, size=64).scan)
    assert "brightness" in compare(replace(scan, pixels=scan.pixels + 100))
    assert "pixel spacing" in compare(make_phantom(slices=6, size=192).scan)
    assert "slice spacing" in compare(make_phantom(slices=40, size=64).scan)


def test_eight_bit_training_scans_are_compared_through_the_window():
    saved = [Scan(apply_window(head(seed).pixels, 40, 80), hounsfield=False) for seed in range(10)]
    ranges = usual_ranges(list(map(summarise, saved)), [])
    assert not differences(summarise(head(50)), BRAIN, ranges, ["unknown"])
    assert differences(summarise(make_phantom("chest").scan), BRAIN, ranges, ["unknown"])
