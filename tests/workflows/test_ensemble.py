"""Twins are trained once, and one member of each fold scores new scans."""

import numpy as np
import pytest
import torch

import ctmil
from ctmil.methods.dense.method import DenseMethod
from tests.tiny import TINY, write_squares, write_table

KINDS = [0, 1, 2] * 6


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    root = tmp_path_factory.mktemp("twins")
    names = write_squares(root / "scans", KINDS, slices=2)
    kinds, ill = np.array(["normal", "bright", "dark"])[KINDS], [0, 1, 1, 0, 1, None] * 3
    folds = np.arange(len(names)) // 6
    return root / "scans", write_table(root / "t.csv", scan=names, kind=kinds, ill=ill, fold=folds)


def train(cohort, out, changes=()):
    fitted, fit = [], DenseMethod.fit

    def spy(method, member, data, trainer):
        fitted.append({case.fold for case in data.training})
        return fit(method, member, data, trainer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(DenseMethod, "fit", spy)
        run = ctmil.train(*cohort, out=out, label=["kind", "ill"], set=TINY | dict(changes))
    return run, fitted


@pytest.fixture(scope="module")
def shared(cohort, tmp_path_factory):
    return train(cohort, tmp_path_factory.mktemp("run"))


def test_twins_give_what_members_trained_apart_give(cohort, shared, tmp_path):
    run, fitted = shared
    # A patience that is never used up keeps the twins apart, and changes nothing else.
    apart, each = train(cohort, tmp_path, {"training.patience": 99})
    assert (len(fitted), len(each)) == (3, 6)
    assert run.scans.equals(apart.scans)
    assert run.slices.equals(apart.slices)


def test_a_twin_shows_no_loss_on_its_held_out_patients(shared):
    shown = [
        ["validation" in history[0] for history in members]
        for members in shared[0].metrics["histories"].values()
    ]
    assert shown == [[True, True], [False, True], [False, False]]


def test_new_scans_are_scored_by_a_different_network_of_each_fold(cohort, shared):
    model, scan = ctmil.load(shared[0].out), cohort[0] / "001"
    chosen = [member for (member,) in model.for_new_scans().members]
    assert len({member.network.cell.weight.sum().item() for member in chosen}) == 3
    before, of_fold = (
        model.predict(scan).probabilities,
        model.of_fold(0).predict(scan).probabilities,
    )
    for member in {member for fold in model.members for member in fold} - set(chosen):
        member.network.priors.data += torch.tensor([1.0, 0, 0, 1])
    assert model.predict(scan).probabilities == before
    assert model.of_fold(0).predict(scan).probabilities != of_fold
