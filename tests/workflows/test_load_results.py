"""`ctmil.load_results` gives back what a command returned."""

import json

import pandas as pd
import pytest

import ctmil
from ctmil.workflows.publishing.tables import write_csv

SCANS = "scan,patient,fold,target,label,probability,predicted\n049,NA,0,y,1,0.25,0\n"
SLICES = "scan,slice,target,label,score\n049,1,y,,0.5\n"


def test_a_prediction_of_release_0_2_1_opens(tmp_path):
    (tmp_path / "scans.csv").write_text(SCANS)
    (tmp_path / "slices.csv").write_text(SLICES)
    results = ctmil.load_results(tmp_path)
    assert results.scans.iloc[0].tolist() == ["049", "NA", 0, "y", 1, 0.25, 0]
    assert results.metrics == {} and "not recorded" in str(results.summary())


def test_names_that_were_guarded_for_spreadsheets_and_failures_come_back(tmp_path):
    row = {"scan": "=1+1", "patient": "-7", "target": "y", "error": "cut short"}
    scans = pd.DataFrame([row, row]).assign(label=None, probability=None, predicted=None)
    write_csv(tmp_path / "scans.csv", scans)
    (tmp_path / "slices.csv").write_text(SLICES)
    results = ctmil.load_results(tmp_path)
    assert results.failures == {"=1+1": "cut short"} and results.scans["patient"][0] == "-7"


def test_what_is_no_finished_run_is_refused(tmp_path):
    with pytest.raises(ctmil.InputError, match="finished train"):
        ctmil.load_results(tmp_path)
    (tmp_path / "scans.csv").write_text(SCANS.replace(",", ";"))
    with pytest.raises(ctmil.InputError, match="changed since"):
        ctmil.load_results(tmp_path)
    (tmp_path / "scans.csv").write_text(SCANS)
    (tmp_path / "slices.csv").write_text(SLICES)
    (tmp_path / "metrics.json").write_text(json.dumps({"targets": 1}))
    with pytest.raises(ctmil.InputError, match="damaged"):
        ctmil.load_results(tmp_path)
