"""A seeded simulation shows that the intervals cover the truth."""

import numpy as np
import pytest
from scipy.stats import norm

from ctmil.evaluation import binary_metrics


@pytest.mark.parametrize(
    "positives, negatives, most_scans, level, spread",
    [(8, 60, 1, 0.8, 2), (8, 8, 4, 0.97, 1), (10, 30, 4, 0.9, 1), (36, 46, 3, 0.7, 1)],
)
def test_intervals_cover_the_truth_and_are_not_much_wider_than_they_must_be(
    positives, negatives, most_scans, level, spread
):
    random, count = np.random.default_rng(0), positives + negatives
    signal = norm.ppf(level) * np.hypot(1, spread)
    threshold = signal - spread * norm.ppf(level)
    truth = {"auroc": level, "sensitivity": level, "specificity": norm.cdf(threshold)}
    runs = []
    for _ in range(500):
        patients = np.arange(count).repeat(random.integers(1, most_scans + 1, count))
        labels = patients < positives
        noise = 0.8 * random.normal(size=count)[patients] + 0.6 * random.normal(size=len(labels))
        scores = np.where(labels, signal + spread * noise, noise) - threshold
        runs.append(binary_metrics(labels, 1 / (1 + np.exp(-scores)), scores > 0, patients))
    for name, true in truth.items():
        value, low, high = np.array([[*vars(run[name]).values()] for run in runs]).T
        assert np.mean((low <= true) & (true <= high)) >= 0.93, name
        if level < 0.9:
            assert np.mean(high - low) < 1.3 * 3.92 * value.std(), name
