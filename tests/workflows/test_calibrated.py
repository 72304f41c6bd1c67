"""Probabilities have the cohort's prevalence, and thresholds are steady. Embeddings are quick."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctmil

SLICES = 10
FAST = {"validation.inner_folds": 2, "training.scans_per_step": 4, "training.epochs": 8}


def cohort(kinds, signal=3.0):
    """Slices 4 to 6 of a scan of kind 1 or 2 stand out in feature 1 or 2."""
    rng, arrays = np.random.default_rng(0), {}
    truth = np.outer(kinds, np.isin(np.arange(SLICES), [4, 5, 6])).astype(int)
    for number, of_slices in enumerate(truth):
        values = rng.normal(size=(SLICES, 8))
        values[np.arange(SLICES), of_slices] += signal * (of_slices > 0)
        arrays[f"s{number:03}"] = values
    return arrays, truth


def train(out, arrays, truth, annotated, names=(0, 1), **changes):
    rows = []
    for number, (scan, of_slices) in enumerate(zip(arrays, truth, strict=True)):
        places = enumerate(of_slices) if annotated[number] else [(None, of_slices.max())]
        rows += [(scan, index, names[kind], number // 6 % 3) for index, kind in places]
    table = pd.DataFrame(rows, columns=["scan", "slice", "y", "fold"]).astype({"slice": "Int64"})
    table.to_csv(path := out.with_suffix(".csv"), index=False)
    return ctmil.train(arrays, path, out=out, label="y", set=FAST | changes)


def test_three_classes_of_slices_are_calibrated_to_their_shares(tmp_path):
    names = ("normal", "bleed", "tumour")
    arrays, truth = cohort(np.arange(72) % 3)
    run = train(tmp_path / "run", arrays, truth, [True] * 72, names)
    means = run.slices.groupby("target")["probability"].mean()
    assert [means[f"y={name}"] for name in names] == pytest.approx([0.8, 0.1, 0.1], abs=0.02)
    for _, rows in run.scans.groupby("target"):
        assert roc_auc_score(rows["label"], rows["probability"]) > 0.95


def test_slice_probabilities_are_right_when_few_positive_scans_are_annotated(tmp_path):
    arrays, truth = cohort(np.arange(108) % 2, signal=1.5)
    run = train(tmp_path / "run", arrays, truth, np.arange(108) < 18)
    assert run.slices["probability"].mean() == pytest.approx(truth.mean(), abs=0.025)
    assert run.slices["threshold"].to_numpy() == pytest.approx(truth.mean())


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_folds_slice_annotations_do_not_reach_its_predictions(elsewhere, tmp_path):
    arrays, truth = cohort(np.arange(36) % 2)
    held = np.arange(36) // 6 % 3 == 1
    # The epochs are left open, since they follow from the kind of labels.
    changes = {"training.epochs": "", "training.steps_per_epoch": 1, "validation.members": 1}
    one, other = (
        train(tmp_path / str(own), arrays, truth, np.where(held, own, elsewhere), **changes)
        for own in (False, True)
    )
    columns = ["probability", "predicted", "threshold"]
    assert one.scans.loc[held, columns].equals(other.scans.loc[held, columns])
    assert one.slices["score"][held.repeat(SLICES)].equals(
        other.slices["score"][held.repeat(SLICES)]
    )
    scores = ctmil.load(other.out).predict(arrays["s001"]).finding()
    assert scores.slice_scores.argmax() in (4, 5, 6)
    assert scores.slice_threshold == pytest.approx(truth.mean())


def test_the_threshold_is_the_prevalence_among_the_training_patients(tmp_path):
    arrays, truth = cohort((np.arange(54) % 3 == 0) | (np.arange(54) == 1), signal=1)
    scans = train(tmp_path / "run", arrays, truth, [False] * 54).scans
    for fold, rows in scans.groupby("fold"):
        prevalence = scans.loc[scans["fold"] != fold, "label"].mean()
        assert rows["threshold"].to_numpy() == pytest.approx(prevalence)
        assert rows["predicted"].tolist() == (rows["probability"] >= prevalence).tolist()
