"""Settings and cohorts small enough to train on in a second, without a download."""

import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from PIL import Image

from ctmil.methods import method_named

DATA = Path(os.environ.get("CTMIL_DATA", Path(__file__).parents[2] / "shared" / "data"))
TINY = {
    "trunk.name": "test_resnet",
    "trunk.weights": "random",
    "preprocessing.size": 64,
    "training.epochs": 2,
    "validation.folds": 3,
    "validation.inner_folds": 2,
}


def as_arguments(changes):
    return [part for key, value in changes.items() for part in ("--set", f"{key}={value}")]


def write_squares(folder, kinds, slices=4, seed=0):
    """8-bit stacks of noise. Kind 1 has a bright square on slice 1, and kind 2 a dark one."""
    rng = np.random.default_rng(seed)
    for number, kind in enumerate(kinds):
        (folder / f"{number:03}").mkdir(parents=True)
        pixels = rng.normal(128, 6, (slices, 64, 64))
        top, left = rng.integers(8, 32, 2)
        pixels[1, top : top + 24, left : left + 24] += (0, 100, -100)[kind]
        for index, image in enumerate(pixels.clip(0, 255).astype(np.uint8)):
            Image.fromarray(image).save(folder / f"{number:03}" / f"{index}.png")
    return [f"{number:03}" for number in range(len(kinds))]


def write_table(path, **columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def attention_head(features, outputs=1, pooling="attention", **settings):
    network = method_named(pooling)(settings).build(SimpleNamespace(features=features), outputs)
    return network.head
