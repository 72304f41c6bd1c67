"""This simulation measures how often the 95% intervals cover the truth, and how wide they are.

    python benchmarks/intervals.py [COHORTS]

A design fixes the numbers of patients and of rows, how alike a patient's rows are, and how scores
are spread. Its true figures come from one very large cohort. The width is given as a multiple of
the range that holds 95% of the estimates themselves, which no honest interval can know.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.special import expit, ndtri

from ctmil.evaluation import (
    binary_metrics,
    multiclass_metrics,
    paired_differences,
    within_scan_auroc,
)
from ctmil.evaluation.metrics import share


@dataclass(frozen=True)
class Design:
    positives: int
    negatives: int
    level: float
    """The sensitivity and the AUROC are near this."""
    most_rows: int = 1
    """A patient has from 1 to this many scans or slices."""
    likeness: float = 0.0
    """This is the correlation between the scores of one patient."""
    spread: str = "equal"
    """Positive scores are as spread as negative ones, twice as `wide`, or partly `missed`."""


def figures(design, random, others=True):
    """Draws one cohort and returns its estimates by name."""
    count = design.positives + design.negatives
    patients = np.arange(count).repeat(random.integers(1, design.most_rows + 1, count))
    labels = patients < design.positives

    def noise():
        shared, own = random.normal(size=count)[patients], random.normal(size=len(patients))
        return design.likeness**0.5 * shared + (1 - design.likeness) ** 0.5 * own

    width, errors = 2 if design.spread == "wide" else 1, noise()
    signal = ndtri(design.level) * np.hypot(1, width)
    threshold = signal - width * ndtri(design.level) if width == 1 else signal / 3
    if design.spread == "missed":
        signal, threshold = 5 * (noise() > ndtri(2 - 2 * design.level)), 1.88
    scores = np.where(labels, signal + width * errors, errors)
    first = (expit(2 * (scores - threshold)), scores > threshold)
    found = binary_metrics(labels, *first, patients)
    if not others:
        return found
    worse = scores + 0.6 * noise() - 0.3 * labels
    second = (expit(2 * (worse - threshold)), worse > threshold)
    gaps = paired_differences(labels, *first, *second, patients)
    found |= {f"{name} difference": gaps[name] for name in ("auroc", "sensitivity", "f1")}
    found["hit rate"] = share(first[1][labels], patients[labels])
    classes = np.eye(3)[np.where(labels, 0, 1 + (patients - design.positives) % 2)]
    logits = np.column_stack([errors, noise(), noise()]) + 1.4 * ndtri(design.level) * classes
    together = multiclass_metrics(classes, logits, patients)
    found |= {f"{name} of 3 classes": together[name] for name in ("auroc", "balanced_accuracy")}
    scans, marked = np.flatnonzero(labels).repeat(12), np.tile(np.arange(12) < 3, labels.sum())
    by_slice = random.normal(size=len(scans)) + marked * scores[scans].clip(0)
    found["auroc within scans"] = within_scan_auroc(marked, by_slice, scans, patients[scans])
    return found


def coverage(design, cohorts, others=True):
    """Returns each figure's coverage, and its mean width over the estimates' own 95% range."""
    random = np.random.default_rng(0)
    # The truth does not depend on the number of rows for each patient.
    times = 50_000 // design.positives
    sizes = {name: getattr(design, name) * times for name in ("positives", "negatives")}
    large = replace(design, **sizes, most_rows=1)
    truth = figures(large, random, others)
    runs, found = [figures(design, random, others) for _ in range(cohorts)], {}
    for name, true in truth.items():
        defined = [run[name] for run in runs if run[name].low is not None]
        value, low, high = np.array([[one.value, one.low, one.high] for one in defined]).T
        covered = np.mean((low <= true.value) & (true.value <= high))
        found[name] = covered, np.mean(high - low) / max(3.92 * value.std(), 1e-9)
    return found


if __name__ == "__main__":
    cohorts, results = int(sys.argv[1]) if sys.argv[1:] else 1000, defaultdict(dict)
    for size, rows, (level, spread) in product(
        [(8, 8), (8, 60), (36, 46), (150, 250)],
        [(1, 0.0), (5, 0.8), (20, 0.3)],
        [(0.6, "equal"), (0.8, "wide"), (0.85, "missed"), (0.97, "equal")],
    ):
        design = Design(*size, level, *rows, spread)
        for name, result in coverage(design, cohorts).items():
            results[name][design] = result
    print("| figure | least coverage | median coverage | width, 8 | 36 | 150 | worst design |")
    for name, by_design in results.items():
        worst = min(by_design, key=by_design.get)
        covered = [result[0] for result in by_design.values()]
        widths = [
            np.median([result[1] for one, result in by_design.items() if one.positives == count])
            for count in (8, 36, 150)
        ]
        cells = [f"{min(covered):.1%}", f"{np.median(covered):.1%}", *(f"{w:.2f}" for w in widths)]
        print("|", " | ".join([name, *cells, str(list(vars(worst).values()))]), "|")
