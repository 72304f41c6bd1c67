"""Further tables, DataFrames, and rows that label patients."""

import numpy as np
import pandas as pd
import pytest

from ctmil.cohort import assemble, read_labels
from ctmil.config.inputs import Table
from ctmil.errors import InputError
from tests.cohort.making import cohort_of, fatal, notes, plain, scan, scans, write
from tests.tiny import DATA

BY_SCAN = "scan,y\n049,1\n050,0\n051,0\n"
WITH_PATIENTS = "scan,patient,y\n049,P7,1\n050,P7,0\n051,49,0\n"
BY_SLICE = "scan,slice,y\n" + "".join(f"{s},{i},0\n" for s in (49, 50, 51) for i in range(3))


def joined(folder, first, *others, names=("049", "050", "051"), folds=None, **table):
    further = [write(folder, text, f"more{at}.csv") for at, text in enumerate(others)]
    labels = read_labels(write(folder, first), Table(**table), further=further)
    return assemble(scans(names), labels, folds=folds, seed=0)


def column(cohort, name):
    return [case.columns[name] for case in cohort.cases]


@pytest.mark.parametrize(
    "further",
    [
        "scan,age\n51,3\n49,1\n50,2\n52,4\n",
        "Ages\n\nScan ID;age\n049.nii.gz;1\n50.0;2\n051;3\nTotal;6\n",
        "Patient Number,age\n49,1\n50,2\n51,3\n51,3\n",
    ],
)
def test_a_further_table_joins_as_tolerantly_as_the_first(tmp_path, further):
    cohort = joined(tmp_path, BY_SCAN, further)
    assert column(cohort, "age") == ["1", "2", "3"] and not fatal(cohort)
    assert [case.patient for case in cohort.cases] == ["049", "050", "051"]


def test_a_patients_row_goes_by_the_patient_column_and_never_by_a_scans_name(tmp_path):
    ages = "patient,age\np-007,70\n49,20\n"
    assert column(joined(tmp_path, WITH_PATIENTS, ages), "age") == ["70", "70", "20"]
    link = "scan,patient\n049,P7\n050,P7\n051,49\n"
    cohort = joined(tmp_path, BY_SCAN, ages, link)
    assert column(cohort, "age") == ["70", "70", "20"]
    assert [case.patient for case in cohort.cases] == ["P7", "P7", "49"]


def test_scans_without_a_row_are_blank_and_named(tmp_path):
    cohort = joined(tmp_path, BY_SCAN, "scan,age,y\n49,1,0\n", "scan,Age\n50,2\n")
    assert column(cohort, "age") == ["1", "2", ""]
    assert "more0.csv: no row for 2 scans: '050', '051'" in notes(cohort)
    assert "has 'y' too" in notes(cohort) and cohort.cases[0].labels == 1


@pytest.mark.parametrize(
    "further, message",
    [
        ("scan,age\n49,1\n49,2\n", "lines 2, 3: two rows about scan '049' differ in 'age'"),
        ("scan,age\n7,1\n", "names none of the scans"),
        ("who,age\n49,1\n", "Head that column 'scan' or 'patient'"),
    ],
)
def test_a_table_that_cannot_be_joined_is_refused(tmp_path, further, message):
    with pytest.raises(InputError, match=message):
        joined(tmp_path, BY_SCAN, further).raise_if_fatal()


def test_a_borrowed_label_is_the_scans_and_not_its_slices(tmp_path):
    further = "scan,died,part\n49,1,a\n50,,b\n"
    options = {"labels": ("y", "died"), "blank": "0", "fold_column": "part"}
    cohort = joined(tmp_path, BY_SLICE.replace("49,1,0", "49,1,1"), further, folds=2, **options)
    assert [plain(case.labels) for case in cohort.cases] == [[1, 1], [0, 0], [0, None]]
    assert plain(cohort.cases[0].slice_labels) == [[0, None], [1, None], [0, None]]
    assert [case.fold for case in cohort.cases] == [0, 1, None]


def test_a_test_set_is_found_unasked_and_other_folds_are_pointed_out(tmp_path):
    split = "scan,Split\n49,train\n50,TEST\n51,train\n"
    assert list(joined(tmp_path, BY_SCAN, split, folds=3).fold_names.values()) == ["TEST", "train"]
    assert len(joined(tmp_path, BY_SCAN, split.replace("TEST", "b"), folds=3).fold_names) == 3
    assert "--fold-column" in notes(joined(tmp_path, BY_SCAN, "scan,fold\n49,1\n", folds=3))


