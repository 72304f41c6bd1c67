"""Operating points and p-values, against scikit-learn, textbook formulas and simulations."""

import numpy as np
import pytest
from scipy import optimize, special, stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

from ctmil.evaluation import operating
from ctmil.evaluation.intervals import Estimate
from ctmil.evaluation.metrics import mean_auroc_difference, paired_differences

GAP = 1.5


def draw(rng, positives, negatives, scans=1):
    """A patient's scans share most of their noise. The probabilities are the true ones."""
    count = positives + negatives
    patients = np.arange(count).repeat(scans)
    labels = (rng.random(count) < positives / count)[patients].astype(float)
    noise = 0.8 * rng.normal(size=count)[patients] + 0.6 * rng.normal(size=len(patients))
    log_odds = GAP * (GAP * labels + noise - GAP / 2) + np.log(positives / negatives)
    return labels, special.expit(log_odds), patients


@pytest.mark.parametrize("seed", range(5))
def test_the_figures_are_those_of_scikit_learn(seed):
    labels, probabilities, patients = draw(np.random.default_rng(seed), 30, 47 + seed)
    probabilities = (probabilities**2).round(2).clip(0.01, 0.99)
    found = operating.operating_points(labels, probabilities, patients)
    false, true, _ = roc_curve(labels, probabilities, drop_intermediate=False)
    best = true[false <= 0.1 + 1e-12].max()
    assert found.sensitivity_at_90_specificity.value == pytest.approx(best)
    scores = special.logit(probabilities)
    free = LogisticRegression(alpha=0, tol=1e-10).fit(scores[:, None], labels)
    assert found.calibration_slope.value == pytest.approx(free.coef_.item(), abs=1e-4)
    shift = optimize.brentq(lambda a: special.expit(scores + a).mean() - labels.mean(), -9, 9)
    assert found.calibration_intercept.value == pytest.approx(shift)
    (_, alarms), (_, hits) = confusion_matrix(labels, probabilities >= 0.2)
    benefit = operating.net_benefit(labels, probabilities, np.array([0.2]))
    assert benefit == pytest.approx((hits - alarms / 4) / len(labels))


def test_separated_classes_and_confident_errors_do_not_break_the_calibration():
    labels, patients = np.array([0.0, 0, 0, 1, 1, 1]), np.arange(6)
    assert operating.calibration_slope(labels, labels, patients) == Estimate()
    shift = operating.calibration_intercept(labels, np.full(6, 1e-5), patients)
    assert shift.value == pytest.approx(-special.logit(1e-5))


@pytest.mark.parametrize("design", [(15, 15, 1), (36, 46, 1), (30, 90, 4)])
def test_the_intervals_cover_the_truth(design):
    rng = np.random.default_rng(0)
    truths = [stats.norm.cdf(GAP - stats.norm.ppf(0.9)), 1, 0]
    covered = [
        [
            one.value is None or one.low <= truth <= one.high
            for one, truth in zip(vars(found).values(), truths, strict=True)
        ]
        for found in (operating.operating_points(*draw(rng, *design)) for _ in range(250))
    ]
    assert (np.mean(covered, axis=0) > 0.92).all()


def delong(labels, a, b):
    wins = [np.sign(x[labels == 1, None] - x[labels == 0]) / 2 for x in (a, b)]
    gap = wins[0] - wins[1]
    variance = sum(gap.mean(axis).var(ddof=1) / gap.shape[1 - axis] for axis in (0, 1))
    return 2 * stats.norm.sf(abs(gap.mean()) / variance**0.5)


def test_p_values_approach_those_of_delong_and_mcnemar():
    rng = np.random.default_rng(1)
    labels, a, patients = draw(rng, 500, 500)
    b = special.expit(special.logit(a) + rng.normal(scale=0.5, size=len(a)) + 0.1)
    found = paired_differences(labels, a, a > 0.5, b, b > 0.5, patients)
    assert found["auroc"].p_value == pytest.approx(delong(labels, a, b), abs=0.01)
    only_a, only_b = ((labels * (x > 0.5) * (y <= 0.5)).sum() for x, y in ((a, b), (b, a)))
    mcnemar = stats.chi2.sf((only_a - only_b) ** 2 / (only_a + only_b), 1)
    assert found["sensitivity"].p_value == pytest.approx(mcnemar, abs=0.02)


def test_equal_models_rarely_differ_even_with_several_scans_for_each_patient():
    rng, alarms = np.random.default_rng(0), []
    for _ in range(300):
        labels, shared, patients = draw(rng, 20, 20, scans=4)
        a, b = (shared + rng.normal(scale=0.2, size=40)[patients] for _ in range(2))
        gap = paired_differences(labels, a, a > 0.5, b, b > 0.5, patients)["auroc"]
        assert (gap.p_value < 0.05) == (gap.low > 0 or gap.high < 0)
        alarms.append(gap.p_value < 0.05)
    assert 0 < np.mean(alarms) < 0.06


def test_three_classes_differ_by_their_mean_auroc():
    rng = np.random.default_rng(0)
    one_hot = np.eye(3)[np.arange(90) % 3]
    a, b = (signal * one_hot + rng.normal(size=(90, 3)) for signal in (2, 0.3))
    gap = mean_auroc_difference(one_hot, a, b, np.arange(90))
    assert gap.value == pytest.approx(roc_auc_score(one_hot, a) - roc_auc_score(one_hot, b))
    assert gap.p_value < 0.001
