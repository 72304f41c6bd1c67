"""The real data that the benchmarks share."""

import os
from pathlib import Path

import numpy as np

from ctmil.preprocessing.prepare import Prepared, Recipe
from ctmil.scans import find_scans

DATA = Path(os.environ.get("CTMIL_DATA", Path(__file__).parents[2] / "shared" / "data"))
PLAIN_BASELINE = DATA.with_name("plain_baseline.py")
HEAD_SCANS = DATA / "ct-ich" / "Patients_CT"
SCAN_LABELS, SLICE_LABELS = DATA / "ct-ich" / "scans.csv", DATA / "ct-ich" / "slices.csv"


def head_samples(recipe: Recipe, count: int) -> list[Prepared]:
    """One slice at random from each of as many real scans."""
    rng, samples = np.random.default_rng(0), []
    for source in rng.permutation(find_scans(HEAD_SCANS))[:count]:
        scan = source.read()
        index = rng.integers(len(scan.pixels))
        samples.append(recipe.prepare(scan, slice(index, index + 1)))
    return samples


def head_slices(count: int, size: int = 256, crop: bool = False) -> np.ndarray:
    recipe = Recipe(size=size, crop=crop, eight_bit=True)
    return np.concatenate([sample.images for sample in head_samples(recipe, count)])