def test_a_fault_in_a_borrowed_label_names_its_own_file(tmp_path):
    with pytest.raises(InputError, match=r"more0\.csv.*measurements"):
        joined(tmp_path, BY_SCAN, "scan,z\n49,1.5\n50,2.5\n", labels=("z",))
    with pytest.raises(InputError, match="Did you mean 'died'"):
        joined(tmp_path, BY_SCAN, "scan,died\n49,1\n50,0\n", labels=("dead",))


def test_a_sheet_is_named_after_the_file(tmp_path):
    with pd.ExcelWriter(book := tmp_path / "book.xlsx") as writer:
        for name, age in (("Old", 1), ("New", 2)):
            pd.DataFrame({"scan": [49], "age": [age]}).to_excel(writer, sheet_name=name)
    first = write(tmp_path, BY_SCAN)
    assert read_labels(first, Table(), further=[f"{book}#new"]).further[0].text["age"] == ["2"]
    with pytest.raises(InputError, match="FILE#SHEET"):
        read_labels(first, Table(), further=[book])


def test_a_data_frame_reads_like_its_file():
    first = pd.DataFrame({"scan": [49.0, 50, 51], "y": pd.array([True, False, None])})
    ages = pd.DataFrame({"age": [0.5, np.nan, 3]}, index=pd.Index([49, 50, 51], name="patient"))
    labels = read_labels(first, Table(), further=[ages])
    cohort = assemble(scans(["049", "050", "051"]), labels, folds=None, seed=0)
    assert [plain(case.labels) for case in cohort.cases] == [[1], [0]]
    assert column(cohort, "age") == ["0.5", ""]
    with pytest.raises(InputError, match="not a dict"):
        read_labels({"scan": [1]}, Table())


@pytest.mark.parametrize(
    "names",
    [
        ["P1/arterial", "P1/venous", "P10/venous"],
        ["arterial/P1", "venous/P1", "venous/P10"],
        ["P1_arterial", "p01-venous", "P10_venous"],
    ],
)
def test_a_patients_row_labels_all_their_scans(tmp_path, names):
    cohort = cohort_of(tmp_path, "Patient,y\nP1,1\nP10,0\n", scans(names))
    assert cohort.by_patient and not fatal(cohort)
    assert [(c.patient, c.labels.item()) for c in cohort.cases] == [("P1", 1)] * 2 + [("P10", 0)]


def test_labels_borrowed_by_patient_are_the_patients(tmp_path):
    cohort = joined(tmp_path, WITH_PATIENTS, "patient,died\nP7,1\n49,0\n", labels=("died",))
    assert cohort.by_patient and [case.labels.item() for case in cohort.cases] == [1, 1, 0]


def test_scans_stay_the_unit_unless_one_row_clearly_covers_several(tmp_path):
    assert not joined(tmp_path, WITH_PATIENTS).by_patient
    assert not cohort_of(tmp_path, "patient,y\na,1\nb,0\n", scans("ab")).by_patient
    sites = scans(["north/1", "south/1", "north/2"])
    for text in ("scan,y\n1,1\n2,0\n", "patient,y\n1,1\n1,1\n2,0\n"):
        assert "fits several scans" in fatal(cohort_of(tmp_path, text, sites))
    strangers = [scan("north/1", patient_key="a"), scan("south/1", patient_key="b"), sites[2]]
    assert "fits several scans" in fatal(cohort_of(tmp_path, "patient,y\n1,1\n2,0\n", strangers))


@pytest.mark.skipif(not (DATA / "ct-ich").is_dir(), reason="CT-ICH is absent")
def test_the_publishers_two_tables_join_untouched():
    folder = DATA / "ct-ich"
    table = Table(labels=("Fracture (Yes/No)",), blank="0", slice_column="SliceNumber")
    further = [folder / "patient_demographics.csv"]
    labels = read_labels(folder / "hemorrhage_diagnosis.csv", table, further=further)
    surveyed = [scan(f"{number:03}", 60, first=1) for number in range(49, 131)]
    cohort = assemble(surveyed, labels, folds=None, seed=0)
    expected = pd.read_csv(further[0])
    assert not fatal(cohort) and column(cohort, "Gender") == expected["Gender"].tolist()
    labelled = [case.labels.item() for case in cohort.cases]
    assert labelled == expected["Fracture (Yes/No)"].fillna(0).tolist()
