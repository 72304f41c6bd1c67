"""The audit finds what is planted, and little else."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from ctmil.evaluation.probes import OUTSIDE, demographic_features, names_a_source, probe_features
from ctmil.evaluation.shortcuts import audit_label, score_alone
from ctmil.evaluation.subgroups import divide, worth_dividing
from ctmil.scans import summarise
from ctmil.scans.phantoms import make_phantom, plant_lesion


def flagged(probes, labels, patients=None, **options):
    patients = np.arange(len(labels)) if patients is None else patients
    audited = audit_label(probes, np.asarray(labels, float), list(map(str, patients)), **options)
    return [name for name, probed in audited.probes.items() if probed.flagged]


@pytest.fixture(scope="module")
def phantoms():
    return [make_phantom(slices=4, size=64, seed=seed) for seed in range(30)]


def test_at_most_two_of_twenty_clean_cohorts_are_flagged(phantoms):
    clear = [summarise(phantom.scan) for phantom in phantoms]
    ill = [summarise(plant_lesion(phantom, [1, 2]).scan) for phantom in phantoms]
    alarms = 0
    for seed in range(20):
        labels = np.random.default_rng(seed).permutation(30) < 15
        scans = [(ill if label else clear)[index] for index, label in enumerate(labels)]
        alarms += bool(flagged(probe_features(scans, {}), labels, seed=seed))
    assert alarms <= 2


@pytest.mark.parametrize("place, found", [((2, 3), [OUTSIDE]), ((32, 30), [])])
def test_one_bright_pixel_is_a_shortcut_only_outside_the_body(phantoms, place, found):
    labels, scans = np.arange(30) % 2, []
    for index, (phantom, label) in enumerate(zip(phantoms, labels, strict=True)):
        pixels = phantom.scan.pixels.copy()
        if label:
            pixels[index % 4, *place] = 300
        scans.append(summarise(replace(phantom.scan, pixels=pixels)))
    assert flagged(probe_features(scans, {}), labels) == found


@pytest.mark.parametrize(
    "probe, field, values",
    [
        ("contrast agent", "contrast", (False, True)),
        ("series description", "description_key", "ab"),
    ],
)
def test_contrast_and_description_are_probed_where_they_are_known(phantoms, probe, field, values):
    labels, scans = np.arange(30) % 2, [summarise(phantom.scan) for phantom in phantoms]

    def having(scan, value):
        acquisition = scan.acquisition.model_copy(update={field: value})
        return scan.model_copy(update={"acquisition": acquisition})

    told = [having(scan, values[label]) for scan, label in zip(scans, labels, strict=True)]
    assert flagged(probe_features(told, {}), labels) == [probe]
    assert probe_features([having(scan, None) for scan in scans], {})[probe].size == 0


@pytest.mark.parametrize("columns", [("Age\n(years)", "Gender"), ("PatientAge", "patient_sex"), ()])
def test_age_and_sex_come_from_the_table_or_the_headers(phantoms, columns):
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    male = random.random(200) < np.where(labels, 0.85, 0.3)
    ages = random.normal(50 + 12 * labels, 10).round()
    plain = summarise(phantoms[0].scan)
    scans, rows = [plain] * 200, [{"stage": "2"}] * 200
    assert not any(features.size for features in demographic_features(scans, rows).values())
    people = list(zip(ages, np.where(male, "M", "F"), strict=True))
    if columns:
        rows = [dict(zip(columns, (f"{age:03.0f}Y", sex), strict=True)) for age, sex in people]
    else:
        scans = [plain.model_copy(update={"age_years": age, "sex": sex}) for age, sex in people]
    found = score_alone(demographic_features(scans, rows), labels, list(map(str, range(200))), 0)
    assert found["sex"].value == pytest.approx(roc_auc_score(labels, male))
    assert found["age"].value == pytest.approx(roc_auc_score(labels, ages), abs=0.03)
    assert found["age and sex"].value > max(found["age"].value, found["sex"].value)


def test_a_site_scores_the_auroc_of_its_own_indicator():
    random = np.random.default_rng(0)
    labels = np.arange(120) % 2
    site = random.random(120) < np.where(labels, 0.8, 0.2)
    probes = {"site": site[:, None] * 1.0, "noise": random.random((120, 3))}
    audited = audit_label(probes, labels * 1.0, list(map(str, range(120))))
    assert audited.probes["site"].auroc.value == pytest.approx(roc_auc_score(labels, site))
    for name, probed in audited.probes.items():
        assert probed.flagged == (name == "site") == (probed.auroc.value > audited.flagged_above)


def test_the_luckiest_of_many_idle_probes_is_not_flagged():
    random = np.random.default_rng(1)
    labels = np.arange(60) % 2
    probes = {str(index): random.random((60, 1)) for index in range(150)}
    luckiest = max(probes, key=lambda name: abs(roc_auc_score(labels, probes[name]) - 0.5))
    assert flagged({luckiest: probes[luckiest]}, labels) == [luckiest]
    assert flagged(probes, labels) == []


def test_repeated_scans_of_a_few_patients_are_not_more_evidence():
    patients = np.arange(8).repeat(20)
    probes, labels = {"size": np.array([1.0, 2, 3, 5, 4, 6, 7, 8])[patients, None]}, patients > 3
    assert flagged(probes, labels) == ["size"]
    assert flagged(probes, labels, patients) == []


def test_a_probe_cannot_memorise_and_unknown_labels_are_ignored():
    labels = np.append(np.arange(40) % 2, [np.nan] * 5)
    audited = audit_label({"name": np.eye(45)}, labels, list(map(str, range(45))))
    assert audited.patients == 40
    assert audited.probes["name"].auroc.value < 0.65


@pytest.mark.parametrize("labels", [[1.0] * 6, [np.nan] * 6, [0.0] * 5 + [1.0]])
def test_without_two_classes_nothing_is_tested(labels):
    assert not audit_label({"x": np.eye(6)}, np.array(labels), list("abcdef")).probes


def test_columns_that_name_a_source():
    assert all(map(names_a_source, ["site", "Site ID", "hospital_name", "ScannerModel", "SITEID"]))
    assert not any(
        map(names_a_source, ["fracture", "parasite", "age", "lesion_site", "BleedSource"])
    )


def test_groups():
    assert divide("sex", ["M", "f", "m ", "", "F"]) == {"(blank)": [3], "f": [1, 4], "M": [0, 2]}
    ages = divide("age", [*map(str, range(10, 100, 10)), "n/a"])
    assert ages == {
        "10 to 30": [0, 1, 2],
        "40 to 60": [3, 4, 5],
        "70 to 90": [6, 7, 8],
        "(blank)": [9],
    }
    assert worth_dividing("fracture", list("010011"))
    assert not worth_dividing("surname", list("abcdef"))
    assert not worth_dividing("modality", ["CT"] * 6)
