"""Tables and surveyed scans for the tests, without any image files."""

from pathlib import Path

import numpy as np

from ctmil.cohort import Surveyed, assemble, read_labels
from ctmil.config.inputs import Table
from ctmil.scans import Scan, ScanSource, summarise

_SUMMARY = summarise(Scan(np.zeros((1, 16, 16), np.int16), hounsfield=True))


def scan(name, slices=3, *, first=0, pixels=None, aliases=(), **summary):
    """Scans have identical pixels when they are given the same `pixels` word."""
    fields = {
        "content_hash": pixels or name,
        "likeness": None,
        "shape": (slices, 16, 16),
        "slice_numbers": tuple(range(first, first + slices)),
    }
    source = ScanSource(name, Path("scans") / name, (), aliases)
    return Surveyed(source, _SUMMARY.model_copy(update=fields | summary), None)


def scans(names, slices=3):
    return [scan(name, slices) for name in names]


def broken(name, files=()):
    source = ScanSource(name, Path("scans") / name, tuple(map(Path, files)))
    return Surveyed(source, None, "the file is cut short")


def write(folder, text, name="labels.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def labels_of(folder, text, targets=None, **table):
    return read_labels(write(folder, text), Table(**table), targets=targets)


def cohort_of(folder, text, surveyed, *, folds=None, skip=False, targets=None, **table):
    labels = labels_of(folder, text, targets, **table)
    return assemble(surveyed, labels, folds=folds, seed=0, skip_unreadable=skip)


def plain(values):
    """An array as lists, with None for NaN, so that it can be compared with ==."""
    return np.where(np.isnan(values), None, values).tolist()


def fatal(cohort):
    return "\n".join(problem.message for problem in cohort.problems if problem.fatal)


def notes(cohort):
    return "\n".join(problem.message for problem in cohort.problems if not problem.fatal)
