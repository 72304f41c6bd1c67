"""The audit on public data. No network is trained."""

import os
from pathlib import Path

import pytest

from ctmil.cohort import read_labels
from ctmil.config.settings import Settings
from ctmil.config.windows import Window
from ctmil.evaluation.novelty import differences, usual_ranges
from ctmil.scans import read_scan, summarise
from ctmil.workflows.ingest.survey import gather
from ctmil.workflows.publishing.audit import audit

DATA = Path(os.environ.get("CTMIL_DATA", Path(__file__).parents[3] / "shared" / "data"))
SETTINGS = Settings.model_validate({"table": {"labels": ["hemorrhage"]}})

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="no real data")


def cases(scans, table):
    return gather(
        DATA / scans, read_labels(DATA / table, SETTINGS.table), SETTINGS, split=False
    ).cases


@pytest.fixture(scope="module")
def heads():
    return cases("ct-ich/Patients_CT", "ct-ich/scans.csv")


def test_pooling_an_all_positive_hospital_is_flagged(heads):
    assert audit(heads, ["hemorrhage"], {}, 0).flagged == []
    pooled = audit(heads + cases("phe-sich/scans", "phe-sich/slices.csv"), ["hemorrhage"], {}, 0)
    assert pooled.flagged[0].probe == "image size"
    # 39 of the 75 positive scans stand apart by their size, and the rest tie with the negatives.
    assert pooled.flagged[0].auroc.value == pytest.approx(0.5 + 39 / 75 / 2)


def test_the_chest_series_is_unlike_the_heads(heads):
    brain, scans = [Window.model_validate("brain")], [case.summary for case in heads]
    ranges = usual_ranges(scans[::2], [])
    assert sum(bool(differences(scan, brain, ranges, [])) for scan in scans[1::2]) <= 1
    assert differences(summarise(read_scan(DATA / "lung-pet-ct-dx" / "A0002")), brain, ranges, [])
