import numpy as np
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from ctmil.report.figures import calibration_points, precision_recall_points, roc_points


def test_curves_have_the_areas_that_scikit_learn_gives():
    random = np.random.default_rng(0)
    scores = random.random(20_000).round(2)
    labels = (random.random(20_000) < scores) * 1.0
    x, y, _ = roc_points(labels, scores)
    assert np.trapezoid(y, x) == pytest.approx(roc_auc_score(labels, scores))
    x, y, _ = precision_recall_points(labels, scores)
    assert np.trapezoid(y, x) == pytest.approx(average_precision_score(labels, scores))
    x, y, _ = calibration_points(labels, scores**2)
    np.testing.assert_allclose(y, np.sqrt(x), atol=0.04)
