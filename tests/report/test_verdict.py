"""The summary claims no more than the figures show."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import ctmil
from ctmil.evaluation import Estimate
from ctmil.evaluation.results import Localisation, Metrics, Performance
from ctmil.report.verdict import doubts
from tests.tiny import TINY, write_squares, write_table


def metrics(auroc, within=None):
    scan = Performance(40, {"auroc": Estimate(*auroc)}, {}, {}, [])
    rules = within and {"model": Estimate(*within), "middle": Estimate(0.8)}
    located = {"bleed": Localisation(within_scan_auroc=rules)}
    return Metrics({"bleed": {"scan": scan}}, 40, 40, {}, [], [], {}, localisation=located)


def test_doubts_name_what_was_not_beaten_and_what_would_help():
    good = (0.9, 0.82, 0.95)
    assert doubts(metrics(good, good)) == doubts(metrics((None, None, None))) == []
    assert "slice position" in doubts(metrics(good, (0.7, 0.6, 0.8)))[0]
    assert "more patients" in doubts(metrics((0.8, 0.45, 0.95)))[-1]
    poor = metrics((0.55, 0.4, 0.7))
    assert "better than chance" in doubts(poor)[0] and "this source" in doubts(poor)[-1]
    assert "Slice labels" in doubts(replace(poor, histories={}))[-1]


@pytest.fixture(scope="module")
def blind_run(tmp_path_factory):
    """These pictures show nothing, have no headers and name no patient. Sex tells the label."""
    folder, labels = tmp_path_factory.mktemp("blind"), np.arange(24) % 2
    names = write_squares(folder / "scans", [0] * 24, slices=2)
    (folder / "scans" / "old.rar").write_bytes(b"Rar!")
    table = write_table(folder / "t.csv", scan=names, bleed=labels, sex=np.where(labels, "M", "F"))
    return ctmil.train(
        folder / "scans", table, out=folder / "run", label="bleed", preset="quick", set=TINY
    )


def test_a_model_at_chance_says_so_first(blind_run):
    assert "better than chance" in str(blind_run.summary()).splitlines()[0]
    page = blind_run.report.read_text()
    assert page.index("better than chance") < page.index('class="headline"')


def test_summary_and_page_say_what_was_not_known(blind_run):
    assert {"maker", "contrast agent"} < set(blind_run.metrics["audit"]["unknown"])
    assert blind_run.metrics["baselines"]["bleed"]["demographics"]["sex"]["value"] == 1
    summary, page = str(blind_run.summary()), blind_run.report.read_text()
    for text in (summary, page):
        assert "each scan was counted as one patient" in text
        assert "could not be probed: pixel spacing" in text
        assert "how the scans were made" not in text
    assert "from sex" in summary and "Sex alone" in page and "old.rar" in page
    assert "warning" not in pd.read_csv(blind_run.out / "scans.csv")
