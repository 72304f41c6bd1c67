import numpy as np
import pytest

from ctmil.cohort import stratified_folds
from tests.cohort.making import cohort_of, fatal, notes, scans


@pytest.mark.parametrize("seed", range(20))
def test_classes_and_sizes_differ_by_at_most_one(seed):
    random = np.random.default_rng(seed)
    count, folds, classes = random.integers([8, 2, 2], [90, 7, 5])
    one_hot = np.eye(classes)[random.integers(classes, size=count)]
    labels = one_hot[:, 1:] if classes == 2 else one_hot
    fold = stratified_folds([f"p{n}" for n in range(count)], labels, folds, seed)
    table = np.array([one_hot[fold == one].sum(axis=0) for one in range(folds)])
    assert np.ptp(table, axis=0).max() <= 1
    assert np.ptp(table.sum(axis=1)) <= 1


@pytest.mark.parametrize("seed", range(5))
def test_several_targets_with_blanks_and_repeated_patients(seed):
    random = np.random.default_rng(seed)
    patients = random.integers(120, size=200).astype(str)
    labels = (random.random((200, 3)) < [0.5, 0.15, 0.04]).astype(float)
    labels[random.random(labels.shape) < 0.2] = np.nan
    fold = stratified_folds(patients, labels, 5, seed)
    assert len(set(zip(patients, fold, strict=True))) == len(set(patients))
    for column in labels.T:
        assert np.ptp([len(set(patients[(fold == f) & (column == 1)])) for f in range(5)]) <= 2
    assert np.ptp([len(set(patients[fold == f])) for f in range(5)]) <= 3

    order = random.permutation(200)
    assert (stratified_folds(patients[order], labels[order], 5, seed) == fold[order]).all()
    assert (stratified_folds(patients, labels, 5, seed + 1) != fold).any()


def test_without_labels_patients_are_still_dealt_out():
    for labels in (np.zeros((6, 0)), np.full((6, 1), np.nan)):
        assert np.bincount(stratified_folds(list("abcdef"), labels, 3, 0)).tolist() == [2, 2, 2]


def split(folder, labels, cells=None, folds=3, **table):
    names = [f"s{n}" for n in range(len(labels))]
    header, columns = "scan,y", [names, labels]
    if cells is not None:
        header, columns = f"scan,y,{table.get('fold_column', 'fold')}", [*columns, cells]
    text = "\n".join([header, *map(",".join, zip(*columns, strict=True))])
    return cohort_of(folder, text, scans(names), folds=folds, **table)


def test_the_tables_numbers_are_kept(tmp_path):
    cohort = split(tmp_path, "010101", ["7", "7.0", "1", "01", "3", "3"], folds=5)
    assert [case.fold for case in cohort.cases] == [7, 7, 1, 1, 3, 3]
    assert (cohort.fold_names, cohort.problems) == ({1: "1", 3: "3", 7: "7"}, ())


def test_names_give_a_fold_each(tmp_path):
    cohort = split(tmp_path, "010101", ["W", "w", "E", "E", "N", "N"], fold_column="site")
    assert [case.fold for case in cohort.cases] == [2, 2, 0, 0, 1, 1]
    assert cohort.fold_names == {0: "E", 1: "N", 2: "W"}


@pytest.mark.parametrize(
    ("labels", "cells", "folds", "message"),
    [
        ("0000011", None, 3, "Class '1' of 'y' has 2 patients"),
        ("0000111", None, 2, "more folds with --set validation.folds=N"),
        ("000111", None, 7, "6 patients cannot fill 7 folds"),
        ("000000111", "001122001", 3, "Move some out of fold 0"),
        ("000111", "000000", 3, "every scan is in fold 0"),
        ("0001110", [*"012012", ""], 3, "no fold for 1 scan: 's6'"),
    ],
)
def test_folds_that_cannot_be_trained_on(tmp_path, labels, cells, folds, message):
    assert message in fatal(split(tmp_path, labels, cells, folds))


def test_three_patients_of_a_class_are_enough(tmp_path):
    cohort = split(tmp_path, "0000000111", folds=5)
    assert not fatal(cohort)
    assert "3 patients and none in fold" in notes(cohort)


def test_a_patient_in_two_folds(tmp_path):
    text = "scan,patient,fold,y\na,p,0,1\nb,p,1,0\n"
    assert "'p' (scans 'a', 'b') is in the folds 0, 1" in fatal(
        cohort_of(tmp_path, text, scans("ab"), folds=2)
    )
    assert not cohort_of(tmp_path, text, scans("ab"), folds=None).problems


def test_negative_slices_of_positive_scans_are_a_class(tmp_path):
    text = "scan,slice,y\n" + "".join(f"{name},0,0\n{name},1,1\n" for name in "abcd")
    cohort = cohort_of(tmp_path, text, scans("abcd"), folds=2)
    assert not fatal(cohort)
    assert "No whole scan is known to be in class '0'" in notes(cohort)
