import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score

from ctmil.evaluation import choose_threshold, fit_calibration, fit_multiclass_calibration


@pytest.mark.parametrize("scale", [0.05, 1, 300])
def test_with_many_rows_it_is_logistic_regression(scale):
    random = np.random.default_rng(0)
    logits = random.normal(2, 3, size=5000)
    labels = (random.random(5000) < expit(0.4 * logits - 2)).astype(float)
    labels[:100] = np.nan
    model = LogisticRegression(C=1e9).fit(logits[100:, None], labels[100:])
    slope, intercept = fit_calibration(logits * scale, labels)
    assert [slope * scale, intercept] == pytest.approx([*model.coef_[0], *model.intercept_], 0.01)


def test_ten_separable_patients_do_not_give_certainty():
    logits, labels = np.r_[-9:-4, 5:10], np.repeat([0, 1], 5)
    slope, intercept = fit_calibration(logits, labels)
    assert expit(slope * 7 + intercept) == pytest.approx(6 / 7, abs=0.06)
    assert intercept == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("rows", [2, 10, 5000])
def test_the_ranking_is_never_reversed(rows):
    logits = np.linspace(-3, 3, rows)
    slope, intercept = fit_calibration(logits, logits < 0)
    assert 0 < slope < 0.3
    assert np.all(np.diff(expit(slope * logits + intercept)) > 0)


def test_with_nothing_to_learn():
    assert fit_calibration([1, 2], [1, 1]) == fit_calibration([], []) == (1, 0)
    slope, intercept = fit_calibration(np.full(400, 3.0), np.arange(400) < 100)
    assert expit(slope * 3 + intercept) == pytest.approx(0.25, abs=0.01)


def test_multiclass_recovers_planted_values():
    random = np.random.default_rng(0)
    logits = random.normal(size=(6000, 3)) * 4 + [5, 0, 0]
    one_hot = random.multinomial(1, softmax(0.3 * logits + [-1, 0, 1], axis=1))
    slope, intercepts = fit_multiclass_calibration(logits, one_hot)
    assert slope == pytest.approx(0.3, abs=0.02)
    assert intercepts == pytest.approx([-1, 0, 1], abs=0.08)


def test_an_absent_class_stays_possible():
    one_hot = np.eye(3)[[0, 0, 1, 1]]
    slope, intercepts = fit_multiclass_calibration(5 * one_hot, one_hot)
    assert 0.01 < softmax(slope * 5 * one_hot[0] + intercepts)[2] < 0.2


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_has_better_balanced_accuracy(seed):
    random = np.random.default_rng(seed)
    labels = random.random(60) < 0.25
    scores = expit(labels + random.normal(size=60)).round(1)
    best = max(balanced_accuracy_score(labels, scores >= cut) for cut in np.unique(scores))
    threshold = choose_threshold(scores, labels)
    assert balanced_accuracy_score(labels, scores >= threshold) == pytest.approx(best)


def test_thresholds_lie_between_scores():
    assert choose_threshold([0.1, 0.2, 0.25, 0.4], [0, 0, np.nan, 1]) == pytest.approx(0.3)
    assert choose_threshold([0.1, 0.2], [1, 1]) == choose_threshold([0.3, 0.3], [0, 1]) == 0.5
    assert choose_threshold([], []) == 0.5
