"""Whether a label can be predicted from things that should say nothing about it.

Each probe is a small learner, scored out of fold. All of them are fitted again to shuffled labels,
and a probe's p-value is the share of shuffles in which the *best* probe does as well (the max-T
method of Westfall and Young). That controls for their number, however they are correlated.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

from ctmil.evaluation.bootstrap import Estimate, Floats, Indices
from ctmil.evaluation.metrics import auroc

FALSE_ALARM_RATE = 0.01
"""The greatest chance that a cohort without a shortcut gets any flag."""

_FOLDS = 10
_SHUFFLES = 1000
_MOST_PER_CLASS = 1000


@dataclass(frozen=True)
class Probed:
    auroc: Estimate
    p_value: float
    """Adjusted for the number of probes and targets."""
    flagged: bool


@dataclass(frozen=True)
class Audited:
    patients: int
    flagged_above: float | None
    """The AUROC that a probe has to exceed. None when there is nothing to test."""
    probes: dict[str, Probed]


def audit_label(
    probes: Mapping[str, Floats],
    labels: NDArray[np.floating],
    patients: Sequence[str],
    *,
    targets: int = 1,
    seed: int = 0,
) -> Audited:
    """A probe is [scan, feature]. `targets` is how many labels share the false-alarm rate."""
    random = np.random.default_rng(seed)
    chosen = _one_scan_each(labels, patients, random)
    truth = labels[chosen].astype(np.float64)
    varied = {name: _standardised(features[chosen]) for name, features in probes.items()}
    varied = {name: features for name, features in varied.items() if features.size}
    if not varied or min(truth.sum(), (1 - truth).sum()) < 2:
        return Audited(len(chosen), None, {})
    # These folds ignore the labels, so that shuffled labels are exchangeable with the real ones.
    # The run's own folds would not do: one that leaves out a site hides that site from its probe.
    folds = random.permutation(len(chosen)) % _FOLDS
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
        estimate = auroc(truth, scores[0], chosen, seed=seed)
        results[name] = Probed(estimate, p_value, p_value <= FALSE_ALARM_RATE)
    return Audited(len(chosen), float(best[-round(FALSE_ALARM_RATE * _SHUFFLES)]), results)


def _one_scan_each(
    labels: NDArray[np.floating], patients: Sequence[str], random: np.random.Generator
) -> Indices:
    """A patient's scans are not independent, so one drawn at random stands for them."""
    known = random.permutation(np.flatnonzero(~np.isnan(labels)))
    chosen = known[np.sort(np.unique(np.asarray(patients)[known], return_index=True)[1])]
    return np.concatenate([chosen[labels[chosen] == value][:_MOST_PER_CLASS] for value in (0, 1)])


def _standardised(features: Floats) -> Floats:
    """Ranks, so that neither units nor outliers matter. Constant columns are dropped."""
    if len(features) == 0:
        return features
    ranks = rankdata(features, axis=0)
    ranks = ranks[:, np.ptp(ranks, axis=0) > 0]
    return np.asarray((ranks - ranks.mean(axis=0)) / ranks.std(axis=0))


def _out_of_fold(features: Floats, labels: Floats, folds: Indices) -> Floats:
    """[labelling, scan]: a vote in which a feature weighs the cube of its covariance with the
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
