import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ctmil.cohort import assemble, read_labels
from ctmil.config.inputs import Table
from ctmil.errors import InputError
from tests.cohort.making import scan

DATA = Path(os.environ.get("CTMIL_DATA", Path(__file__).parents[3] / "shared/data")) / "ct-ich"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="needs the ct-ich data")


@pytest.fixture(scope="module")
def surveyed():
    found = []
    for folder in sorted((DATA / "Patients_CT").iterdir()):
        stems = [file.stem for file in (folder / "brain").iterdir()]
        numbers = tuple(sorted(int(stem) for stem in stems if stem.isdigit()))
        found.append(scan(folder.name, len(numbers), slice_numbers=numbers))
    return found


def cohort(surveyed, name, **table):
    result = assemble(surveyed, read_labels(DATA / name, Table(**table)), folds=5, seed=0)
    result.raise_if_fatal()
    return result


def test_the_publishers_table_gives_the_tidied_labels(surveyed):
    tidy = cohort(surveyed, "slices.csv", labels=["hemorrhage"])
    raw = cohort(
        surveyed,
        "hemorrhage_diagnosis.csv",
        labels=["No_Hemorrhage"],
        scan_column="PatientNumber",
        slice_column="SliceNumber",
        positive="0",
    )
    of_slices = [np.concatenate([case.slice_labels for case in c.cases]) for c in (tidy, raw)]
    np.testing.assert_array_equal(*of_slices)
    assert (len(of_slices[0]), of_slices[0].sum()) == (2501, 318)


def test_slices_imply_the_scan_table(surveyed):
    expected = pd.read_csv(DATA / "scans.csv", dtype={"scan": str})
    cases = cohort(surveyed, "slices.csv", labels=["hemorrhage"]).cases
    found = [
        [case.name, case.labels[0], int(case.columns["fracture"]), case.fold] for case in cases
    ]
    assert found == expected[["scan", "hemorrhage", "fracture", "fold"]].to_numpy().tolist()


def test_blanks_in_the_demographics_need_a_meaning(surveyed):
    table = {"labels": ["Epidural"], "scan_column": "Patient Number"}
    with pytest.raises(InputError, match="--blank 0"):
        cohort(surveyed, "patient_demographics.csv", **table)
    cases = cohort(surveyed, "patient_demographics.csv", blank="0", **table).cases
    expected = pd.read_csv(DATA / "patient_demographics.csv")["Epidural"].fillna(0)
    assert [case.labels[0] for case in cases] == expected.tolist()
    assert cases[0].columns["Age (years)"] == "35"
