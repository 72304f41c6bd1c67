import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression

from ctmil.tasks.platt import fit_platt, fit_softmax


@pytest.mark.parametrize("scale", [0.05, 1, 300])
def test_with_many_rows_it_is_logistic_regression(scale):
    random = np.random.default_rng(0)
    logits = random.normal(2, 3, size=5000)
    labels = (random.random(5000) < expit(0.4 * logits - 2)).astype(float)
    labels[:100] = np.nan
    model = LogisticRegression(alpha=1e-9).fit(logits[100:, None], labels[100:])
    slope, intercept = fit_platt(logits * scale, labels)
    assert [slope * scale, intercept] == pytest.approx([*model.coef_[0], *model.intercept_], 0.01)


def test_ten_separable_patients_do_not_give_certainty():
    logits, labels = np.r_[-9:-4, 5:10], np.repeat([0, 1], 5)
    slope, intercept = fit_platt(logits, labels)
    assert expit(slope * 7 + intercept) == pytest.approx(6 / 7, abs=0.06)
    assert intercept == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("rows", [2, 10, 5000])
def test_the_ranking_is_never_reversed(rows):
    logits = np.linspace(-3, 3, rows)
    slope, intercept = fit_platt(logits, logits < 0)
    assert 0 < slope < 0.3
    assert np.all(np.diff(expit(slope * logits + intercept)) > 0)


def test_with_nothing_to_learn():
    assert fit_platt([1, 2], [1, 1]) == fit_platt([], []) == (1, 0)
    slope, intercept = fit_platt(np.full(400, 3.0), np.arange(400) < 100)
    assert expit(slope * 3 + intercept) == pytest.approx(0.25, abs=0.01)


def test_multiclass_recovers_planted_values():
    random = np.random.default_rng(0)
    logits = random.normal(size=(6000, 3)) * 4 + [5, 0, 0]
    one_hot = random.multinomial(1, softmax(0.3 * logits + [-1, 0, 1], axis=1))
    slope, intercepts = fit_softmax(logits, one_hot)
    assert slope == pytest.approx(0.3, abs=0.02)
    assert intercepts == pytest.approx([-1, 0, 1], abs=0.08)


def test_an_absent_class_stays_possible():
    one_hot = np.eye(3)[[0, 0, 1, 1]]
    slope, intercepts = fit_softmax(5 * one_hot, one_hot)
    assert 0.01 < softmax(slope * 5 * one_hot[0] + intercepts)[2] < 0.2


def test_a_row_of_weight_three_counts_as_three_rows():
    random = np.random.default_rng(0)
    logits = random.normal(size=4000)
    labels = random.random(4000) < expit(logits)
    model = LogisticRegression(alpha=1e-9).fit(
        logits[:, None], labels, sample_weight=1 + 2 * labels
    )
    fitted = fit_platt(logits, labels, 1 + 2 * labels)
    assert fitted == pytest.approx([*model.coef_[0], *model.intercept_], 0.01)


def test_rows_of_one_class_give_the_odds_of_training():
    assert fit_platt([1, 2], [0, 0], prevalence=0.2) == pytest.approx((1, np.log(1 / 4)))
