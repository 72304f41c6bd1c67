"""A model meets another hospital, where its features are shifted or mean something else."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import ctmil
from ctmil.workflows import adapt as adapt_module
from tests.tiny import write_table

FAST = {
    "validation": {"folds": 2, "inner_folds": 2},
    "training": {"epochs": 6, "learning_rate": 0.1},
}


def hospital(kinds, seed, shift=0.0, feature=0):
    """One slice of a scan of kind k stands out in feature `feature` + k."""
    rng, arrays = np.random.default_rng(seed), {}
    for number, kind in enumerate(kinds):
        values = rng.normal(size=(3, 8))
        values[:, 1] += shift
        values[1, feature + kind] += 10 * (kind > 0)
        arrays[f"s{number:03}"] = values
    return arrays


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root, kinds = tmp_path_factory.mktemp("source"), np.arange(96) % 2
    table = write_table(root / "t.csv", scan=list(hospital(kinds, 0)), y=kinds)
    return ctmil.train(hospital(kinds, 0), table, out=root / "run", set=FAST).out


def adapt(run, out, arrays, labels, **options):
    folds = np.arange(len(arrays)) // 6 % 2
    table = pd.DataFrame({"scan": list(arrays), "fold": folds, **labels})
    return ctmil.adapt(run, arrays, table, out=out, **options)


def test_calibration_mends_a_shift_and_leaves_the_old_run_alone(run, tmp_path):
    def files():
        return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}

    kinds, before = np.arange(36) % 2, files()
    local = hospital(kinds, 1, shift=7)
    result = adapt(run, tmp_path / "new", local, {"y": kinds}, calibration_only=True)
    unadapted = pd.read_csv(result.out / "unadapted" / "scans.csv")
    accuracies = [(scans["predicted"] == kinds).mean() for scans in (unadapted, result.scans)]
    assert accuracies[0] < 0.65 and accuracies[1] > 0.85
    assert "unadapted" in result.metrics["against"]["y"] and files() == before
    origin = json.loads((result.out / "adaptation.json").read_text())
    assert origin["source"] == str(run) and (origin["scans"], origin["heads"]) == (36, False)
    assert origin["source_checksum"] == ctmil.load(run).config.weights_checksum
    model, fresh = ctmil.load(result.out), hospital(kinds, 2, shift=7).values()
    assert np.mean([model.predict(one).finding().predicted for one in fresh] == kinds) > 0.85
    with pytest.raises(ctmil.InputError, match="learned from 36 scans"):
        adapt(result.out, tmp_path / "again", local, {"y": kinds})
    with pytest.raises(ctmil.InputError, match="lies in the run"):
        adapt(run, run / "new", local, {"y": kinds})


@pytest.mark.parametrize("feature", [0, 4])
def test_the_heads_learn_only_where_that_helps(feature, run, tmp_path, monkeypatch):
    monkeypatch.setitem(adapt_module._TUNING, "training.learning_rate", 0.3)
    kinds = np.arange(72) % 2
    result = adapt(run, tmp_path / "new", hospital(kinds, 1, feature=feature), {"y": kinds})
    assert ctmil.load(result.out).config.adaptations[0].heads == bool(feature)
    assert roc_auc_score(kinds, result.scans["probability"]) > 0.85


def test_a_local_folds_labels_do_not_reach_its_predictions(tmp_path, monkeypatch):
    """There are three classes, and a second target with blanks."""
    monkeypatch.setattr(adapt_module, "_STEPS", 8)
    monkeypatch.setitem(adapt_module._TUNING, "training.learning_rate", 5e-2)

    def labels(kinds):
        ill = np.where(np.arange(36) % 7 == 0, np.nan, kinds > 0)
        return {"kind": np.array(["normal", "a", "b"])[kinds], "ill": ill}

    kinds, held = np.arange(36) % 3, np.arange(36) // 6 % 2 == 1
    table = pd.DataFrame({"scan": list(hospital(kinds, 0)), **labels(kinds)})
    options = {"out": tmp_path / "run", "label": ["kind", "ill"], "set": FAST}
    run = ctmil.train(hospital(kinds, 0), table, **options).out
    one, other = (
        adapt(run, tmp_path / name, hospital(kinds, 1, feature=4), labels(given)).scans
        for name, given in (("one", kinds), ("other", np.where(held, (kinds + 1) % 3, kinds)))
    )
    rows, columns = one["fold"] == 1, ["probability", "predicted", "threshold"]
    assert one.loc[rows, columns].equals(other.loc[rows, columns])
    assert not one.loc[~rows, columns].equals(other.loc[~rows, columns])
    classes = one[one["target"] != "ill"].groupby("scan")["probability"].sum()
    np.testing.assert_allclose(classes, 1)
