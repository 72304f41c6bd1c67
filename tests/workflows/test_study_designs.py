"""Thresholds by rule, a locked test set, learning curves, and patients as the unit."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctmil
from ctmil.workflows import train as train_module
from tests.tiny import TINY, write_squares, write_table
from tests.workflows.test_calibrated import FAST, cohort, train


def test_a_rule_is_met_out_of_fold_and_changing_it_trains_nothing(tmp_path, monkeypatch):
    arrays, truth = cohort(np.arange(150) % 2, signal=1.2)
    given = (tmp_path / "run", arrays, truth, [False] * 150)
    plain = train(*given, **{"training.epochs": 3}).scans
    monkeypatch.setattr(train_module, "cross_validate", lambda *_: pytest.fail("trained again"))
    scans = train(*given, threshold="sensitivity=0.95", **{"training.epochs": 3}).scans
    sensitivities = [rows.loc[rows["label"] == 1, "predicted"].mean() for rows in (plain, scans)]
    assert sensitivities[0] < 0.9 <= sensitivities[1]
    saved = ctmil.load(tmp_path / "run").predict(arrays["s000"]).finding().threshold
    assert saved == pytest.approx(scans.groupby("fold")["threshold"].first().mean())
    options = {"out": tmp_path / "e", "label": "y", "set": {"threshold": 0.7}}
    external = ctmil.evaluate(tmp_path / "run", arrays, tmp_path / "run.csv", **options).scans
    assert external["predicted"].tolist() == (external["probability"] >= 0.7).tolist()


def test_under_a_rule_each_of_three_classes_has_its_own_threshold(tmp_path):
    arrays, truth = cohort(np.arange(54) % 3, signal=1)
    names = ("normal", "a", "b")
    scans = train(tmp_path / "run", arrays, truth, [False] * 54, names, threshold="0.2").scans
    assert scans["predicted"].tolist() == (scans["probability"] >= 0.2).tolist()
    assert scans.groupby("scan")["predicted"].sum().max() > 1


def test_a_test_set_is_never_trained_on_and_takes_any_number_of_members(tmp_path):
    arrays, truth = cohort(np.arange(30) % 2)
    parts, results = np.repeat(["Train", "val", "Test"], 10), []
    for flip in (0, 1):
        labels = truth.max(axis=1) ^ (flip * (parts == "Test"))
        table = write_table(tmp_path / "t.csv", scan=list(arrays), y=labels, part=parts)
        changes = {"validation.members": 5, "training.epochs": 1}
        options = {"out": tmp_path / str(flip), "fold_column": "part", "set": changes}
        results.append(ctmil.train(arrays, table, label="y", **options))
    assert results[0].scans["scan"].tolist() == list(arrays)[20:]
    assert results[0].scans["probability"].equals(results[1].scans["probability"])
    assert list(map(len, ctmil.load(results[0].out).members)) == [5]


def test_a_learning_curve_rises_with_the_patients(tmp_path):
    arrays, truth = cohort(np.arange(96) % 2, signal=1.5)
    table = write_table(tmp_path / "t.csv", scan=list(arrays), y=truth.max(axis=1))
    changes = FAST | {"validation.folds": 2, "validation.members": 1}
    ctmil.compare(arrays, table, out=tmp_path / "c", learning_curve=True, seeds=1, set=changes)
    curve = pd.read_csv(tmp_path / "c" / "learning-curve.csv")
    assert curve["training_patients"].tolist() == [48, 36, 24, 12]
    assert curve["auroc"].iloc[0] > curve["auroc"].iloc[-1] + 0.05
    assert "training patients" in (tmp_path / "c" / "learning-curve.svg").read_text()


@pytest.mark.parametrize("preset", ["auto", "quick"])
def test_a_patients_scans_are_one_bag_and_the_one_that_mattered_is_named(preset, tmp_path):
    """An ill patient shows the square in one of two scans, so a scan's label would be wrong."""
    ill, telling = np.arange(24) % 2, np.arange(24) // 2 % 2
    for number in range(24):
        kinds = [ill[number] * (telling[number] == scan) for scan in (0, 1)]
        write_squares(tmp_path / "scans" / f"P{number:02}", kinds, slices=3, seed=number)
    table = write_table(tmp_path / "t.csv", patient=[f"P{n:02}" for n in range(24)], y=ill)
    changes = TINY | {"training.epochs": 8, "validation.folds": 2, "validation.members": 1}
    run = ctmil.train(tmp_path / "scans", table, out=tmp_path / "run", preset=preset, set=changes)
    probabilities = run.scans["probability"].to_numpy().reshape(24, 2)
    assert (probabilities[:, 0] == probabilities[:, 1]).all()
    assert roc_auc_score(ill, probabilities[:, 0]) > 0.9
    top = run.slices["score"].to_numpy().reshape(24, 6).argmax(axis=1)
    assert np.mean((top == 3 * telling + 1)[ill == 1]) > 0.8

    folder, model = tmp_path / "scans" / "P03", ctmil.load(run.out)
    scans = [ctmil.read_scan(path) for path in sorted(folder.iterdir())]
    first, second = (prediction.finding() for prediction in model.predict_patient(scans))
    assert first.share + second.share == pytest.approx(1) and second.share > 0.5
    for result in (
        ctmil.predict(run.out, tmp_path / "scans", out=tmp_path / "p"),
        ctmil.evaluate(run.out, tmp_path / "scans", table, out=tmp_path / "e"),
    ):
        assert result.scans["probability"][6:8].tolist() == [first.probability] * 2
