"""The audit asks whether a label can be predicted from things that should not tell it.

Each probe is a small learner, scored out of fold. All of them are fitted again to shuffled labels,
and a probe's p-value is the share of shuffles in which the *best* probe does as well (the max-T
method of Westfall and Young). That controls for their number, however they are correlated.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from ctmil.evaluation.intervals import Floats, Indices
from ctmil.evaluation.metrics import auroc
from ctmil.evaluation.results import Estimates, ProbeResult, TargetAudit

FALSE_ALARM_RATE = 0.01
"""This is the greatest chance that a cohort without a shortcut gets any flag."""

_FOLDS = 10
_SHUFFLES = 1000
_MOST_PER_CLASS = 1000


def audit_label(
    probes: Mapping[str, Floats],
    labels: NDArray[np.floating],
    patients: Sequence[str],
    *,
    targets: int = 1,
    seed: int = 0,
) -> TargetAudit:
    """A probe is [scan, feature]. `targets` is how many labels share the false-alarm rate."""
    random = np.random.default_rng(seed)
    varied, truth, folds = _sample(probes, labels, patients, random)
    if not varied:
        return TargetAudit(len(truth), None, {})
    by_chance = []
    for _ in range(targets):
        shuffled = random.permuted(np.tile(truth, (_SHUFFLES, 1)), axis=1)
        aurocs = [_aurocs(_out_of_fold(one, shuffled, folds), shuffled) for one in varied.values()]
        by_chance.append(np.max(aurocs, axis=0))
    best = np.sort(np.concatenate(by_chance))
    results = {}
    for name, features in varied.items():
        scores = _out_of_fold(features, truth[None], folds)
        as_good = int((best >= _aurocs(scores, truth[None])[0]).sum())
        p_value = min(targets * (as_good + 1) / (len(best) + 1), 1.0)
        estimate = auroc(truth, scores[0], np.arange(len(truth)))
        results[name] = ProbeResult(estimate, p_value, p_value <= FALSE_ALARM_RATE)
    return TargetAudit(len(truth), float(best[-round(FALSE_ALARM_RATE * _SHUFFLES)]), results)


def score_alone(
    probes: Mapping[str, Floats], labels: NDArray[np.floating], patients: Sequence[str], seed: int
) -> Estimates:
    """Scores probes as the audit does, but tests none, and so adds no false alarm."""
    varied, truth, folds = _sample(probes, labels, patients, np.random.default_rng(seed))
    return {
        name: auroc(truth, _out_of_fold(features, truth[None], folds)[0], np.arange(len(truth)))
        for name, features in varied.items()
    }


def _sample(
    probes: Mapping[str, Floats],
    labels: NDArray[np.floating],
    patients: Sequence[str],
    random: np.random.Generator,
) -> tuple[dict[str, Floats], Floats, Indices]:
    """Returns the probes that can be tested, the labels and the folds, with a scan per patient."""
    chosen = _one_scan_each(labels, patients, random)
    truth = labels[chosen].astype(np.float64)
    enough = min(truth.sum(), (1 - truth).sum()) >= 2
    scaled = {
        name: _standardised(one[chosen]) for name, one in probes.items() if enough and one.size
    }
    # These folds ignore the labels, so that shuffled labels are exchangeable with the real ones.
    # The run's own folds would not do: one that leaves out a site hides that site from its probe.
    folds = random.permutation(len(chosen)) % _FOLDS
    return {name: features for name, features in scaled.items() if features.size}, truth, folds


def _one_scan_each(
    labels: NDArray[np.floating], patients: Sequence[str], random: np.random.Generator
) -> Indices:
    """A patient's scans are not independent, so one drawn at random stands for them."""
    known = random.permutation(np.flatnonzero(~np.isnan(labels)))
    chosen = known[np.sort(np.unique(np.asarray(patients)[known], return_index=True)[1])]
    return np.concatenate([chosen[labels[chosen] == value][:_MOST_PER_CLASS] for value in (0, 1)])


def _standardised(features: Floats) -> Floats:
    """Uses ranks, so that neither units nor outliers matter. Constant columns are dropped."""
    ranks = rankdata(features, axis=0)
    ranks = ranks[:, np.ptp(ranks, axis=0) > 0]
    return np.asarray((ranks - ranks.mean(axis=0)) / ranks.std(axis=0))


def _out_of_fold(features: Floats, labels: Floats, folds: Indices) -> Floats:
    """Scores [labelling, scan] by a vote. A feature weighs the cube of its covariance with the
    training labels, so that one telling feature is not drowned by many idle ones."""
    scores = np.empty_like(labels)
    totals, positives = labels @ features, labels.sum(axis=1)
    for fold in np.unique(folds):
        held = folds == fold
        own = labels[:, held]
        expected = np.outer(positives - own.sum(axis=1), features[~held].mean(axis=0))
        covariances = (totals - own @ features[held] - expected).round(9)
        weights = covariances * covariances**2
        weights /= np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-30)
        scores[:, held] = weights @ features[held].T
    # Rounding error must not break a tie between scans with the same features.
    return scores.round(9)


def _aurocs(scores: Floats, labels: Floats) -> Floats:
    positives = labels[0].sum()
    wins = (rankdata(scores, axis=1) * labels).sum(axis=1) - positives * (positives + 1) / 2
    return np.asarray(wins / (positives * (labels.shape[1] - positives)))
