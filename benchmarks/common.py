"""What the benchmarks share."""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch

from ctmil.preprocessing.prepare import Recipe
from ctmil.scans import find_scans

DATA = Path(os.environ.get("CTMIL_DATA", Path(__file__).parents[2] / "shared" / "data"))
HEAD_SCANS = DATA / "ct-ich" / "Patients_CT"


def head_slices(recipe: Recipe, count: int) -> torch.Tensor:
    """Slices drawn at random from as many different real scans, as a network gets them."""
    rng, images = np.random.default_rng(0), []
    for source in rng.permutation(find_scans(HEAD_SCANS))[:count]:
        scan = source.read()
        index = rng.integers(len(scan.pixels))
        images.append(recipe.prepare(scan, slice(index, index + 1)).images)
    return torch.from_numpy(np.concatenate(images))


def race(entrants: Mapping[str, Callable[[], int]], unit: str, rounds: int = 5) -> None:
    """Runs the entrants in turn after a warm-up. Each returns how many units it did.

    The first is the baseline, and a ratio is the median over rounds.
    """
    rates: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(1 + rounds):
        for name, work in entrants.items():
            started = time.perf_counter()
            rates[name].append(work() / (time.perf_counter() - started))
    baseline = next(iter(rates.values()))[1:]
    for name, (_, *own) in rates.items():
        ratio = statistics.median(a / b for a, b in zip(own, baseline, strict=True))
        print(f"  {name:<44}{statistics.median(own):9.1f} {unit}/s  {ratio:5.2f}x", flush=True)


def peak_gigabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024)
