import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn import metrics as sk

from ctmil.evaluation import (
    Estimate,
    binary_metrics,
    multiclass_metrics,
    paired_differences,
    within_scan_auroc,
)

UNDEFINED = Estimate(None, None, None)


def sample(seed, rows=150, patients=30):
    """Scores are rounded so that many tie."""
    random = np.random.default_rng(seed)
    labels = (random.random(rows) < 0.35).astype(float)
    scores = (1 / (1 + np.exp(0.5 - labels - random.normal(size=rows)))).round(1)
    return labels, scores, scores >= 0.5, random.permutation(rows) % patients


def reference(labels, scores, predicted):
    return {
        "auroc": sk.roc_auc_score(labels, scores),
        "average_precision": sk.average_precision_score(labels, scores),
        "accuracy": sk.accuracy_score(labels, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(labels, predicted),
        "sensitivity": sk.recall_score(labels, predicted),
        "specificity": sk.recall_score(labels, predicted, pos_label=0),
        "precision": sk.precision_score(labels, predicted),
        "npv": sk.precision_score(labels, predicted, pos_label=0),
        "f1": sk.f1_score(labels, predicted),
        "brier": sk.brier_score_loss(labels, scores),
    }


def values(estimates):
    return {name: estimate.value for name, estimate in estimates.items()}


@pytest.mark.parametrize("seed", range(3))
def test_values_match_scikit_learn_and_ignore_unknown_labels(seed):
    labels, scores, predicted, patients = sample(seed)
    labels[:20] = scores[:5] = np.nan
    expected = reference(labels[20:], scores[20:], predicted[20:])
    assert values(binary_metrics(labels, scores, predicted, patients)) == pytest.approx(expected)


def test_with_many_patients_intervals_are_those_of_a_plain_resampling():
    arrays = [np.tile(array, 2) for array in sample(0, rows=1500, patients=500)]
    members = np.argsort(arrays[3], kind="stable").reshape(500, -1)
    plain = [
        values(binary_metrics(*(array[members[drawn].ravel()] for array in arrays)))
        for drawn in np.random.default_rng(7).integers(500, size=(400, 500))
    ]
    for name, found in binary_metrics(*arrays).items():
        width = 3.92 * np.std([figures[name] for figures in plain])
        assert found.high - found.low == pytest.approx(width, rel=0.15), name


@pytest.mark.parametrize("right, count", [(8, 8), (0, 8), (7, 10), (31, 36)])
def test_a_proportion_of_patients_has_the_exact_binomial_interval(right, count):
    called = np.arange(count) < right
    found = binary_metrics(np.ones(count), called, called, np.arange(count))["sensitivity"]
    assert [found.low, found.high] == pytest.approx(binomtest(right, count).proportion_ci())


def test_a_perfect_auroc_is_uncertain_and_less_so_with_more_patients():
    few, many = (
        binary_metrics(*[np.arange(count) % 2] * 3, np.arange(count))["auroc"]
        for count in (16, 200)
    )
    assert 0.7 < few.low < 0.85 and 0.97 < many.low < 0.99 and few.high == 1


def test_models_that_decide_alike_on_a_few_patients_may_still_differ():
    labels = np.arange(16) % 2
    gap = paired_differences(labels, labels, labels, 0.9 * labels, labels, np.arange(16))
    assert gap["sensitivity"].low < -0.2 and gap["sensitivity"].high > 0.2


def test_repeating_and_shuffling_a_patients_rows_adds_no_certainty():
    arrays = sample(1)
    order = np.random.default_rng(0).permutation(150 * 20) % 150
    repeated = binary_metrics(*(array[order] for array in arrays))
    for name, once in binary_metrics(*arrays).items():
        assert vars(repeated[name]) == pytest.approx(vars(once))


def test_what_is_undefined_is_none():
    found = binary_metrics([1, 1], [0.2, 0.4], [0, 0], ["a", "b"])
    defined = {name for name, estimate in found.items() if estimate != UNDEFINED}
    assert defined == {"accuracy", "sensitivity", "npv", "f1", "brier"}
    assert binary_metrics([0, 1], [0.2, 0.4], [0, 1], ["a", "a"])["auroc"] == Estimate(
        1, None, None
    )
    assert set(binary_metrics([np.nan], [0.5], [1], ["a"]).values()) == {UNDEFINED}
    assert set(binary_metrics([], [], [], []).values()) == {UNDEFINED}
    assert set(multiclass_metrics([[np.nan] * 3], [[1, 0, 0]], ["a"]).values()) == {UNDEFINED}
    assert within_scan_auroc([1, 0], [0.2, 0.3], ["a", "b"]) == UNDEFINED
    assert within_scan_auroc([np.nan], [0.2], ["a"]) == UNDEFINED


@pytest.mark.parametrize(
    ("labels", "scores"), [([0, 2], [0.1, 0.2]), ([0, 1], [0.1, np.nan]), ([0, 1], [0.1])]
)
def test_arrays_that_make_no_sense_are_rejected(labels, scores):
    with pytest.raises(ValueError):
        binary_metrics(labels, scores, [0, 1], ["a", "b"])


def test_means_and_differences_over_seeds():
    labels, first, _, patients = sample(2)
    runs = np.stack([first, np.roll(first, 1)])
    each = [reference(labels, run, run >= 0.5) for run in runs]
    mean = {name: (each[0][name] + each[1][name]) / 2 for name in each[0]}
    assert values(binary_metrics(labels, runs, runs >= 0.5, patients)) == pytest.approx(mean)
    found = paired_differences(labels, runs[:1], runs[:1] >= 0.5, runs, runs >= 0.5, patients)
    assert values(found) == pytest.approx({name: each[0][name] - mean[name] for name in mean})


def test_differences_are_paired():
    labels, scores, predicted, patients = sample(3)
    found = paired_differences(labels, scores, predicted, scores, predicted, patients)
    assert {(d.value, d.low, d.high, d.p_value) for d in found.values()} == {(0, 0, 0, 1)}


def test_multiclass_matches_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.choice(3, size=120, p=[0.6, 0.3, 0.1])
    one_hot = np.eye(3)[truth]
    scores = np.exp(one_hot + random.normal(size=(120, 3)))
    scores /= scores.sum(axis=1, keepdims=True)
    expected = {
        "accuracy": sk.accuracy_score(truth[5:], scores[5:].argmax(axis=1)),
        "balanced_accuracy": sk.balanced_accuracy_score(truth[5:], scores[5:].argmax(axis=1)),
        "auroc": sk.roc_auc_score(truth[5:], scores[5:], multi_class="ovr"),
    }
    with_absent_class = [np.pad(array, [(0, 0), (0, 1)]) for array in (one_hot, scores)]
    for labels, probabilities in [(one_hot, scores), with_absent_class]:
        labels[:5] = np.nan
        found = multiclass_metrics(labels, probabilities, np.arange(120) // 2)
        assert values(found) == pytest.approx(expected)
        assert all(one.low < one.value < one.high for one in found.values())


def test_within_scan_auroc_is_the_mean_over_mixed_scans():
    labels, scores, _, scans = sample(4)
    mixed = [scan for scan in range(30) if np.ptp(labels[scans == scan])]
    assert len(mixed) < 30
    expected = np.mean([sk.roc_auc_score(labels[scans == s], scores[scans == s]) for s in mixed])
    found = within_scan_auroc(labels, scores + scans, scans)
    assert found.low < found.value == pytest.approx(expected)
    assert within_scan_auroc(labels, scores, scans, np.zeros(150)).low is None
    assert within_scan_auroc(labels, [scores, -scores], scans).value == pytest.approx(0.5)
